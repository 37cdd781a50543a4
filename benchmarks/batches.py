"""What `arc` gains from the clips that share its batch."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.common import HARD, load, table

QUERIES = 250


def main(folder: Path) -> None:
    title = f"l × 1000 on the listed clips, untargeted, {QUERIES} queries, by the size of the batch"
    table(title, ("victim", "1", "16", "64"), _rows(folder))


def _rows(folder: Path) -> Iterator[list]:
    for name in HARD:
        bench, cells = load(folder, name), []
        others = np.setdiff1d(np.flatnonzero(bench.data["split"] == "test"), bench.listed)
        crowd = np.concatenate([bench.listed, np.resize(others, 48)])
        for batches in (bench.listed[:, None], [bench.listed], [crowd]):
            found = np.concatenate(
                [bench.run(rows, queries=QUERIES).adversarial for rows in batches]
            )
            cells.append(f"{bench.verdict(found[: len(bench.listed)], None)['l'] * 1e3:.3g}")
        yield [f"`{name}`", *cells]
