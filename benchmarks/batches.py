"""What `arc` gains from the clips that share its batch."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.common import HARD, load, table

BUDGETS = 250, 1000


def main(folder: Path) -> None:
    title = "l × 1000 on the listed clips, untargeted, by the size of the batch"
    table(title, ("victim", "queries", "1", "16", "64"), _rows(folder))


def _rows(folder: Path) -> Iterator[list]:
    for queries, name in product(BUDGETS, HARD):
        bench, cells = load(folder, name), []
        others = np.setdiff1d(np.flatnonzero(bench.data["split"] == "test"), bench.listed)
        crowd = np.concatenate([bench.listed, np.resize(others, 48)])
        for batches in (bench.listed[:, None], [bench.listed], [crowd]):
            found = np.concatenate(
                [bench.run(rows, queries=queries).adversarial for rows in batches]
            )
            cells.append(f"{bench.verdict(found[: len(bench.listed)], None)['l'] * 1e3:.3g}")
        yield [f"`{name}`", queries, *cells]
