"""The manifold of valid motions, and the test for lying on it."""

from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from basar_kinematics.centring import centres
from basar_kinematics.masks import default_mask
from basar_kinematics.pose import split_bones, swings_of
from basar_kinematics.rig import Layout, Rig, root_orientation
from basar_kinematics.skeleton import Skeleton, bone_lengths
from basar_kinematics.vectors import angle, dot, safe_sqrt, to_vectors

LENGTH_TOLERANCE = 5e-4
"""How far a bone's length may be off, as a share of it."""
SHORTEST = 0.2  # a bone counts as at least this share of a limb
ANGLE_TOLERANCE = float(np.radians(1))
"""How far a swing or a bend may pass its limit, in radians."""


class Limits(NamedTuple):
    """Joint limits in radians. Bends are in the order of `Layout.pairs`.

    A manifold has one set of limits, and a body has one for each frame.
    """

    swing_low: Float[Array, "2 joints *frames"]
    swing_high: Float[Array, "2 joints *frames"]
    bend_low: Float[Array, "bends *frames"]
    bend_high: Float[Array, "bends *frames"]


class Manifold(eqx.Module):
    """What counts as a human motion for one skeleton. Make it with `fit_manifold`.

    Attributes:
        bend_spread: Each bend's usual range (0.5 to 99.5%), which says how stiff it is.
    """

    rig: Rig
    limits: Limits
    bend_spread: Float[Array, "bends"]

    @property
    def layout(self) -> Layout:
        return self.rig.layout

    @property
    def skeleton(self) -> Skeleton:
        return self.rig.layout.skeleton


class Angles(NamedTuple):
    """What is measured on a motion. Missing joints leave some swings and bends unknown."""

    directions: Float[Array, "3 joints frames"]
    lengths: Float[Array, "joints frames"]
    orientation: Float[Array, "4 people frames"]
    swings: Float[Array, "2 joints frames"]
    bends: Float[Array, "bends frames"]
    swing_known: Bool[Array, "joints frames"]
    bend_known: Bool[Array, "bends frames"]


class Body(eqx.Module):
    """The manifold around one clip: its lengths, its limits and what may move. See `bind`.

    Attributes:
        limits: The manifold's, widened in each frame to hold the clip's pose in that frame.
        bend_cosines: The least and the greatest cosine of each bend, which `clamp` works with.
        mask: The entries that may change.
        lengths: The distance from each joint to its parent, hollow bones included.
        slack: How far each of those may be off.
        present: The joints that exist, frozen or not.
        turns: The bones that may turn.
        slides: The joints with a shift of their own: a root, whose shift moves the person's
            centre, and a joint whose parent is missing.
        leads: The nearest joint above each that is present, or else its root. Shifts are from it.
        centre: Weights that give each person's centre: the centroid, or the frozen joints.
        paths: `Skeleton.ancestry`. Batched with the rest, it multiplies without a transpose.
    """

    manifold: Manifold
    limits: Limits
    bend_cosines: Float[Array, "2 bends frames"]
    original: Float[Array, "frames joints channels"]
    mask: Bool[Array, "frames joints channels"]
    angles: Angles
    lengths: Float[Array, "joints frames"]
    slack: Float[Array, "joints frames"]
    present: Bool[Array, "joints frames"]
    turns: Bool[Array, "joints frames"]
    slides: Bool[Array, "joints frames"]
    leads: Int[Array, "joints frames"]
    centre: Float[Array, "joints frames"]
    paths: Float[Array, "joints joints"]

    @property
    def layout(self) -> Layout:
        return self.manifold.layout


