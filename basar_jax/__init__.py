"""Label-only attacks on skeleton-based action recognisers. Arrays in, arrays out."""

from basar_jax.api import attack, run
from basar_jax.attacks import (
    ATTACKS,
    GMW,
    MTS,
    Arc,
    Attack,
    Boundary,
    HopSkipJump,
    Smart,
    WhiteBox,
    train_mts,
)
from basar_jax.driver import Result
from basar_jax.goal import Starts
from basar_jax.metrics import Metrics, evaluate
from basar_jax.referee import Status
from basar_jax.routines import aimed_probing, joint_weights, manifold_projection, random_exploration
from basar_jax.victim import VictimError, host_victim, predict
from basar_kinematics import Manifold, Skeleton, bind, fit_manifold

__all__ = [
    "ATTACKS",
    "GMW",
    "MTS",
    "Arc",
    "Attack",
    "Boundary",
    "HopSkipJump",
    "Manifold",
    "Metrics",
    "Result",
    "Skeleton",
    "Smart",
    "Starts",
    "Status",
    "VictimError",
    "WhiteBox",
    "aimed_probing",
    "attack",
    "bind",
    "evaluate",
    "fit_manifold",
    "host_victim",
    "joint_weights",
    "manifold_projection",
    "predict",
    "random_exploration",
    "run",
    "train_mts",
]
