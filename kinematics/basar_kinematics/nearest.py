"""Numerical inverse kinematics: the pose with given bone lengths nearest to given positions."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from basar_kinematics.platforms import iterate
from basar_kinematics.pose import Pose, inverse_kinematics, split_bones
from basar_kinematics.rig import Layout, Rig
from basar_kinematics.solver import conjugate_gradients
from basar_kinematics.vectors import dot, mix, reject, to_vectors, unit

Vectors = Float[Array, "3 joints frames"]

INNER_STEPS = 4  # conjugate-gradient steps in each Gauss-Newton step


def nearest_pose(
    rig: Rig,
    motion: Float[Array, "frames joints channels"],
    lengths: Float[Array, "frames joints"],
    steps: int = 12,
) -> Pose:
    """The pose with these bone lengths whose joints are nearest to `motion`, limits aside."""
    layout, skeleton = rig.layout, rig.layout.skeleton
    target = to_vectors(motion, layout.dims)
    directions, _ = split_bones(layout, target)
    directions = jnp.where(dot(directions, directions) > 0, directions, np.eye(3)[:, :1, None])
    directions = nearest_directions(layout, target, directions, lengths.T, lengths.T > 0, steps)
    offsets = mix(jnp.asarray(skeleton.ancestry, target.dtype), directions * lengths.T)
    positions = offsets + mix(jnp.asarray(_means(layout), target.dtype), target - offsets)
    return inverse_kinematics(rig, positions.T)._replace(lengths=lengths)


def nearest_directions(
    layout: Layout,
    target: Vectors,
    directions: Vectors,
    lengths: Float[Array, "joints frames"],
    turns: Bool[Array, "joints frames"],
    steps: int,
) -> Vectors:
    """Improve bone directions by damped Gauss-Newton steps, each person free to shift.

    Bones outside `turns` are taken as they are in `target`.
    """
    skeleton, dtype = layout.skeleton, target.dtype
    paths = skeleton.ancestry & ~skeleton.is_root
    centred = paths - _means(layout) @ paths
    gram = jnp.asarray(centred.T @ centred, dtype)
    # The Gram matrix's exact inverse on the bones, which makes a few inner steps enough.
    differences = np.eye(len(skeleton)) - np.eye(len(skeleton))[skeleton.tails]
    inverse = jnp.asarray(differences @ differences.T, dtype)
    wanted = target - target[:, skeleton.tails]
    safe_lengths = jnp.where(turns, lengths, 1.0)

    def inner(a: Array, b: Array) -> Float[Array, "frames"]:
        return dot(a, b).sum(0)

    def gauss_newton(_: Array, directions: Vectors) -> Vectors:
        def across(v: Vectors) -> Vectors:
            return reject(v, directions) * turns

        pull = mix(gram, (wanted - lengths * directions) * turns)
        # A bone under tension resists turning. Without this damping, short bones overshoot.
        damping = jnp.maximum(dot(pull, directions), 0) / safe_lengths

        step = conjugate_gradients(
            lambda turn: across(mix(gram, turn)) + damping * turn,
            across(pull),
            lambda residual: across(mix(inverse, residual)),
            inner,
            INNER_STEPS,
            tiny=1e-18,  # a smaller divisor would overflow in the gradient
        )
        return unit(directions + step / safe_lengths)

    return iterate(steps, gauss_newton, directions)


def _means(layout: Layout) -> Float[np.ndarray, "joints joints"]:
    """The matrix that puts each person's centroid at every one of their joints."""
    same = layout.skeleton.person[:, None] == layout.skeleton.person
    return same / same.sum(1, keepdims=True)
