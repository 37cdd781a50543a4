"""What a reader must know beside a victim's figures. The terminal and the page say the same."""

import numpy as np

from basar_experiments.report.attempts import Attempts
from basar_experiments.running.clean_pass import CAUSES
from basar_experiments.running.summary import show

NEAR_CHANCE = f"its accuracy is near chance. {CAUSES}"


def still_falling(rows: Attempts) -> np.ndarray:
    """The clips whose search has not converged. One that stopped within a radius need not."""
    return rows["success"] & ~rows["converged"] & (rows["distance"] > rows["stop"])


def not_covered(rows: Attempts) -> str:
    """The joints that OM does not cover."""
    return "; ".join(filter(None, dict.fromkeys(rows["loose_joints"].tolist())))


def cautions(rows: Attempts) -> dict[str, str]:
    """A sentence for each thing that is amiss in one victim's rows, by its code."""
    found = {}
    if rows["near_chance"].any():
        found["near_chance"] = NEAR_CHANCE
    if rows["random"].any():
        found["stochastic"] = "the victim is random, which can stall a search"
        if len(rates := rows["rate"][rows["success"] & ~np.isnan(rows["rate"])]):
            found["stochastic"] += (
                ". Each result fooled it more often than not, at 95% confidence; the lowest rate "
                f"was {show('success_rate', rates.min())}"
            )
    if count := still_falling(rows).sum():
        found["not_converged"] = (
            f"{_clips(count, 'has', 'have')} not converged, so the victim is weaker than it looks: "
            "the same command with more --queries goes on"
        )
    if count := np.isnan(rows["distance"]).sum():
        found["unresolved"] = (
            f"{_clips(count, 'is', 'are')} unresolved: a failed search does not show that the "
            "victim is robust"
        )
    if joints := not_covered(rows):
        found["loose_limits"] = f"OM does not cover these joints: {joints}"
    return found


def _clips(count: int, one: str, many: str) -> str:
    return f"1 clip {one}" if count == 1 else f"{count} clips {many}"
