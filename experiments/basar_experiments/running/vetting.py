"""Ask a victim what it is: whether it gives what an attack needs, is random, and is still the same.

Clean labels hide all of that, so it is asked near its decision boundaries. Those are found by
bisecting on straight paths between clips of two classes. The paths depend on the data alone, so two
runs' signatures can be compared without their victims.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from basar_experiments.running import selection
from basar_experiments.running.experiment import Experiment
from basar_jax import alone
from basar_jax.answers import Access, SurrogateError, VictimError
from basar_jax.victim import check_access

PATHS, BISECTIONS = 6, 16
# Shares of a path: above the rounding of another device, or of another batch in half precision.
HAIR, MOVED, CLEARLY = 3e-5, 2e-4, 5e-3
SCORES_MOVED = 1e-3  # of the scores' own size
REPEATS, RANDOM_REPEATS = 3, 8
STANDARD_ERRORS = 3
RESULTS = 16  # stored results that are asked about again


class Signature(NamedTuple):
    """How a victim answers.

    Attributes:
        leads: At each end of each path, its first class's score less its second's; or from labels
            alone, 1 for the first class and 0 otherwise. `noise` is their standard deviation.
        crossings: Where along each path the label leaves that of its `first` end; None if the two
            ends have the same.
    """

    random: bool
    scored: bool
    leads: list[float]
    noise: list[float]
    first: list[int]
    crossings: list[float | None]

    def matches(self, other: "Signature") -> bool:
        """Whether both could come from one victim, on the same data."""
        if self.scored != other.scored or len(self.leads) != len(other.leads):
            return False
        apart = np.subtract(self.leads, other.leads)
        if self.random or other.random:
            floor = SCORES_MOVED * np.abs(self.leads).mean() + 1e-30 if self.scored else 0.25
            variance = (np.square(self.noise) + np.square(other.noise) + floor**2) / RANDOM_REPEATS
            return bool(np.mean(apart**2 / variance) < STANDARD_ERRORS**2)
        if np.abs(apart).mean() > SCORES_MOVED * np.abs(self.leads).mean():
            return False
        ours, theirs = (
            np.array([-1 if t is None else t for t in s.crossings]) for s in (self, other)
        )
        return _few(np.abs(ours - theirs) > MOVED)


class Paths:
    """The victim's answers along the paths. `queries` counts the rows asked."""

    def __init__(self, experiment: Experiment) -> None:
        data = experiment.data
        rows = selection.shuffled(data, np.arange(len(data)), 0)
        others = [np.flatnonzero(data.labels[rows] != data.labels[row]) for row in rows[:PATHS]]
        # The k-th clip goes to the k-th of another class from the far end of the order.
        ends = [rows[o[-1 - k % len(o)]] if len(o) else rows[-1] for k, o in enumerate(others)]
        self.experiment, self.queries = experiment, 0
        self.rows = np.array([rows[:PATHS], ends])
        self.ends = np.stack([experiment.take(part)[0] for part in self.rows])

    def at(self, shares: Float[np.ndarray, "sides paths"]) -> np.ndarray:
        first, second = self.ends
        motions = first + shares[..., None, None, None] * (second - first)
        return motions.reshape(-1, *first.shape[1:]).astype(np.float32)

    def labels(self, motions: np.ndarray) -> Int[np.ndarray, "rows"]:
        self.queries += len(motions)
        return np.asarray(self.experiment.ask(motions).label)

    def at_ends(self, repeats: int) -> tuple[bool, Float[np.ndarray, "repeats ends"], np.ndarray]:
        """Whether the victim gives scores, its leads, and its labels the last time."""
        experiment, motions = self.experiment, np.concatenate(self.ends)
        a, b = np.tile(experiment.data.labels[self.rows], 2)
        leads, rows = [], np.arange(len(motions))
        for _ in range(repeats):
            self.queries += len(motions)
            labels, scores = experiment.output(motions)
            if scores is None:
                leads.append(labels == a)
            else:
                scores = np.pad(scores, ((0, 0), (0, len(experiment.data.classes))))
                leads.append(
                    np.clip(scores[rows, a], -1e9, 1e9) - np.clip(scores[rows, b], -1e9, 1e9)
                )
        return scores is not None, np.nan_to_num(np.array(leads, float)), labels


