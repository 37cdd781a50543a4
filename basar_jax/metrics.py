"""The paper's measures of one adversarial motion (Eq. 7), and the authors' code's variants."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from basar_jax.threat import Motion, Planted, frame_count, joint_count
from basar_kinematics import Body, bone_lengths
from basar_kinematics.manifold import conforms, measure
from basar_kinematics.projection import steady


class Metrics(NamedTuple):
    """Distances in the data's unit and angles in radians, per frame squared for accelerations.

    T and V count the frames and joints in which anything may move; frozen entries count nowhere.

    Attributes:
        l: The norm of the whole change, over T.
        delta_a: The norm of the change in acceleration, over T·V.
        delta_alpha: The same for the swing angles.
        delta_b: The mean of |B′ − B| / B over frames and bones.
        on_manifold: Whether every frame keeps its bone lengths and joint limits.
        l_frame: l as the authors' code has it: the mean of each frame's norm.
        delta_a_joint: Δa as the authors' code has it: the mean of each joint's norm.
        joint_shift: How far a joint moves, on average.
        shift_by_joint: The same for each joint; NaN for one that is frozen throughout.
        max_shift: The furthest that any joint moves in any frame.
        foot_slide: The mean speed of the change at planted joints, per frame; NaN without any.
    """

    l: Float[Array, "*clips"]  # noqa: E741 (the paper's name)
    delta_a: Float[Array, "*clips"]
    delta_alpha: Float[Array, "*clips"]
    delta_b: Float[Array, "*clips"]
    on_manifold: Bool[Array, "*clips"]
    l_frame: Float[Array, "*clips"]
    delta_a_joint: Float[Array, "*clips"]
    joint_shift: Float[Array, "*clips"]
    shift_by_joint: Float[Array, "*clips joints"]
    max_shift: Float[Array, "*clips"]
    foot_slide: Float[Array, "*clips"]


def evaluate(body: Body, adversarial: Motion, planted: Planted | None = None) -> Metrics:
    """Measure a motion against the clip that `body` is bound to.

    Args:
        planted: From `basar_kinematics.floor.planted_joints`, for `foot_slide`.
    """
    layout, was = body.layout, body.angles
    moves = body.mask.any(-1)
    frames = frame_count(body)
    joints = joint_count(body)
    change = jnp.where(body.mask, adversarial - body.original, 0)
    squared = jnp.sum(change**2, -1)

    inner = moves[2:] & moves[1:-1] & moves[:-2]
    acceleration = jnp.sum(_second_difference(change) ** 2, -1) * inner

    now = measure(body.manifold.rig, adversarial, body.present)
    bone_moves = (moves | moves[:, layout.skeleton.tails]).T & (was.lengths > 0)
    known = was.swing_known & bone_moves
    smooth = steady(was.swings, known) & steady(now.swings, known)
    angular = jnp.sum(_second_difference((now.swings - was.swings).T) ** 2, -1) * smooth.T

    lengths = bone_lengths(layout.skeleton, adversarial[..., : layout.dims]).T
    stretch = jnp.abs(lengths - was.lengths) / jnp.where(bone_moves, was.lengths, 1)
    speed = jnp.sqrt(jnp.sum(jnp.diff(change, axis=0) ** 2, -1)).T
    planted = jnp.zeros(speed.shape, bool) if planted is None else planted
    return Metrics(
        l=jnp.sqrt(squared.sum()) / frames,
        delta_a=jnp.sqrt(acceleration.sum()) / (frames * joints),
        delta_alpha=jnp.sqrt(angular.sum()) / (frames * joints),
        delta_b=_mean(stretch, bone_moves),
        on_manifold=conforms(body, adversarial, now),
        l_frame=jnp.sqrt(squared.sum(1)).sum() / frames,
        delta_a_joint=_mean(jnp.sqrt(acceleration), inner),
        joint_shift=_mean(jnp.sqrt(squared), moves),
        shift_by_joint=jnp.sqrt(squared).sum(0) / moves.sum(0),
        max_shift=jnp.sqrt(squared.max()),
        foot_slide=jnp.sum(speed * planted) / planted.sum(),
    )


def _second_difference(
    x: Float[Array, "frames joints parts"],
) -> Float[Array, "inner joints parts"]:
    return x[2:] - 2 * x[1:-1] + x[:-2]


def _mean(values: Array, counted: Array) -> Float[Array, ""]:
    return jnp.sum(values * counted) / jnp.maximum(counted.sum(), 1)
