"""Before any attack: what a victim gives, whether that can be believed, and how fast it answers.

A search follows the slope of the margin m. Along a random direction u, at a step h, that is

    s(h) = (m(x + h·u) − m(x − h·u)) / 2h.

A sound gradient g has g·u ≈ s(h) at one of the `STEPS` at least. Random directions show a part that
g leaves out, such as a detached branch, which a step along g would not. Without a gradient, sound
scores have s(h) ≈ s(h′) at two neighbouring steps.
"""

import itertools
import time
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from basar_experiments.analysis.attempts import levels_up_to
from basar_experiments.data.dataset import body_sizes, spread
from basar_experiments.runs import examination
from basar_experiments.runs.clean_pass import clean_pass
from basar_experiments.runs.experiment import Experiment
from basar_jax.victim.answers import Access

CLIPS = 12
DIRECTIONS = 8
# A joint's shift, as a share of body size: above float32's rounding, and below an attack's change.
STEPS = (1e-4, 3e-4, 1e-3)
APART = 0.5  # slopes disagree if they differ by this share of the larger
MANY = 0.25  # of the clips

Slopes = Float[np.ndarray, "clips directions"]


class Examined(NamedTuple):
    """What is known of a victim before the attacks.

    Attributes:
        seconds: For each level that it is to be attacked at, the time that it takes for a query.
        fault: What is wrong with its gradients or its scores, if anything.
        clean: From `clean_pass`.
    """

    seconds: dict[str, float]
    fault: str | None
    clean: dict

    @property
    def levels(self) -> tuple[str, ...]:
        return tuple(self.seconds)


def examine(experiment: Experiment, access: str, expect_accuracy: float | None) -> Examined:
    """`access` is the most that may be used."""
    subject, allowed = experiment.subject, levels_up_to(access)
    signature = examination.examine(subject)
    clean = clean_pass(experiment, expect_accuracy)
    victim = subject.loaded.function
    levels = list(allowed[: 1 + signature.scored])
    fault = None
    differentiable = victim.vjp if victim.on_host else signature.scored
    if "gradients" in allowed and differentiable:
        if _gives_gradients(experiment):
            levels.append("gradients")
        else:
            fault = "its gradients are zero or cut off"
    with subject.blaming():
        if fault is None and "scores" in levels:
            fault = _slope_fault(experiment, "gradients" in levels, signature.random)
        return Examined({level: _seconds(experiment, level) for level in levels}, fault, clean)


def _gives_gradients(experiment: Experiment) -> bool:
    """Whether a run on them would be let start."""
    try:
        examination.require_access(experiment.subject, Access.GRADIENTS, experiment.rows)
    except ValueError:
        return False
    return True


def _slope_fault(experiment: Experiment, with_gradients: bool, random: bool) -> str | None:
    rows = experiment.rows[spread(len(experiment.rows), CLIPS)]
    (motions, mask), labels = experiment.take(rows), experiment.data.labels[rows]
    # One rival throughout: where the best one changes, even a sound margin has a kink.
    scores = np.asarray(experiment.subject.ask(motions, Access.SCORES, labels).scores)
    rivals = np.where(np.arange(scores.shape[1]) == labels[:, None], -np.inf, scores).argmax(1)
    ask = partial(experiment.subject.ask, labels=labels, rivals=rivals)
    if with_gradients:
        gradient = ask(motions, Access.GRADIENTS).gradient
        assert gradient is not None
        gradient = np.nan_to_num(gradient, posinf=0, neginf=0) * mask
        if (zero := ~np.any(gradient, (1, 2, 3))).mean() > MANY:
            return f"its gradients are zero on {zero.sum()} of {len(rows)} clips"
    if random:  # its noise would drown any difference
        return None

    def margins(changed: np.ndarray) -> np.ndarray:
        return np.asarray(ask(changed.astype(np.float32), Access.SCORES).margin, float)

    rng = np.random.default_rng(0)
    size = body_sizes(motions, mask, experiment.data.skeleton)
    measured, promised = np.zeros((len(STEPS), len(rows), DIRECTIONS)), []
    for number in range(DIRECTIONS):
        u = rng.normal(size=motions.shape) * mask * size[:, None, None, None] / np.sqrt(3)
        for slopes, h in zip(measured, STEPS, strict=True):
            slopes[:, number] = (margins(motions + h * u) - margins(motions - h * u)) / (2 * h)
        if with_gradients:
            promised.append(np.sum(gradient * u, (1, 2, 3)))
    if with_gradients:
        pairs = [(slopes, np.transpose(promised)) for slopes in measured]
        fault = "its gradients disagree with its scores"
    else:
        pairs, fault = list(itertools.pairwise(measured)), "its scores are flat or jagged"
    sound = np.any([_agree(a, b) for a, b in pairs], 0)
    return fault if sound.mean() < 0.5 else None


def _agree(a: Slopes, b: Slopes) -> Bool[np.ndarray, "clips"]:
    """Two slopes of zero do not: they lead nowhere."""
    first, second, between = np.linalg.norm([a, b, a - b], axis=-1)
    return between < APART * np.maximum(first, second)


def _seconds(experiment: Experiment, level: str) -> float:
    rows = experiment.rows[experiment.places(0)]
    motions, times = experiment.take(rows)[0], []
    for _ in range(2):  # the first may compile
        began = time.perf_counter()
        experiment.subject.ask(motions, Access[level.upper()], experiment.data.labels[rows])
        times.append(time.perf_counter() - began)
    return min(times) / len(rows)
