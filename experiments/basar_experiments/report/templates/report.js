"use strict";
// The report's player. Names only ever reach the page as text.

const clips = JSON.parse(document.getElementById("clip-data").textContent);
const [list, play, scrub, turn, counter] = ["clips", "play", "scrub", "turn", "counter"].map((id) => document.getElementById(id));
const canvases = document.querySelectorAll(".stage canvas");
const colours = ["--original", "--adversarial"].map((name) => getComputedStyle(document.body).getPropertyValue(name));
const view = { yaw: 0.6, pitch: 0.15 };
let scene, position = 0, playing = !matchMedia("(prefers-reduced-motion: reduce)").matches, last = 0;

function draw() {
  const frame = Math.floor(position) % scene.frames;
  const both = [[0, colours[0]], [1, colours[1]]];
  [[both[0]], [both[1]], both].forEach((layers, i) => drawScene(canvases[i], scene, layers, frame, view));
  scrub.value = frame;
  // The number is an index into the run's arrays, so it counts from 0 and counts padding.
  counter.textContent = `frame ${scene.first + frame * scene.stride} of 0–${scene.length - 1}`;
  play.textContent = playing ? "Pause" : "Play";
}

function choose() {
  scene = decodeScene(clips[list.value]);
  position = 0;
  scrub.max = scene.frames - 1;
  turn.disabled = scene.flat;
  document.getElementById("before").textContent = scene.classes[0];
  document.getElementById("after").textContent = scene.classes[1];
  draw();
}

function tick(now) {
  if (playing) {
    position += (Math.min(now - last, 100) / 1000) * scene.fps;
    draw();
  }
  last = now;
  requestAnimationFrame(tick);
}

const groups = new Map();
clips.forEach((clip, number) => {
  if (!groups.has(clip.group)) {
    groups.set(clip.group, list.appendChild(Object.assign(document.createElement("optgroup"), { label: clip.group })));
  }
  const text = `${clip.name}: ${clip.classes.join(" → ")}, distance ${clip.shift} (${clip.attack})`;
  groups.get(clip.group).append(new Option(text, number));
});
// Open on a typical clip: in the nearest one there is nothing to see.
list.value = Math.floor(list.firstChild.children.length / 2);
list.onchange = choose;
play.onclick = () => { playing = !playing; draw(); };
scrub.oninput = () => { playing = false; position = Number(scrub.value); draw(); };
turn.oninput = () => { view.yaw = Number(turn.value); draw(); };
for (const canvas of canvases) {
  canvas.onpointermove = (event) => {
    if (!event.buttons) return;
    view.yaw += event.movementX / 100;
    view.pitch = Math.max(-1.5, Math.min(1.5, view.pitch + event.movementY / 100));
    turn.value = Math.atan2(Math.sin(view.yaw), Math.cos(view.yaw));
    draw();
  };
}
choose();
requestAnimationFrame(tick);
