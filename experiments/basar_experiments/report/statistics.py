"""What the runs say about robustness, with bootstrap intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from basar_experiments.report.runs import Run, grouped, pooled

RESAMPLES = 1000
STILL_FALLING = 0.05  # l has not converged if it fell by more over the budget's second half

Values = Float[np.ndarray, "cases"]


class Estimate(NamedTuple):
    """A mean with its 95% interval. NaN stands for what cannot be said."""

    mean: float
    low: float
    high: float


def estimate(values: Values, clips: np.ndarray) -> Estimate:
    """The percentile bootstrap over clips, so that one clip under several seeds counts once."""
    if not len(values) or np.isnan(values).any():
        return Estimate(np.nan, np.nan, np.nan)
    _, clip = np.unique(clips, return_inverse=True)
    sums, counts = np.bincount(clip, values), np.bincount(clip)
    if len(sums) < 2:
        return Estimate(float(values.mean()), np.nan, np.nan)
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(sums), size=len(sums)) for _ in range(RESAMPLES))
    means = [sums[drawn].sum() / counts[drawn].sum() for drawn in draws]
    return Estimate(float(values.mean()), *np.quantile(means, [0.025, 0.975]).tolist())


def distances(run: Run, metric: str = "joint_shift") -> Values:
    """0 for a misclassified clip, and NaN, which means unresolved, where the search failed."""
    columns = run.columns
    found = np.where(columns["success"], columns[metric], np.nan)
    return np.where(columns["status"] == "misclassified", 0.0, found)


def cases_of(run: Run) -> dict[tuple[str, int], int]:
    """The row of each clip and target. A clip that is of its target class poses no question."""
    pairs = zip(run.columns["names"].tolist(), run.columns["target"].tolist(), strict=True)
    return {
        pair: row
        for row, pair in enumerate(pairs)
        if run.columns["status"][row] != "already_target"
    }


@dataclass(frozen=True)
class Best:
    """For each case, the nearest result in some runs: its distance, its run and its row."""

    runs: Sequence[Run]
    cases: list[tuple[str, int]]
    distance: Values
    run: np.ndarray
    row: np.ndarray

    def column(self, name: str) -> np.ndarray:
        return np.array(
            [self.runs[run].columns[name][row] for run, row in zip(self.run, self.row, strict=True)]
        )

    @property
    def clips(self) -> np.ndarray:
        return np.array([name for name, _ in self.cases])

    @property
    def fooled(self) -> np.ndarray:
        return self.distance > 0


def best_of(runs: Sequence[Run], cases: list[tuple[str, int]]) -> Best:
    """Each case must be in at least one of the runs."""
    distance, source, row = (
        np.full(len(cases), np.nan),
        np.full(len(cases), -1),
        np.zeros(len(cases), int),
    )
    for number, run in enumerate(runs):
        own = cases_of(run)
        rows = np.array([own.get(case, -1) for case in cases], int)
        found = distances(run)[rows]
        better = (rows >= 0) & (
            (found < distance) | (np.isnan(distance) & (~np.isnan(found) | (source < 0)))
        )
        distance[better], source[better], row[better] = found[better], number, rows[better]
    return Best(runs, cases, distance, source, row)


def compare(runs: Sequence[Run]) -> dict[str, Best]:
    """Each victim's best results on equal terms: the same attacks, seeds, clips and targets.

    Valid, label-only attacks are preferred. Victims with nothing in common are left apart.
    """
    victims = grouped(runs, lambda run: run.victim)

    def terms(run: Run) -> tuple:
        return run.protocol, run.settings["seed"]

    common = set.intersection(*({terms(run) for run in own} for own in victims.values()))
    fair = [run for run in runs if terms(run) in common]
    if not fair:
        return {}
    rank = min((not run.valid, run.white_box) for run in fair)
    victims = grouped(
        (run for run in fair if (not run.valid, run.white_box) == rank), lambda run: run.victim
    )
    cases = set.intersection(
        *({case for run in own for case in cases_of(run)} for own in victims.values())
    )
    return {victim: best_of(own, sorted(cases)) for victim, own in victims.items()} if cases else {}


def robust_accuracy(best: Best, distance: float) -> Estimate:
    """The share of clips that no change up to `distance` fooled. Unresolved ones do not count."""
    return estimate((best.distance > distance).astype(float), best.clips)


def paired_difference(a: Best, b: Best) -> tuple[Estimate, int]:
    """The mean of a's distance less b's, and over how many cases: those resolved for both."""
    difference = a.distance - b.distance
    resolved = ~np.isnan(difference)
    return estimate(difference[resolved], a.clips[resolved]), int(resolved.sum())


def stated_distances(bests: Sequence[Best]) -> list[float]:
    """Round numbers near the quartiles of the distances found."""
    found = np.concatenate([best.distance[best.fooled] for best in bests])
    return (
        sorted({float(f"{q:.1g}") for q in np.quantile(found, [0.25, 0.5, 0.75])})
        if len(found)
        else []
    )


def convergence(runs: Sequence[Run]) -> tuple[np.ndarray, np.ndarray, float]:
    """Query counts, the fooled clips' geometric mean l at each, and its fall over the last half."""
    queries, curves = (
        runs[0].columns["curve_queries"],
        pooled(runs, "curve")[pooled(runs, "success")],
    )
    if not len(curves):
        return queries[:0], queries[:0], 0.0
    mean = np.exp(np.log(np.maximum(curves, 1e-30)).mean(0))
    half = mean[max(np.searchsorted(queries, queries[-1] / 2, "right") - 1, 0)]
    return queries[np.isfinite(mean)], mean[np.isfinite(mean)], float(1 - mean[-1] / half)
