"""The engine's rows a second, against its victim's alone."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp

from basar_jax import GMW, Arc
from benchmarks.common import Bench, best_rate, load, table, timed

QUERIES = 500
METHODS = {"arc": Arc(), "gmw --noproject": GMW(project=False), "gmw": GMW()}


def main(folder: Path) -> None:
    bench = load(folder, "hdm05_gcn")
    header = "attack", "rows/s", "victim alone, rows/s (batch)", "share", "compiling, s"
    table(f"64 clips on hdm05_gcn, {QUERIES} queries each", header, _against_victim(bench))
    table(
        "arc on hdm05_gcn, by the number of clips",
        ("clips", "rows/s", "against one clip"),
        _by_clips(bench),
    )


def _against_victim(bench: Bench) -> Iterator[tuple]:
    sizes = (4, 8, 16, 32, 64) if jax.default_backend() == "cpu" else (64, 256, 1024)
    for name, method in METHODS.items():
        run = partial(bench.run, bench.test_clips(64), method=method, queries=QUERIES)
        first, _ = timed(run)
        alone, size = best_rate(
            bench.victim, lambda n: jnp.asarray(bench.data["positions"][bench.test_clips(n)]), sizes
        )
        seconds, result = timed(run)
        rate = int(result.queries.sum()) / seconds
        yield (
            f"`{name}`",
            f"{rate:.0f}",
            f"{alone:.0f} ({size})",
            f"{rate / alone:.0%}",
            f"{first - seconds:.1f}",
        )


def _by_clips(bench: Bench) -> Iterator[tuple]:
    rates = []
    for clips in (1, 64) if jax.default_backend() == "cpu" else (1, 64, 1024):
        run = partial(bench.run, bench.test_clips(clips), queries=QUERIES)
        run()
        seconds, result = timed(run)
        rates.append(int(result.queries.sum()) / seconds)
        yield clips, f"{rates[-1]:.0f}", f"{rates[-1] / rates[0]:.1f}×"