def examine(experiment: Experiment, random: bool) -> tuple[Signature, int]:
    """A victim's signature, and the queries that it took. `random` is what is known already."""
    paths = Paths(experiment)
    with experiment.blaming(sizes=True):
        scored, leads, labels = paths.at_ends(REPEATS)
        first, second = labels.reshape(2, -1)
        near, far = np.zeros(len(first)), np.ones(len(first))
        for _ in range(BISECTIONS):
            middle = (near + far) / 2
            same = paths.labels(paths.at(middle[None])) == first
            near, far = np.where(same, middle, near), np.where(same, far, middle)
        crossings, sides = (near + far) / 2, np.array([[-1], [1]])

        # The very same batch each time, so that rounding which depends on the batch plays no part.
        again = [paths.labels(paths.at(crossings + HAIR * sides)) for _ in range(REPEATS)]
        random |= bool(np.ptp(again, axis=0).any())
        random |= bool(np.ptp(leads, axis=0).max() > SCORES_MOVED / 10 * np.abs(leads).mean())
        if random:
            leads = np.concatenate([leads, paths.at_ends(RANDOM_REPEATS - REPEATS)[1]])
        else:
            probes = paths.at(crossings + CLEARLY * sides)
            each = np.concatenate([paths.labels(probe[None]) for probe in probes])
            if (each != paths.labels(probes)).sum() > 1:
                raise VictimError(alone.CAUSE)
    found = [float(t) if a != b else None for t, a, b in zip(crossings, first, second, strict=True)]
    signature = Signature(random, scored, *_mean_and_noise(leads), first.tolist(), found)
    return signature, paths.queries


def answers_as(experiment: Experiment, was: Signature) -> bool:
    """Whether the victim still has this signature. It takes few queries."""
    paths = Paths(experiment)
    with experiment.blaming(sizes=True):
        scored, leads, _ = paths.at_ends(RANDOM_REPEATS if was.random else 1)
        means, noise = _mean_and_noise(leads)
        if not was.matches(was._replace(scored=scored, leads=means, noise=noise)):
            return False
        crossed = np.array([t is not None for t in was.crossings])
        if was.random or not crossed.any():
            return True
        shares = np.array([t or 0 for t in was.crossings]) + MOVED * np.array([[-1], [1]])
        before, after = paths.labels(paths.at(shares)).reshape(2, -1) == was.first
    return _few((~before | after)[crossed])


def results_hold(experiment: Experiment, columns: Mapping[str, Any]) -> bool:
    """Whether a sample of stored results still gets the answers that were recorded."""
    rows = np.flatnonzero(columns["success"])[:RESULTS]
    if not len(rows):
        return True
    with experiment.blaming(sizes=True):
        labels = experiment.ask(columns["adversarial"][rows]).label
    if not columns["unsteady"].any():
        return _few(labels != columns["adversarial_label"][rows])
    # Each fools more often than not, so all but one of twelve fail with a chance of 0.3% at most.
    return len(rows) < 12 or (labels != columns["label"][rows]).sum() > 1


def check_gives_enough(experiment: Experiment) -> int:
    """Refuse a victim or surrogate that lacks what the attack needs. Returns the queries asked."""
    with experiment.blaming():
        if experiment.surrogate is not None:
            try:
                _check_gives(experiment, experiment.surrogate.function, Access.GRADIENTS)
            except VictimError as error:
                raise SurrogateError(str(error)) from error
        return _check_gives(experiment, experiment.victim.function, experiment.attack.needs)


def _check_gives(experiment: Experiment, victim: Any, access: Access) -> int:
    if access == Access.LABELS:
        return 0
    check_access(victim, access)
    rows = experiment.rows[:PATHS]
    answer = experiment.ask(experiment.take(rows)[0], access, experiment.data.labels[rows], victim)
    if answer.gradient is not None and not np.nan_to_num(answer.gradient).any():
        raise VictimError(
            "its gradients are zero or NaN, so an attack on them would make it look robust: use "
            "one that needs none, as the default does"
        )
    return len(rows)


def _mean_and_noise(leads: Float[np.ndarray, "repeats ends"]) -> tuple[list[float], list[float]]:
    return leads.mean(0).tolist(), leads.std(0).tolist()


def _few(changed: Any) -> bool:
    """One answer among several may lie where two boundaries meet."""
    return bool(np.sum(changed) <= (len(changed) > 3))
