"""The other label-only attacks, and how soon `arc` passes the strongest of them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.common import HARD, load, table

QUERIES = 5000


def main(folder: Path) -> None:
    header = "victim", "`cgba`", "queries for `arc` to pass it", "times fewer"
    table(f"l × 1000, untargeted, {QUERIES:,} queries", header, _cgba(folder))
    header = "attack", "l × 1000", "delta_a × 10⁶", "valid"
    table("cmu8_gru, untargeted, 1,000 queries", header, _others(folder))


def _cgba(folder: Path) -> Iterator[list]:
    for name in HARD:
        bench = load(folder, name)
        theirs = bench.judged(method="cgba", queries=QUERIES)["l"]
        ours = bench.run(bench.listed, queries=1000)
        curve = np.exp(np.log(np.asarray(ours.curve)).mean(0))
        passing = np.asarray(ours.curve_queries)[0, curve <= theirs]
        when = (
            (passing[0], f"{QUERIES / passing[0]:.0f}")
            if len(passing)
            else ("over 1,000", "under 5")
        )
        yield [f"`{name}`", f"{theirs * 1e3:.3g}", *when]


def _others(folder: Path) -> Iterator[list]:
    bench = load(folder, "cmu8_gru")
    for method in ("gmw", "boundary", "hopskipjump", "cgba"):
        verdict = bench.judged(method=method)
        distance, _, acceleration, _ = bench.figures(verdict)
        yield [f"`{method}`", distance, acceleration, f"{verdict['on_manifold']:.0%}"]
