"""The class names on a study's buttons."""

import re
from collections.abc import Sequence
from pathlib import Path

from basar_experiments.data.ntu_classes import class_name
from basar_experiments.data.options import read_classes
from basar_experiments.runs.finished import Run

CODE = re.compile(r"[A-Za-z]?[0-9]+")  # "3" or "a01" tells a participant nothing


def button_names(runs: Sequence[Run], file: Path | None) -> list[tuple[str | None, ...]]:
    """Each run's class names, from `file` or else its own. A class without one has None."""
    recorded = [tuple(run.columns["classes"].tolist()) for run in runs]
    if file is None:
        return [
            tuple(None if CODE.fullmatch(name) else name for name in map(class_name, own))
            for own in recorded
        ]
    given = read_classes(file)
    if len(set(recorded)) > 1:
        raise ValueError("--classes: the runs differ in their classes: give one data set's runs")
    if len(given) < len(recorded[0]):
        raise ValueError(f"--classes: {file} has {len(given)} names for {len(recorded[0])} classes")
    # A list of the runs' own names in another order must not relabel the clips.
    return [recorded[0] if set(recorded[0]) <= set(given) else given] * len(runs)
