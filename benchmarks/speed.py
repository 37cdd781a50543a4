"""The engine's rows a second, against its victim's alone."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp

from basar_experiments.running.stopwatch import Stopwatch
from basar_jax import GMW, Arc
from benchmarks.common import Bench, attack_rate, best_size, load, rate_of, side_by_side, table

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

    def rows(count: int) -> jax.Array:
        return jnp.asarray(bench.data["positions"][bench.test_clips(count)])

    size = best_size(bench.victim, rows, sizes)
    for name, method in METHODS.items():
        run = partial(bench.run, bench.test_clips(64), method=method, queries=QUERIES)
        with Stopwatch() as first:
            run()
        rates = side_by_side([rate_of(bench.victim, rows(size), 4), partial(attack_rate, run)], 3)
        alone, rate = rates.mean(0)
        yield (
            f"`{name}`",
            f"{rate:.0f}",
            f"{alone:.0f} ({size})",
            f"{rate / alone:.0%}",
            f"{first.compiling:.1f}",
        )


def _by_clips(bench: Bench) -> Iterator[tuple]:
    counts = (1, 64) if jax.default_backend() == "cpu" else (1, 64, 1024)
    runs = [partial(bench.run, bench.test_clips(clips), queries=QUERIES) for clips in counts]
    rates = side_by_side([partial(attack_rate, run) for run in runs], 2).mean(0)
    for clips, rate in zip(counts, rates, strict=True):
        yield clips, f"{rate:.0f}", f"{rate / rates[0]:.1f}×"
