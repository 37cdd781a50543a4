"""`arc` on victims that are trained here, and were not tuned on."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.common import command, table

VICTIMS = {
    "HRNN on HDM05, 30 frames": ("hdm05", "hrnn", 0.25, "--frames=30"),
    "SGN on UTD's Kinect clips": ("utd", "sgn", 0.125),
    "TCN on HDM05, 300 frames": ("hdm05", "tcn", 0.5, "--frames=300"),
    "TCN on HDM05, in 2-D": ("flat", "tcn", 0.5),
}


def main(folder: Path) -> None:
    header = "victim", "`arc`, 250", "`arc`, 1,000", "fooled"
    with tempfile.TemporaryDirectory() as scratch:
        table("l × 1000, untargeted, on 16 test clips", header, rows(folder, Path(scratch)))


def rows(folder: Path, scratch: Path) -> Iterator[tuple]:
    whole = dict(np.load(folder / "hdm05.npz"))
    np.savez(scratch / "flat.npz", **whole | {"positions": whole["positions"][..., :2]})
    for number, (title, (name, network, width, *reading)) in enumerate(VICTIMS.items()):
        data = f"--data={(scratch if name == 'flat' else folder) / name}.npz", *reading
        model, out = scratch / f"{number}.safetensors", scratch / str(number)
        recipe = f"--model={network}", f"--width={width}", "--learning_rate=0.01"
        command("train", *data, *recipe, f"--out={model}")
        command("attack", *data, f"--victim=model:{model}", "--limit=16", f"--out={out}")
        results = np.load(out / "results.npz")
        fooled, attacked = results["success"], results["status"] != "misclassified"
        curve = np.exp(np.log(results["curve"][fooled]).mean(0)) * 1e3
        early, last = curve[np.isin(results["curve_queries"], (250, 1000))]
        yield title, f"{early:.3g}", f"{last:.3g}", f"{fooled.sum()} of {attacked.sum()}"
