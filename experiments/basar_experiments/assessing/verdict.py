"""Whether one victim is harder to fool than another. Every doubt counts against saying so."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from basar_experiments.assessing.assessed import Assessed
from basar_experiments.report.attempts import Attempts
from basar_experiments.report.statistics import ALPHA, FEWEST_CLIPS, MATTERS, Estimate, paired_mean


class Claim(NamedTuple):
    """That victim number `first` is harder to fool than number `second`.

    Attributes:
        difference: The mean of the first's distance less the second's, with an interval that holds
            for all pairs at once.
        objection: Why the claim is not made, or None if it is.
    """

    first: int
    second: int
    difference: Estimate
    objection: str | None


def claims(victims: Sequence[Assessed]) -> list[Claim]:
    """One for each ordered pair."""
    pairs = list(itertools.permutations(range(len(victims)), 2))
    return [
        Claim(i, j, *_weigh(victims[i], victims[j], ALPHA / (len(pairs) / 2))) for i, j in pairs
    ]


def _rivals_access(victim: Assessed) -> str | None:
    """What counts against its rivals. A replay may come from gradients, so it counts as they do."""
    return None if victim.access == "gradients" else victim.access


def _weigh(first: Assessed, second: Assessed, alpha: float) -> tuple[Estimate, str | None]:
    """All that was found against the first, beside what its level of access finds for the second.

    So a victim gains nothing by giving less: its rival is then attacked with as little.
    """
    best, rival = first.best(), second.best(_rivals_access(first))
    a, b = _distances(best), _distances(rival)
    known = ~np.isnan(a)
    a, b = a[known], np.where(np.isnan(b), a, b)[known]  # the second's failures count as ties
    difference = paired_mean(a - b, best["names"][known], alpha)
    if first.doubts:
        return difference, f"{first.name} has the warning {first.doubts[0]}"
    if first.access == "labels" and first.folder != second.folder:
        return difference, (
            f"only a replay could check the search on {first.name}, which gives labels alone: "
            "assess the two together"
        )
    if len(a) < FEWEST_CLIPS:
        return difference, f"it takes {FEWEST_CLIPS} clips"
    if not difference.low > 0:
        return difference, "the difference is not significant"
    if not a.mean() > MATTERS * b.mean():
        return difference, f"the difference is under {MATTERS - 1:.0%}"
    return difference, None


def _distances(best: Attempts) -> np.ndarray:
    """To decline a clean clip is no better than to misclassify it."""
    lost = (best["clean_label"] != best["label"]) & (best["target"] < 0)
    return np.where(lost, 0, best["distance"].astype(float))
