"""A rig gives every bone a frame of reference, from positions alone.

A bone's frame has its x axis along the bone. It is its parent's frame, times the bone's rest
rotation (to its mean direction there), times the shortest rotation to where it points now.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from basar_kinematics.platforms import on_cpu
from basar_kinematics.skeleton import Skeleton
from basar_kinematics.vectors import Parts, conjugate, frame_from_axes, mix, multiply, swung, x_axis


@dataclass(frozen=True)
class Layout:
    """The static part of a rig.

    Attributes:
        skeleton: The joints.
        dims: How many leading channels are coordinates, 2 or 3.
        hollow: Bones whose length is always zero. They pass their parent's frame on.
        base: The bones next to a root that its orientation is fitted to. Having defined the
            frame, they are limited by their bends alone.
        limited: Whether joint limits apply. In an image, foreshortening makes any angle possible.
    """

    skeleton: Skeleton
    dims: int
    hollow: tuple[int, ...] = ()
    base: tuple[int, ...] = ()
    limited: bool = True

    @cached_property
    def is_bone(self) -> Bool[np.ndarray, "joints"]:
        return ~self.skeleton.is_root & ~np.isin(np.arange(len(self.skeleton)), self.hollow)

    @cached_property
    def is_base(self) -> Bool[np.ndarray, "joints"]:
        return np.isin(np.arange(len(self.skeleton)), self.base)

    @cached_property
    def above(self) -> Int[np.ndarray, "joints"]:
        """The nearest bone above each bone, or else its root."""
        above = self.skeleton.tails
        while (hollow := np.isin(above, self.hollow)).any():
            above = np.where(hollow, self.skeleton.tails[above], above)
        return above

    @cached_property
    def levels(self) -> tuple[Int[np.ndarray, "_"], ...]:
        """The bones, by their depth."""
        depth = (self.skeleton.ancestry & self.is_bone).sum(1)
        return tuple(np.flatnonzero(self.is_bone & (depth == d + 1)) for d in range(depth.max()))

    @cached_property
    def pairs(self) -> Int[np.ndarray, "bends 2"]:
        """The bones of each bend: a bone and the one above it, or two siblings in the base."""
        chained = [(j, up) for j, up in enumerate(self.above) if self.is_bone[[j, up]].all()]
        siblings = itertools.combinations(self.base, 2)
        related = [(b, a) for a, b in siblings if self.above[a] == self.above[b]]
        return np.array(chained + related, int).reshape(-1, 2)


class Rig(eqx.Module):
    """A layout with its rest pose.

    Attributes:
        axes: Weights over bone directions that give each root's x and y axis.
        rest: Each bone's rest rotation in its parent's frame. Its y axis is the way it flexes.
    """

    layout: Layout = eqx.field(static=True)
    axes: Float[Array, "2 people joints"]
    rest: Float[Array, "4 joints"]


def root_orientation(
    rig: Rig, directions: Float[Array, "3 joints frames"]
) -> Float[Array, "4 people frames"]:
    """Each person's orientation, in closed form from the base bones."""
    return frame_from_axes(
        *(mix(weights, directions) for weights in rig.axes[: rig.layout.dims - 1])
    )


def parent_directions(rig: Rig) -> Float[Array, "3 joints"]:
    """The direction of the bone above each bone, in that bone's rest frame."""
    return jnp.stack(x_axis(conjugate(rig.rest)))


def descend(
    rig: Rig,
    orientation: Float[Array, "4 people frames"],
    swing: Callable[[Parts, Any], Parts],
    given: Any,
) -> Parts:
    """Build every bone's frame, `(joints, frames)` per component, from the roots down.

    `swing(rest_frame, given)` says where one bone points in its rest frame, as `halfway` does.
    It gets that bone's row of each array in `given`. Hollow bones are passed over.

    A CPU takes one bone at a time. A GPU takes all those of one depth, so `swing` gets their rows.
    """
    layout = rig.layout
    widest = max(map(len, layout.levels))
    by_depth = np.stack(
        [np.resize(level, widest) for level in layout.levels]
    )  # filled with repeats
    bones = np.concatenate(layout.levels) if on_cpu() else by_depth

    def visit(frames: Parts, step: Array) -> tuple[Parts, None]:
        bone, above = step
        rest = multiply(row(frames, above), row(tuple(rig.rest), bone))
        return with_row(frames, bone, swung(rest, swing(rest, row(given, bone)))), None

    frames = tuple(part[layout.skeleton.person] for part in orientation)
    steps = jnp.asarray(np.stack([bones, layout.above[bones]], 1), jnp.uint32)
    return jax.lax.scan(visit, frames, steps)[0]


def row(arrays: Any, index: Array) -> Any:
    """One row of every array in a tree. For several, a number for each row becomes a column."""
    if index.ndim:
        return jax.tree.map(lambda a: a[index] if a.ndim > 1 else a[index, None], arrays)
    return jax.tree.map(lambda a: jax.lax.dynamic_index_in_dim(a, index, keepdims=False), arrays)


def with_row(parts: Parts, index: Array, values: Parts) -> Parts:
    if index.ndim:
        return tuple(part.at[index].set(value) for part, value in zip(parts, values, strict=True))
    update = jax.lax.dynamic_update_index_in_dim
    return tuple(update(part, value, index, 0) for part, value in zip(parts, values, strict=True))
