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
    extremes,
    measure,
    presence_in,
)
from basar_kinematics.masks import mask_for
from basar_kinematics.pose import local_directions, split_bones
from basar_kinematics.rig import Layout, Rig, parent_directions, root_orientation
from basar_kinematics.skeleton import Skeleton
from basar_kinematics.vectors import frame_from_axes, to_vectors

SAMPLE = 8192  # poses that the rest pose and the stiffness are fitted to; limits see them all
PLANE = 0.1  # bones span a plane when the second eigenvalue of their Gram matrix passes this


def fit_manifold(
    skeleton: Skeleton,
    motions: Float[ArrayLike, "clips frames joints channels"],
    mask: Bool[ArrayLike, "clips frames joints channels"] | None = None,
    limited: bool | None = None,
) -> Manifold:
    """The manifold that holds every pose of these motions. Call it outside `jit`.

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
    dims = dims_of(moves)
    layout = Layout(skeleton, dims, limited=dims == 3 if limited is None else limited)
    present = np.asarray(presence_in(layout, x, moves))

    # From here on, time does not matter: the data is one long list of poses.
    poses, present = x.reshape(-1, *x.shape[2:]), present.reshape(-1, len(skeleton))
    used = np.flatnonzero(present.any(1))
    if not len(used):
        raise ValueError("the mask freezes every joint")
    sample = np.random.default_rng(0).permutation(used)[:SAMPLE]
    rig = _fit_rig(layout, poses[sample], present[sample].T)

    blocks = [np.resize(used[i : i + SAMPLE], len(sample)) for i in range(0, len(used), SAMPLE)]
    parts = [extremes(_measure(rig, poses[block], present[block].T)) for block in blocks]
    swing_low, swing_high, bend_low, bend_high = (
        np.stack(part) for part in zip(*parts, strict=True)
    )
    limits = Limits(
        *_range(swing_low.min(0), swing_high.max(0), -np.pi),
        *_range(bend_low.min(0), bend_high.max(0), 0.0),
    )
    angles = jax.tree.map(np.asarray, _measure(rig, poses[sample], present[sample].T))
    spread = [
        np.ptp(np.quantile(bend[known], [0.005, 0.995])) if known.any() else np.pi
        for bend, known in zip(angles.bends, angles.bend_known, strict=True)
    ]
    return Manifold(rig, limits, jnp.array(spread, jnp.float32))


def loose_joints(manifold: Manifold) -> list[int]:
    """The bones whose limits exclude next to nothing: under 5% of all directions."""
    layout, limits = manifold.layout, jax.tree.map(np.asarray, manifold.limits)
    if not layout.limited:
        return []
    # Evenly spread directions about a bone's rest direction: a Fibonacci lattice, or a circle.
    index = np.arange(2000) + 0.5
    theta, phi = np.arccos(1 - index / 1000), index * np.pi * (3 - np.sqrt(5))
    if layout.dims == 2:
        theta, phi = index / 2000 * np.pi, np.floor(index) * np.pi
    across = np.stack([np.cos(phi), np.sin(phi)])
    swings, directions = theta * across, np.vstack([np.cos(theta), np.sin(theta) * across])
    parents = np.asarray(parent_directions(manifold.rig))
    loose = []
    for (bone, _), low, high in zip(layout.pairs, limits.bend_low, limits.bend_high, strict=True):
        box = limits.swing_low[:, bone, None] - 1e-3, limits.swing_high[:, bone, None] + 1e-3
        bends = np.arccos(np.clip(parents[:, bone] @ directions, -1, 1))
        allowed = (
            ((box[0] <= swings) & (swings <= box[1])).all(0) & (low <= bends) & (bends <= high)
        )
        if not layout.is_base[bone] and allowed.mean() > 0.95:
            loose.append(int(bone))
    return loose


_measure: Callable[..., Angles] = eqx.filter_jit(measure)


@eqx.filter_jit
def _bones(layout: Layout, poses: Any) -> tuple[Array, Array]:
    return split_bones(layout, to_vectors(poses, layout.dims))


def _range(low: np.ndarray, high: np.ndarray, floor: float) -> tuple[Array, Array]:
    """An angle that the data never shows is not limited."""
    unseen = low > high
    return jnp.array(np.where(unseen, floor, low)), jnp.array(np.where(unseen, np.pi, high))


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
