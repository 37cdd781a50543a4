"""SMART with each victim as its own surrogate, which shows that the attack itself works."""

from collections.abc import Iterator
from pathlib import Path

from basar_jax import Smart
from benchmarks.common import EASY, load, table


def main(folder: Path) -> None:
    table(
        "smart on the 16 listed clips: success (l × 1000)",
        ("victim", "untargeted", "→ class 0"),
        _rows(folder),
    )


def _rows(folder: Path) -> Iterator[list[str]]:
    for name in EASY:
        bench, cells = load(folder, name), []
        for target in (None, 0):
            result = bench.run(bench.listed, method=Smart(bench.victim), target=target)
            verdict = bench.verdict(result.adversarial, target)
            cells.append(f"{verdict['success']:.0%} ({verdict['l'] * 1e3:.1f})")
        yield [f"`{name}`", *cells]
