"""Wall time for `arc` to reach what Foolbox's HopSkipJump finds in 5,000 queries."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import foolbox
import jax.numpy as jnp
import numpy as np

from benchmarks.common import Bench, load, table, timed

QUERIES = 5000
BUDGETS = (50, 75, 100, 150, 200, 250, 300, 400, 500)


class Spent(Exception):
    """Foolbox has no query budget, so the victim ends the attack."""


def main(folder: Path) -> None:
    header = "goal", "Foolbox l × 1000", "s", "`arc` l × 1000", "queries", "s", "time ratio"
    table(
        "The 16 listed clips on hdm05_gcn, compiling apart",
        header,
        _rows(load(folder, "hdm05_gcn")),
    )


def _rows(bench: Bench) -> Iterator[tuple]:
    for target in (None, 0):
        their_seconds, found = timed(partial(hopskipjump, bench, target))
        theirs = bench.verdict(found, target)["l"]
        # One longer run's curve says which budget to try first.
        long = bench.run(bench.listed, queries=BUDGETS[-1], target=target)
        curve = np.exp(np.log(long.curve).mean(0))
        first = long.curve_queries[0][np.argmax(curve <= theirs)]
        for queries in (budget for budget in BUDGETS if budget >= first):
            run = partial(bench.run, bench.listed, queries=queries, target=target)
            if (ours := bench.verdict(run().adversarial, target)["l"]) <= theirs:
                break
        seconds, _ = timed(run)
        goal = "untargeted" if target is None else "→ class 0"
        yield (
            goal,
            f"{theirs * 1e3:.1f}",
            f"{their_seconds:.1f}",
            f"{ours * 1e3:.1f}",
            queries,
            f"{seconds:.2f}",
            f"1/{their_seconds / seconds:.0f}",
        )


def hopskipjump(bench: Bench, target: int | None) -> np.ndarray:
    """Foolbox's defaults, on data scaled to [0, 1], from the nearest admissible training clip."""
    x, y = bench.data["positions"], bench.data["labels"]
    low, span = x.min(), np.ptp(x)
    clips, labels, pool = x[bench.listed], y[bench.listed], x[bench.training]

    def fools(answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return answers != labels if target is None else answers == target

    said = np.concatenate(
        [np.asarray(bench.victim(part)).argmax(1) for part in np.array_split(pool, 12)]
    )
    far = np.linalg.norm((pool - clips[:, None]).reshape(len(clips), len(pool), -1), axis=-1)
    admissible = fools(said, labels[:, None]) & (said == y[bench.training])
    best = pool[np.where(admissible, far, np.inf).argmin(1)]
    starts, calls = best.copy(), 0

    def model(scaled: np.ndarray) -> np.ndarray:
        nonlocal calls
        if (calls := calls + 1) > QUERIES:
            raise Spent
        motions = (scaled * span + low).astype("f4")
        scores = np.asarray(bench.victim(jnp.asarray(motions)))
        nearer = np.square(motions - clips).sum((1, 2, 3)) < np.square(best - clips).sum((1, 2, 3))
        np.copyto(
            best, motions, where=(nearer & fools(scores.argmax(1), labels))[:, None, None, None]
        )
        return scores

    goal = (
        foolbox.Misclassification(labels)
        if target is None
        else foolbox.TargetedMisclassification(0 * labels + target)
    )
    wrapped = foolbox.models.NumPyModel(model, bounds=(0, 1))
    with suppress(Spent):
        foolbox.attacks.HopSkipJumpAttack().run(
            wrapped, (clips - low) / span, goal, starting_points=(starts - low) / span
        )
    return best
