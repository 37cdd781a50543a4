"""The protocol. Whatever changes its figures or its verdicts needs a new `NAME`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from basar_experiments.messages.errors import naming
from basar_experiments.runs import selection
from basar_experiments.runs.experiment import Experiment
from basar_experiments.runs.settings import SETTINGS, Stage

NAME = "standard-2"
CLIPS = 64
ATTACKS = {"labels": "arc", "scores": "scores", "gradients": "whitebox"}
# Every clip gets the first number of queries, and one that has not converged goes on to the second.
BUDGETS = {"labels": (1000, 2000), "scores": (1000, 2000), "gradients": (1500, 3000)}
REPLAY_QUERIES = 300
# Noise stalls a search from labels, so a random victim with gradients gets one descent as well.
DESCENT_QUERIES = 500
# What the user chooses. The attacks and their budgets are the protocol's.
CHOSEN = {name: f for name, f in SETTINGS.items() if f.about not in ("attack", "budget")}


def record() -> dict[str, Any]:
    levels = {
        level: {"attack": ATTACKS[level], "queries": first, "cap": cap}
        for level, (first, cap) in BUDGETS.items()
    }
    replays = {"replay_queries": REPLAY_QUERIES, "descent_queries": DESCENT_QUERIES}
    return {"name": NAME, "levels": levels, **replays}


def on_the_same_clips(victims: Sequence[Experiment]) -> list[Experiment]:
    """The victims with the sample named as their clips, unless the user has named some.

    They lose their radii too: no search stops early, so every radius can be read off afterwards.
    """
    data, settings = victims[0].data, victims[0].settings
    with naming("--split"):
        rows = data.rows_of(settings.split) if settings.clips is None else None
    rows = victims[0].rows if rows is None else rows
    posed = rows[selection.choose_targets(data, rows, settings) != data.labels[rows]]
    if not len(posed):
        raise ValueError(f"--target={settings.target}: every clip is of that class already")
    if settings.clips is None:
        rows = selection.balanced(data, posed, settings.limit or CLIPS, settings.seed)
    changes: dict[str, Any] = {
        "clips": tuple(data.names[rows].tolist()),
        "limit": None,
        "radius": None,
        "stage": Stage(spare_converged=True),
    }
    return [replace(victim, settings=replace(victim.settings, **changes)) for victim in victims]
