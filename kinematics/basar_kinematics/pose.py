"""Forward kinematics and its closed-form inverse."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from basar_kinematics.rig import Layout, Rig, descend, root_orientation
from basar_kinematics.vectors import (
    Parts,
    conjugate,
    dot,
    exp_map,
    halfway,
    inverse_sqrt,
    log_map,
    mix,
    multiply,
    rotate,
    safe_sqrt,
    to_vectors,
    x_axis,
)


class Pose(NamedTuple):
    """A motion in angles.

    Attributes:
        root: Where each root is.
        orientation: Each root's rotation, as a unit quaternion w, x, y, z.
        swings: The log map of each bone's direction about its rest direction, in radians: flexion,
            then sideways (0 in 2-D). Zero for roots and zero-length bones.
        lengths: Each bone's length in each frame.
    """

    root: Float[Array, "frames people dims"]
    orientation: Float[Array, "frames people 4"]
    swings: Float[Array, "frames joints 2"]
    lengths: Float[Array, "frames joints"]


def inverse_kinematics(rig: Rig, motion: Float[Array, "frames joints channels"]) -> Pose:
    """The pose of a motion, exactly and in closed form."""
    layout = rig.layout
    directions, lengths = split_bones(layout, to_vectors(motion, layout.dims))
    orientation = root_orientation(rig, directions)
    root = motion[:, layout.skeleton.roots, : layout.dims]
    return Pose(root, orientation.T, swings_of(rig, orientation, directions).T, lengths.T)


def forward_kinematics(rig: Rig, pose: Pose) -> Float[Array, "frames joints dims"]:
    """The joint positions of a pose."""
    skeleton = rig.layout.skeleton
    bones = directions_of(rig, pose.orientation.T, pose.swings.T) * pose.lengths.T
    offsets = mix(jnp.asarray(skeleton.ancestry, bones.dtype), bones)
    return pose.root[:, skeleton.person] + offsets[: rig.layout.dims].T


def split_bones(
    layout: Layout, positions: Float[Array, "3 joints frames"]
) -> tuple[Float[Array, "3 joints frames"], Float[Array, "joints frames"]]:
    """Each bone's unit direction (zero if it has no length) and its length."""
    bones = positions - positions[:, layout.skeleton.tails]
    squared = dot(bones, bones) * layout.is_bone[:, None]
    return bones * inverse_sqrt(squared), safe_sqrt(squared)


def local_directions(
    rig: Rig,
    orientation: Float[Array, "4 people frames"],
    directions: Float[Array, "3 joints frames"],
) -> Parts:
    """Each bone's direction in its own rest frame."""

    def swing(rest: Parts, direction: Parts) -> Parts:
        return halfway(*rotate(conjugate(rest), direction))

    frames = descend(rig, orientation, swing, tuple(directions))
    rest = multiply(tuple(part[rig.layout.above] for part in frames), rig.rest[..., None])
    return rotate(conjugate(rest), directions)


def swings_of(
    rig: Rig,
    orientation: Float[Array, "4 people frames"],
    directions: Float[Array, "3 joints frames"],
) -> Float[Array, "2 joints frames"]:
    return jnp.stack(log_map(halfway(*local_directions(rig, orientation, directions))))


def directions_of(
    rig: Rig, orientation: Float[Array, "4 people frames"], swings: Float[Array, "2 joints frames"]
) -> Float[Array, "3 joints frames"]:
    frames = descend(rig, orientation, lambda _, swing: swing, exp_map(swings))
    return jnp.stack(x_axis(frames)) * rig.layout.is_bone[:, None]
