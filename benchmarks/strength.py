"""How near `arc` and `scores` get, by the benchmark's own judge."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.common import EASY, HARD, load, table

SEEDS = 3


def main(folder: Path) -> None:
    header = "victim", "`arc`, 250", "`arc`, 1,000", "`scores`, 1,000", "fooled and valid"
    table(f"l × 1000, untargeted / to class 0, over {SEEDS} seeds", header, _rows(folder))
    header = "attack", "distance", "l × 1000", "linf × 1000", "delta_a × 10⁶", "foot_slide × 10⁶"
    table("hdm05_gcn, untargeted, 2,000 queries", (*header, "valid"), _distances(folder))


def _rows(folder: Path) -> Iterator[list]:
    for name in HARD | EASY:
        bench, cells, valid = load(folder, name), [], 1.0
        for method, queries in (("arc", 250), ("arc", 1000), ("scores", 1000)):
            means = []
            for target in (None, 0) if method == "arc" else (None,) * (name in HARD):
                verdicts = [
                    bench.judged(seed=seed, method=method, queries=queries, target=target)
                    for seed in range(SEEDS)
                ]
                means.append(np.exp(np.log([verdict["l"] for verdict in verdicts]).mean()))
                valid = min(valid, *(verdict["on_manifold"] for verdict in verdicts))
            cells.append(" / ".join(f"{mean * 1e3:.3g}" for mean in means))
        yield [f"`{name}`", *cells, f"{valid:.0%}"]


def _distances(folder: Path) -> Iterator[list]:
    bench = load(folder, "hdm05_gcn")
    for method in ("arc", "scores"):
        for distance in ("l2", "linf", "perceptual"):
            verdict = bench.judged(method=method, queries=2000, distance=distance)
            valid = f"{verdict['on_manifold']:.0%}"
            yield [f"`{method}`", f"`{distance}`", *bench.figures(verdict), valid]