def bind(
    manifold: Manifold,
    original: Float[Array, "frames joints channels"],
    mask: Bool[Array, "frames joints channels"] | None = None,
) -> Body:
    """Tie a manifold to one clip. `mask` is true where an entry may change.

    By default, padding and missing joints are frozen: see `default_mask`.
    """
    layout, skeleton = manifold.layout, manifold.skeleton
    original = jnp.asarray(original)
    if mask is None:
        mask = default_mask(skeleton, original[None])[0]
    mask = full_mask(layout, original, mask)
    moves, present = mask[..., 0].T, presence(layout, original, mask)
    angles = measure(manifold.rig, original, present)

    # Frozen joints anchor a person, and the bones between two anchors cannot turn.
    anchors = (present & ~moves).astype(original.dtype)
    paths = jnp.asarray(skeleton.ancestry, original.dtype)
    below = paths.T @ anchors
    total = below[skeleton.roots][skeleton.person]
    pinned = (below > 0) & (below < total)
    weights = jnp.where(total > 0, anchors, present)
    same_person = (skeleton.person[:, None] == skeleton.person).astype(original.dtype)
    count = same_person @ weights
    loose = present & ~present[skeleton.tails] & ~pinned
    slides = jnp.where(skeleton.is_root[:, None], (total == 0) & (count > 0), loose)

    def climb(_: Array, leads: Array) -> Array:
        return jnp.where(jnp.take_along_axis(present, leads, 0), leads, tails[leads])

    tails = jnp.asarray(skeleton.tails, jnp.int32)
    leads = jax.lax.fori_loop(
        0,
        len(layout.levels) + len(layout.hollow),
        climb,
        jnp.broadcast_to(tails[:, None], present.shape),
    )

    limits = _widened(manifold.limits, angles)
    lengths = bone_lengths(skeleton, original[..., : layout.dims]).T
    turns = (angles.lengths > 0) & ~pinned
    centre = weights / jnp.maximum(count, 1)
    return Body(
        manifold,
        limits,
        jnp.cos(jnp.stack([limits.bend_high, limits.bend_low])),
        original,
        mask,
        angles,
        lengths,
        length_slack(angles.lengths),
        present,
        turns,
        slides,
        leads,
        centre,
        paths,
    )


def _widened(limits: Limits, angles: Angles) -> Limits:
    """Limits for each frame. A glitch in one frame must not open them in the others."""

    def widen(low: Array, high: Array, values: Array, known: Array) -> tuple[Array, Array]:
        low, high = low[..., None], high[..., None]
        values = jnp.where(known, values, low)
        return jnp.minimum(low, values), jnp.maximum(high, values)

    return Limits(
        *widen(limits.swing_low, limits.swing_high, angles.swings, angles.swing_known),
        *widen(limits.bend_low, limits.bend_high, angles.bends, angles.bend_known),
    )


