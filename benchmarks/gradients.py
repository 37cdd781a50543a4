"""`whitebox`: on the hard victims, through PyTorch, and under each distance."""

import runpy
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch

from basar_jax import WhiteBox
from basar_victims import torch_victim
from benchmarks.common import EASY, HARD, load, table

DISTANCES = (  # victim, distance, and whether results must be valid
    ("cmu8_gru", "linf", True),
    ("cmu8_gru", "linf", False),
    ("cmu8_gru", "perceptual", True),
    ("hdm05_gcn", "linf", True),
    ("hdm05_gcn", "perceptual", True),
)


def main(folder: Path) -> None:
    header = "victim", "distance", "l × 1000", "linf × 1000", "delta_a × 10⁶", "foot_slide × 10⁶"
    table("whitebox, untargeted, 1,000 queries", (*header, "fooled", "valid"), _distances(folder))
    header = "module", "l × 1000", "fooled", "lowest rate in 200 draws"
    table("whitebox on cmu8_gru in PyTorch, untargeted, 1,000 queries", header, _torch(folder))
    header = "victim", "200 queries", "→ class 0", "1,000 queries", "→ class 0", "fooled and valid"
    table("whitebox: l × 1000", header, strengths(folder))


def strengths(folder: Path, names: Iterable[str] = HARD | EASY) -> Iterator[list]:
    for name in names:
        bench, verdicts = load(folder, name), []
        for queries, target in ((200, None), (200, 0), (1000, None), (1000, 0)):
            verdicts.append(bench.judged(target, method="whitebox", queries=queries))
        valid = min(verdict["on_manifold"] for verdict in verdicts)
        yield [f"`{name}`", *(f"{v['l'] * 1e3:.3g}" for v in verdicts), f"{valid:.0%}"]


def _distances(folder: Path) -> Iterator[list]:
    for name, distance, valid in DISTANCES:
        bench = load(folder, name)
        verdict = bench.judged(method=WhiteBox(project=valid), distance=distance)
        figures = bench.figures(verdict)
        shares = (f"{verdict[key]:.0%}" for key in ("success", "on_manifold"))
        yield [f"`{name}`", f"`{distance}`" + ", free" * (not valid), *figures, *shares]


def _torch(folder: Path) -> Iterator[list]:
    bench, modules = load(folder, "cmu8_gru"), runpy.run_path(str(folder / "torch_victims.py"))
    labels = bench.data["labels"][bench.listed]
    torch.manual_seed(0)
    for name in ("Gru", "NoisyScores", "AsPublished"):
        victim = torch_victim(modules[name]())
        result = bench.run(bench.listed, victim=victim, method="whitebox")
        found, fooled = np.asarray(result.adversarial), np.asarray(result.success)
        wins = sum(victim(found).argmax(1) != labels for _ in range(200))
        distance = np.exp(np.log(np.asarray(result.metrics.l)[fooled]).mean())
        yield [
            f"`{name}`",
            f"{distance * 1e3:.3g}",
            f"{fooled.mean():.0%}",
            f"{wins[fooled].min() / 200:.0%}",
        ]
