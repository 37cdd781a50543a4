"""Fit a rig and its joint limits to example motions."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from basar_kinematics.manifold import (
    Angles,
    Limits,
    Manifold,
    dims_of,
    measure,
    presence_in,
)
from basar_kinematics.masks import mask_for
from basar_kinematics.pose import local_directions, split_bones
from basar_kinematics.resolution import require_resolution
from basar_kinematics.rig import Layout, Rig, root_orientation
from basar_kinematics.skeleton import Skeleton
from basar_kinematics.vectors import frame_from_axes, to_vectors

SAMPLE = 8192  # poses that the rest pose is fitted to
LIMIT_SAMPLE = 16 * SAMPLE  # poses that the limits are fitted to, which need the tails
GLITCHES = 0.003  # the share of poses at each end of an angle's range that the limits leave out
STRAIGHT = np.radians(10)  # a bend below this is a straight limb
PLANE = 0.1  # bones span a plane when the second eigenvalue of their Gram matrix passes this


def fit_manifold(
    skeleton: Skeleton,
    motions: Float[ArrayLike, "clips frames joints channels"],
    mask: Bool[ArrayLike, "clips frames joints channels"] | None = None,
    limited: bool | None = None,
) -> Manifold:
    """The manifold of these motions. Call it outside `jit`.

    Each angle is limited to its 0.3 to 99.7% range, so that tracking glitches do not count.

    The data is 3-D, unless it has two channels or `mask` freezes the third throughout. Joint
    limits apply in 3-D only, unless `limited` says otherwise.
    """
    x = np.asarray(motions, np.float32)
    if x.ndim != 4 or x.shape[2] != len(skeleton) or x.shape[3] < 2 or x.size == 0:
        raise ValueError(
            f"motions must be (clips, frames, {len(skeleton)} joints, channels), not {x.shape}"
        )
    if not np.isfinite(x).all():
        raise ValueError("motions hold NaN or infinite positions")
    moves = mask_for(skeleton, x, mask)
    require_resolution(x, skeleton, moves)
    dims = dims_of(moves)
    layout = Layout(skeleton, dims, limited=dims == 3 if limited is None else limited)
    present = np.asarray(presence_in(layout, x, moves))

    # From here on, time does not matter: the data is one long list of poses.
    poses, present = x.reshape(-1, *x.shape[2:]), present.reshape(-1, len(skeleton))
    used = np.flatnonzero(present.any(1))
    if not len(used):
        raise ValueError("the mask freezes every joint")
    used = np.random.default_rng(0).permutation(used)[:LIMIT_SAMPLE]
    sample = used[:SAMPLE]
    rig = _fit_rig(layout, poses[sample], present[sample].T)

    # The last block is filled up with repeats, so that all have one shape and compile once.
    blocks = np.resize(used, (-(-len(used) // len(sample)), len(sample)))
    parts = [_measure(rig, poses[block], present[block].T) for block in blocks]
    angles = jax.tree.map(lambda *a: np.concatenate(a, -1)[..., : len(used)], *parts)
    swings = [_ranges(part, angles.swing_known, GLITCHES, -np.pi) for part in angles.swings]
    bends = _ranges(angles.bends, angles.bend_known, GLITCHES, 0.0)
    # A straight limb is no glitch, however rare.
    straightest = _ranges(angles.bends, angles.bend_known, 0, 0.0)[0]
    bends[0] = np.where(bends[0] < STRAIGHT, straightest, bends[0])
    limits = Limits(*map(jnp.asarray, (*np.stack(swings, 1), *bends)))
    spread = np.ptp(_ranges(angles.bends, angles.bend_known, 0.005, 0.0), axis=0)
    return Manifold(rig, limits, jnp.asarray(spread))


_measure: Callable[..., Angles] = eqx.filter_jit(measure)


@eqx.filter_jit
def _bones(layout: Layout, poses: Any) -> tuple[Array, Array]:
    return split_bones(layout, to_vectors(poses, layout.dims))


def _ranges(
    angles: Float[np.ndarray, "angles poses"],
    known: Bool[np.ndarray, "angles poses"],
    tail: float,
    floor: float,
) -> Float[np.ndarray, "2 angles"]:
    """Each angle's range, less a share `tail` at both ends. One never seen is not limited."""
    ranges = np.tile(np.array([[floor], [np.pi]], np.float32), len(angles))
    for i in np.flatnonzero(known.any(1)):
        values = np.sort(angles[i, known[i]])
        left_out = int(tail * len(values))
        ranges[:, i] = values[left_out], values[-1 - left_out]
    return ranges


def _fit_rig(
    layout: Layout,
    poses: Float[np.ndarray, "poses joints channels"],
    present: Bool[np.ndarray, "joints poses"],
) -> Rig:
    skeleton = layout.skeleton
    whole = present & present[skeleton.tails] & ~skeleton.is_root[:, None]
    directions, lengths = (np.asarray(a) * whole for a in _bones(layout, poses))
    longest = lengths.max(1)
    hollow = whole.any(1) & (longest <= 1e-5 * longest.max())
    layout = replace(layout, hollow=tuple(np.flatnonzero(hollow).tolist()))
    if not layout.is_bone.any():
        raise ValueError("the skeleton has no bone of any length")
    directions = directions * layout.is_bone[:, None]

    axes = np.zeros((2, len(skeleton.roots), len(skeleton)), np.float32)
    base: list[int] = []
    for person in range(len(skeleton.roots)):
        levels = [level[skeleton.person[level] == person] for level in layout.levels]
        bones, weights, depth = _fit_axes([lv for lv in levels if len(lv)], directions)
        axes[:, person, bones] = weights
        base += np.concatenate(levels[:depth]).tolist() if depth else []
    layout = replace(layout, base=tuple(sorted(base)))

    # A level's rest rotations are means in frames that depend on the levels above it.
    rest = np.tile(np.array([[1], [0], [0], [0]], np.float32), len(skeleton))
    for level in layout.levels:
        rig = Rig(layout, jnp.array(axes), jnp.array(rest))
        rest[:, level] = np.asarray(_mean_rotations(rig, directions))[:, level]
    return Rig(layout, jnp.array(axes), jnp.array(rest))


def _fit_axes(
    levels: list[np.ndarray], directions: Float[np.ndarray, "3 joints poses"]
) -> tuple[np.ndarray, np.ndarray, int]:
    """The first bones of a tree that span a plane, their two principal mixes, and their depth."""
    if not levels:
        return np.zeros(0, int), np.zeros((2, 0)), 0
    options = [(level, depth + 1) for depth, level in enumerate(levels[:3]) if len(level) > 1]
    options.append((np.concatenate(levels[:2]), len(levels[:2])))
    for bones, depth in options:  # noqa: B007 (the last option stands if none spans a plane)
        chosen = directions[:, bones]
        seen = max(1, int(chosen.any((0, 1)).sum()))
        values, vectors = np.linalg.eigh(np.einsum("cip,cjp->ij", chosen, chosen) / seen)
        if len(bones) > 1 and values[-2] > PLANE:
            break
    return bones, np.resize(vectors.T[::-1][:2], (2, len(bones))), depth


@eqx.filter_jit
def _mean_rotations(rig: Rig, directions: Array) -> Float[Array, "4 joints"]:
    local = jnp.stack(local_directions(rig, root_orientation(rig, directions), directions))
    # Flexion leads away from the parent's direction, x. Aligned with it, a hinge fills its box.
    flexion = jnp.zeros_like(local[..., 0]).at[0].set(-1.0)
    return frame_from_axes(local.mean(-1), flexion if rig.layout.dims == 3 else None)