def length_slack(lengths: Float[Any, "joints frames"]) -> Float[Any, "joints frames"]:
    """How far each of a clip's bones may be off. `lengths` is 0 where there is no bone.

    It depends on the body alone, and not on where the body is.
    """
    xp = jnp if isinstance(lengths, jax.Array) else np
    means = lengths.sum(1) / xp.maximum((lengths > 0).sum(1), 1)
    # A limb is the eighth longest bone, or the upper quartile of a small skeleton. So neither a
    # few glitched bones nor many fingers set it.
    limb = xp.sort(means)[len(means) - 1 - xp.minimum((means > 0).sum() // 4, 7)]
    return LENGTH_TOLERANCE * xp.maximum(lengths, SHORTEST * limb)


def on_manifold(body: Body, motion: Float[Array, "frames joints channels"]) -> Bool[Array, ""]:
    """Whether every frame keeps the clip's bone lengths, joint limits and frozen entries.

    The tolerances are `LENGTH_TOLERANCE` and `ANGLE_TOLERANCE`.
    """
    return conforms(body, motion, measure(body.manifold.rig, motion, body.present))


def conforms(
    body: Body, motion: Float[Array, "frames joints channels"], now: Angles
) -> Bool[Array, ""]:
    """`on_manifold`, for a motion that has been measured already."""
    layout, limits, was = body.layout, body.limits, body.angles
    x = to_vectors(motion, layout.dims)
    bones = x - x[:, layout.skeleton.tails]
    error = jnp.abs(safe_sqrt(dot(bones, bones)) - body.lengths)
    whole = body.present & body.present[layout.skeleton.tails]
    kept = jnp.where(body.mask, jnp.isfinite(motion), motion == body.original)
    intact = jnp.all((error <= body.slack) | ~whole) & jnp.all(kept)
    if not layout.limited:
        return intact
    boxed = was.swing_known & ~layout.is_base[:, None]
    return (
        intact
        & jnp.all(_within(now.swings, limits.swing_low, limits.swing_high) | ~boxed)
        & jnp.all(_within(now.bends, limits.bend_low, limits.bend_high) | ~was.bend_known)
    )


def _within(values: Array, low: Array, high: Array) -> Array:
    excess = jnp.maximum(low - values, values - high)
    return excess <= ANGLE_TOLERANCE


def full_mask(
    layout: Layout,
    motion: Float[Array, "frames joints channels"],
    mask: Bool[Array, "frames joints channels"] | None,
) -> Bool[Array, "frames joints channels"]:
    """The entries that move: the coordinates of joints that have none of them frozen."""
    coordinates = jnp.broadcast_to(jnp.arange(motion.shape[-1]) < layout.dims, motion.shape)
    if mask is None:
        return coordinates
    return coordinates & jnp.all(mask[..., : layout.dims], axis=-1, keepdims=True)


def presence(
    layout: Layout,
    motion: Float[Array, "frames joints channels"],
    mask: Bool[Array, "frames joints channels"],
) -> Bool[Array, "joints frames"]:
    """The joints that exist. A frozen joint at the origin is missing, unless it is the centre."""
    seen = (mask[..., 0] | jnp.any(motion[..., : layout.dims] != 0, axis=-1)).T
    return seen | centres(layout, motion, seen)


@partial(jax.jit, static_argnums=0)
def presence_in(
    layout: Layout,
    motions: Float[ArrayLike, "clips frames joints channels"],
    mask: Bool[ArrayLike, "clips frames joints channels"],
) -> Bool[Array, "clips frames joints"]:
    """`presence` for many clips."""
    return jax.vmap(lambda x, m: presence(layout, x, full_mask(layout, x, m)).T)(motions, mask)


def dims_of(mask: Bool[np.ndarray, "*batch channels"]) -> int:
    """Data is 3-D if its third channel ever moves. Otherwise that is confidence, or not there."""
    return 3 if mask[..., 2:3].any() else 2


def measure(
    rig: Rig, motion: Float[Array, "frames joints channels"], present: Bool[Array, "joints frames"]
) -> Angles:
    """The directions, lengths and angles of the bones that have both ends present."""
    layout, skeleton = rig.layout, rig.layout.skeleton
    directions, lengths = split_bones(layout, to_vectors(motion, layout.dims))
    exists = present & present[skeleton.tails] & (lengths > 0)
    directions, lengths = directions * exists, lengths * exists
    orientation = root_orientation(rig, directions)

    # A swing needs its frame. In 3-D twist is handed down, so that takes every bone above it.
    own_base = layout.is_base & (skeleton.person[:, None] == skeleton.person)
    if layout.dims == 3:
        needs = skeleton.ancestry | own_base
    else:
        itself = np.eye(len(skeleton), dtype=bool)
        needs = itself | itself[layout.above] | (own_base & layout.is_base[:, None])
    missing = (needs & layout.is_bone).astype(lengths.dtype) @ (~exists).astype(lengths.dtype)
    first, second = layout.pairs.T
    return Angles(
        directions=directions,
        lengths=lengths,
        orientation=orientation,
        swings=swings_of(rig, orientation, directions),
        bends=angle(directions[:, first], directions[:, second]),
        swing_known=exists & (missing == 0),
        bend_known=exists[first] & exists[second],
    )
