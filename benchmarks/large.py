"""Whole commands on many clips, and on a data set of 5 GB. Linux only: it reads /proc."""

import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from basar_experiments.data.synthetic import make_dataset
from benchmarks.common import table

# It says which of a few fixed poses the mean pose is nearest to, and costs next to nothing.
VICTIM = """
import numpy as np
MEANS = np.load(__file__.replace(".py", ".npy"))
def victim(x):
    return -((x.mean(1)[:, None] - MEANS) ** 2).sum((2, 3))
"""


def main(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        header = (
            "clips",
            "--batch",
            "ms per clip",
            "peak memory, MB",
            "data and results, MB",
            "report, MB",
        )
        table(
            "basar attack at 25 queries, start-up and compiling apart",
            header,
            _many(Path(scratch)),
        )
        header = "file, GB", "clips attacked", "fooled", "peak memory, MB"
        table("basar attack on an NTU-shaped .npy", header, [_huge(Path(scratch))])


def _attack(scratch: Path, means: np.ndarray, out: str, *flags: str) -> tuple[float, float]:
    """Seconds, and the peak of allocated memory in MB. Pages of a mapped file are not allocated."""
    (scratch / "victim.py").write_text(VICTIM)
    np.save(scratch / "victim.npy", means)
    command = [
        sys.executable,
        "-m",
        "basar_experiments.cli",
        "attack",
        f"--victim=jax:{scratch}/victim.py:victim",
    ]
    # With compiled code kept on disk, the fixed cost is small, and so is its noise.
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(scratch / "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    began, peak = time.perf_counter(), 0
    with subprocess.Popen(
        [*command, f"--out={scratch / out}", *flags],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=environment,
    ) as child:
        while child.poll() is None:
            found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{child.pid}/status").read_text())
            peak = max(peak, int(found[1]) if found else 0)
            time.sleep(0.02)
    assert child.returncode == 0
    return time.perf_counter() - began, peak * 1024 / 1e6


def _many(scratch: Path) -> Iterator[tuple]:
    data = make_dataset(per_class=20, frames=60)
    x, y = data.take(np.arange(len(data))).positions, data.labels
    x -= x[:, :1, :1]
    means = np.stack([x[y == label].mean((0, 1)) for label in range(len(data.classes))])
    fixed = None
    for clips, batch in ((64, 64), (1000, 64), (10_000, 64), (1000, 512)):
        rows = np.arange(len(x) + clips) % len(x)
        split = np.where(np.arange(len(rows)) < len(x), "train", "test")
        file, out = scratch / "many.npz", scratch / f"run{clips}-{batch}"
        np.savez(
            file, positions=x[rows], labels=y[rows], parents=data.skeleton.parents, split=split
        )
        flags = f"--data={file}", "--queries=25", f"--batch={batch}"
        if fixed is None:
            _attack(scratch, means, "warm-up", *flags)
        seconds, peak = _attack(scratch, means, out.name, *flags)
        fixed = fixed or seconds
        each = f"{(seconds - fixed) / (clips - 64) * 1e3:.1f}" if clips > 64 == batch else ""
        stored = (file.stat().st_size + (out / "results.npz").stat().st_size) / 1e6
        yield (
            clips,
            batch,
            each,
            f"{peak:.0f}",
            f"{stored:.0f}",
            f"{(out / 'report.html').stat().st_size / 1e6:.1f}",
        )


def _huge(scratch: Path) -> tuple:
    rng, clips, classes = np.random.default_rng(0), 28_000, 4
    poses = rng.normal(0, 0.3, (classes, 3, 1, 25)).astype("f4") + 1
    array = np.lib.format.open_memmap(scratch / "data.npy", "w+", "f4", (clips, 3, 300, 25, 2))
    for row in range(clips):
        array[row, :, :100, :, 0] = poses[row % classes] + rng.normal(0, 0.02, (3, 1, 25))
    array.flush()
    labels = (np.arange(clips) % classes).tolist()
    (scratch / "data_label.pkl").write_bytes(
        pickle.dumps(([f"clip{i}" for i in range(clips)], labels))
    )
    means = array[:classes].mean(2).transpose(0, 3, 2, 1).reshape(classes, 50, 3)
    _, peak = _attack(
        scratch, means, "huge", f"--data={scratch / 'data.npy'}", "--limit=16", "--queries=100"
    )
    summary = json.loads((scratch / "huge" / "run.json").read_text())["summary"]
    return (
        f"{array.nbytes / 1e9:.1f}",
        summary["clips"],
        summary["statuses"].get("fooled", 0),
        f"{peak:.0f}",
    )
