"""What an assessment will cost, said before its long part."""

import math
from collections.abc import Sequence

import numpy as np

from basar_experiments.protocol import standard
from basar_experiments.protocol.slopes import Examined
from basar_experiments.runs.experiment import Experiment
from basar_kinematics.platforms import on_cpu

# Rough figures for the search's own work, beside the victim's, which is timed.
COMPILE_SECONDS = 15  # for each attack
STEP_SECONDS = 1e-3  # for one query of every clip in a shard
CPU_SECONDS = 2e-7  # for each joint and frame of a query, on a CPU


def cost(experiment: Experiment, victims: Sequence[Examined]) -> str:
    """From every clip converging at once, to none doing so and every replay being needed."""
    clips, (frames, joints, _) = len(experiment.rows), experiment.data.shape
    search = STEP_SECONDS * experiment.shards / clips + CPU_SECONDS * frames * joints * on_cpu()
    queries = np.zeros(2, int)
    seconds = np.full(2, float(COMPILE_SECONDS * max(len(v.levels) for v in victims)))
    for victim in victims:
        for level, each in victim.seconds.items():
            budgets = np.array(standard.BUDGETS[level])
            budgets[1] += (level == "labels") * (len(victims) - 1) * standard.REPLAY_QUERIES
            queries += clips * budgets
            seconds += clips * budgets * (each + search)
    low, high = (math.ceil(own / 60) for own in seconds)
    minutes = (
        f"{low} to {high} minutes" if low < high else f"{high} minute{'s' if high > 1 else ''}"
    )
    return (
        f"{standard.NAME} on {clips} clips takes {queries[0]:,} to {queries[1]:,} queries in all, "
        f"and about {minutes} for one process here"
    )
