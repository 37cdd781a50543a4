"""One clip as an animated GIF: the original, the adversarial motion, and both together."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from basar_experiments.files import replacing, safe_name
from basar_experiments.report.charts import class_name, short_names
from basar_experiments.report.runs import find_runs
from basar_experiments.report.scenes import Scene, in_view, scenes_of

PANEL, SHARPER = 260, 2  # drawn at twice the size and shrunk, for smooth lines
COLOURS = ("#1f6fb5", "#d9541e")
YAW = 0.6


def write_gif(folder: Path, name: str) -> Path:
    runs, _ = find_runs(folder)
    runs = [run for run in runs if run.folder.path == folder] or runs
    if len(runs) > 1:
        raise ValueError(f"--gif: {folder} holds {len(runs)} runs: give the folder of one")
    columns = runs[0].columns
    if name not in columns["names"]:
        raise ValueError(
            f"--gif: the run has no clip {name!r} (its first is {str(columns['names'][0])!r})"
        )
    row = columns["names"].tolist().index(name)
    (scene,) = map(in_view, scenes_of(runs[0], [row]))
    labels = (columns[key][row] for key in ("label", "adversarial_label"))
    before, after = short_names((class_name(columns["classes"], n) for n in labels), 22)
    titles = f"original: {before}", f"adversarial: {after}", "overlaid"
    stride = int(np.ceil(scene.fps / 50))  # viewers slow down anything faster
    first, *rest = (_frame(scene, frame, titles) for frame in range(0, len(scene.present), stride))
    path = folder / f"{safe_name(name)}.gif"
    with replacing(path) as file:
        first.save(
            file,
            "GIF",
            save_all=True,
            append_images=rest,
            duration=min(1000 * stride / scene.fps, 5000),
            loop=0,
        )
    return path


def _frame(scene: Scene, frame: int, titles: tuple[str, ...]) -> Image.Image:
    size = PANEL * SHARPER
    yaw = 0 if scene.flat else YAW
    image = Image.new("RGB", (3 * size, size), "white")
    draw = ImageDraw.Draw(image)
    view = np.array([[np.cos(yaw), 0, np.sin(yaw)], [0, -1, 0]]) * 0.44 * size
    there = scene.present[frame]
    for panel, (title, shown) in enumerate(zip(titles, ((0,), (1,), (0, 1)), strict=True)):
        draw.text(((panel + 0.5) * size, 8), title, "#222222", anchor="mt", font_size=14 * SHARPER)
        for motion in shown:
            points = scene.motions[motion, frame] @ view.T + [(panel + 0.5) * size, 0.54 * size]
            for joint, parent in enumerate(scene.parents):
                if parent >= 0 and there[joint] and there[parent]:
                    draw.line([*points[joint], *points[parent]], COLOURS[motion], 2 * SHARPER)
                if there[joint]:
                    draw.circle(tuple(points[joint]), 2.5 * SHARPER, COLOURS[motion])
    return image.reduce(SHARPER).quantize(32)
