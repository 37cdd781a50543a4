"""How near each attack gets, by the benchmark's own judge."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from basar_jax import GMW, Arc, Attack, Boundary, HopSkipJump, WhiteBox
from benchmarks.common import EASY, load, table

ROWS: tuple[tuple[str, Attack, int, int], ...] = (  # name, attack, queries, seeds
    ("arc", Arc(), 500, 3),
    ("arc", Arc(), 2000, 3),
    ("arc --noproject", Arc(project=False), 2000, 1),
    ("gmw", GMW(), 50, 1),
    ("gmw", GMW(), 2000, 1),
    ("gmw --noproject", GMW(project=False), 2000, 1),
    ("boundary", Boundary(), 2000, 1),
    ("hopskipjump", HopSkipJump(), 2000, 1),
    ("whitebox", WhiteBox(), 1000, 1),
)
CELLS = [(name, target) for name in EASY for target in (None, 0)]


def main(folder: Path) -> None:
    columns = [f"`{name}`" if target is None else "→ class 0" for name, target in CELLS]
    header = ["attack", "queries", "seeds", *columns, "success", "on the manifold"]
    table("l × 1000, and in brackets delta_a × 10⁶", header, _rows(folder))


def _rows(folder: Path) -> Iterator[list]:
    for title, method, queries, seeds in ROWS:
        cells, verdicts = [], []
        for name, target in CELLS:
            bench = load(folder, name)
            results = (
                bench.run(bench.listed, seed, method=method, queries=queries, target=target)
                for seed in range(seeds)
            )
            own = [bench.verdict(result.adversarial, target) for result in results]
            distance, acceleration = (np.mean([v[key] for v in own]) for key in ("l", "delta_a"))
            cells.append(f"{distance * 1e3:.1f} ({acceleration * 1e6:.0f})")
            verdicts += own
        shares = (np.mean([v[key] for v in verdicts]) for key in ("success", "on_manifold"))
        yield [f"`{title}`", queries, seeds, *cells, *(f"{share:.0%}" for share in shares)]
