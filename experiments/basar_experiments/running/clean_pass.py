"""The pass over unchanged clips that comes before any attack."""

from typing import Any

import numpy as np

from basar_experiments.running import selection
from basar_experiments.running.experiment import Experiment

SAMPLE, REPEATS = 1000, 32
EXPECTED_WITHIN = 0.01
CAUSES = (
    "Check --layout, the unit and axes, the order of joints and classes, and preprocessing that "
    "the model expects outside the network (cropping, resizing, centring, a bone stream)"
)


def clean_pass(experiment: Experiment, whole: bool) -> dict[str, Any]:
    """The victim's accuracy on the split, and whether it answers the same when asked again."""
    data, settings = experiment.data, experiment.settings
    splits = set(data.split[experiment.rows].tolist())
    split = (splits.pop() if len(splits) == 1 else "") or "all"
    every = data.rows_of(split)
    rows = selection.sample(data, every, None if whole else SAMPLE, 0)
    labels = experiment.labels_of(rows)
    again = experiment.labels_of(rows[: min(REPEATS, settings.batch)])
    accuracy = float(np.mean(labels == data.labels[rows]))
    return {
        "clean_accuracy": accuracy,
        "near_chance": bool(near_chance(accuracy, len(rows), len(set(data.labels.tolist())))),
        "clean_split": split,
        "clean_clips": len(rows),
        "clean_whole": len(rows) == len(every),
        "clean_queries": len(rows) + len(again),
        "unsteady": bool((again != labels[: len(again)]).any()),
    }


def near_chance(accuracy: float, clips: int, classes: int) -> bool:
    """Whether guessing could have done this, within three standard errors."""
    chance = 1 / classes
    return accuracy < min(
        chance + max(3 * np.sqrt(chance * (1 - chance) / clips), chance / 2), (1 + chance) / 2
    )


def check_expected(clean: dict[str, Any], expected: float) -> None:
    accuracy, clips = clean["clean_accuracy"], clean["clean_clips"]
    if abs(accuracy - expected) > EXPECTED_WITHIN + 1e-9:
        raise ValueError(
            f"--expect_accuracy: the victim gets {accuracy:.1%} of {clips} {clean['clean_split']} "
            f"clips right, not {expected:.1%}. {CAUSES}"
        )
