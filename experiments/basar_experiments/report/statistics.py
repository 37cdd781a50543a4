"""What attempts say about robustness, with 95% intervals. Every function is pure.

`best` is one victim's rows of `attempts.best`. A clip under several seeds or targets counts once.
"""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from basar_experiments.report import attempts
from basar_experiments.report.attempts import Attempts
from basar_experiments.running.summary import robust

RESAMPLES, ALPHA = 1000, 0.05
BODY_SHARES = (0.001, 0.003, 0.01, 0.03, 0.1)  # radii, where a threat has none
# A verdict needs this many clips, at most this share unresolved, and means this far apart.
FEWEST_CLIPS, MOST_UNRESOLVED, MATTERS = 6, 0.05, 1.1

Values = Float[np.ndarray, "cases"]


class Estimate(NamedTuple):
    """A mean with its interval. NaN stands for what cannot be said."""

    mean: float
    low: float
    high: float


UNKNOWN = Estimate(np.nan, np.nan, np.nan)


class Comparison(NamedTuple):
    """Two victims, by the mean of `first`'s distance less `second`'s.

    Attributes:
        clips: Those that are resolved for both.
        harder: The victim that is harder to fool, if the evidence says so.
        doubt: Why the two cannot be compared, if so.
    """

    first: str
    second: str
    difference: Estimate
    clips: int
    harder: str | None
    doubt: str | None


def estimate(values: Values, clips: np.ndarray) -> Estimate:
    """A mean, with the percentile bootstrap over clips."""
    if not len(values) or np.isnan(values).any():
        return UNKNOWN
    _, clip = np.unique(clips, return_inverse=True)
    sums, counts = np.bincount(clip, values), np.bincount(clip)
    if len(sums) < 2:
        return Estimate(float(values.mean()), np.nan, np.nan)
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(sums), size=len(sums)) for _ in range(RESAMPLES))
    means = [sums[drawn].sum() / counts[drawn].sum() for drawn in draws]
    return Estimate(float(values.mean()), *np.quantile(means, [ALPHA / 2, 1 - ALPHA / 2]).tolist())


def share(holds: Bool[np.ndarray, "cases"] | Values, clips: np.ndarray) -> Estimate:
    """A share, with Clopper and Pearson's interval, which has a width even where all clips agree.

    For k of n clips, its ends are quantiles of Beta(k, n - k + 1) and Beta(k + 1, n - k).
    """
    if not len(holds) or np.isnan(mean := float(holds.mean(dtype=float))):
        return UNKNOWN
    n = len(np.unique(clips))
    k = mean * n
    low = special.betaincinv(k, n - k + 1, ALPHA / 2) if k > 0 else 0
    high = special.betaincinv(k + 1, n - k, 1 - ALPHA / 2) if k < n else 1
    return Estimate(mean, float(low), float(high))


def accuracy(best: Attempts) -> Estimate:
    return share(best["clean_label"] == best["label"], best["names"])


def robust_accuracy(best: Attempts, radius: float) -> tuple[Estimate, Estimate]:
    """Its two ends: with every unresolved clip taken as fooled, and with none."""
    least, most = robust(best, radius)
    return share(least, best["names"]), share(most, best["names"])


def in_body_sizes(best: Attempts) -> Attempts:
    """The same rows, with each distance as a share of its clip's body size."""
    return best | {"distance": best["distance"] / np.maximum(best["body_size"], 1e-30)}


def quantile(best: Attempts, at: float = 0.5) -> tuple[float, float]:
    """The two ends of a quantile of the distance, with unresolved clips at 0 and at infinity.

    Misclassified clips count, at 0: without them, a victim would gain by erring on its weakest.
    """
    distance = best["distance"].astype(float)
    if not len(distance):
        return np.nan, np.nan
    place = at * (len(distance) - 1)
    around = [int(np.floor(place)), int(np.ceil(place))]
    ends = (np.sort(np.where(np.isnan(distance), fill, distance)) for fill in (0, np.inf))
    low, high = (float(end[around].mean()) for end in ends)
    return low, high


def doubts_of(table: Attempts) -> dict[str, str]:
    """The victims whose distances may be a search's failure and not their robustness, and why."""
    random = np.unique(table["victim"][table["random"]]).tolist()
    return dict.fromkeys(random, "is random, which can stall a search without making it robust")


def compare(table: Attempts, doubts: Mapping[str, str]) -> list[Comparison]:
    """Every pair of one question's victims, on the rows that agree in all but the victim.

    The intervals hold for all pairs at once, by Bonferroni's correction. No verdict is given on a
    victim in `doubts`.
    """
    pairs = list(itertools.combinations(dict.fromkeys(table["victim"].tolist()), 2))
    return [_compare(table, pair, doubts, ALPHA / len(pairs)) for pair in pairs]


def _compare(
    table: Attempts, pair: tuple[str, str], doubts: Mapping[str, str], alpha: float
) -> Comparison:
    shared, *apart = attempts.on_equal_terms(attempts.take(table, np.isin(table["victim"], pair)))
    if apart:
        return Comparison(*pair, UNKNOWN, 0, None, "they have no clip attacked on equal terms")
    bests = attempts.by_victim(attempts.best(shared))
    # A search stops anywhere within the smallest radius, so distances in there are all alike.
    a, b = (np.maximum(bests[victim]["distance"], bests[victim]["stop"]) for victim in pair)
    resolved = ~np.isnan(a - b)
    a, b, names = a[resolved], b[resolved], bests[pair[0]]["names"][resolved]
    difference, clips = paired_mean(a - b, names, alpha), len(np.unique(names))
    reasons = [f"{victim} {doubts[victim]}" for victim in pair if victim in doubts]
    if (~resolved).mean() > MOST_UNRESOLVED:
        reasons.append(f"{(~resolved).sum()} of {len(resolved)} clips are unresolved")
    if clips < FEWEST_CLIPS:
        reasons.append(f"it takes {FEWEST_CLIPS} clips")
    harder = None
    if not reasons and difference.low > 0 and a.mean() > MATTERS * b.mean():
        harder = pair[0]
    if not reasons and difference.high < 0 and b.mean() > MATTERS * a.mean():
        harder = pair[1]
    return Comparison(*pair, difference, clips, harder, reasons[0] if reasons else None)


def paired_mean(differences: Values, clips: np.ndarray, alpha: float) -> Estimate:
    """Student's interval over n clips: mean ± t(1 - alpha / 2, n - 1) · s / √n."""
    if not len(differences):
        return UNKNOWN
    _, clip = np.unique(clips, return_inverse=True)
    each = np.bincount(clip, differences) / np.bincount(clip)
    mean, n = float(each.mean()), len(each)
    if n < 2:
        return Estimate(mean, np.nan, np.nan)
    half = float(special.stdtrit(n - 1, 1 - alpha / 2) * each.std(ddof=1) / np.sqrt(n))
    return Estimate(mean, mean - half, mean + half)
