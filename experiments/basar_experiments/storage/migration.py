"""Read a run of format 1 as one of today's format. Its files are left as they are."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from basar_experiments.running.attack_settings import find_attack, resolved, traits
from basar_experiments.running.settings import COMMON, Settings
from basar_jax.result import has_settled
from basar_jax.rules import curve_queries


def upgraded_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that format 1 lacked had their defaults."""
    return {"distance": Settings.distance} | dict(settings)


def upgraded_record(record: dict[str, Any]) -> dict[str, Any]:
    was = record["settings"]
    kind = find_attack(was["attack"].replace(":", " ")).kind  # format 1 names no user's file
    common = {name: upgraded_settings(was).get(name) for name in COMMON}
    settings = common | resolved(kind, was)
    return record | {
        "settings": settings,
        "threat": {"distance": "l2", "valid": settings["project"], "radius": None, "reject": None},
        "attack": traits(kind) | {"pooled": False},
        "budgets": [was["queries"]],
        "signature": None,
    }


def added_columns(columns: Mapping[str, np.ndarray], budget: int) -> dict[str, np.ndarray]:
    """What format 2 added, worked out from what format 1 stored. Foot slide was not measured."""
    status, success, answers = (columns[key] for key in ("status", "success", "adversarial_label"))
    mask, target = columns["mask"], columns["target"]
    frames, joints = mask.any((2, 3)).sum(1), mask.any((1, 3)).sum(1)
    wrong = status == "misclassified"
    # A clip that was misclassified as another class than its target was never attacked.
    measured = success | (wrong & ((target < 0) | (answers == target)))
    pairs = zip(columns["adversarial"], columns["original"], strict=True)
    floats = {
        "distance": columns["l"] * np.sqrt(frames / np.maximum(joints, 1)),
        "rate": np.where(columns["unsteady"], np.nan, 1),
        "max_shift": [np.linalg.norm(after - before, axis=-1).max() for after, before in pairs],
        "foot_slide": np.nan,
    }
    settled = np.asarray(has_settled(columns["curve"], curve_queries(budget)))
    return {
        key: np.where(measured, value, np.nan).astype("f4") for key, value in floats.items()
    } | {
        "converged": measured & (settled | wrong),
        "clean_label": np.where(wrong, answers, columns["label"]),
    }
