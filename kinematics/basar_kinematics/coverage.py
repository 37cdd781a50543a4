"""Which joints the limits do not really cover."""

import jax
import numpy as np
from jaxtyping import Bool, Float

from basar_kinematics.manifold import Limits, Manifold
from basar_kinematics.rig import parent_directions

DIRECTIONS = 4000
MOST = 0.5  # the share of all directions that a covered bone may point in
BENT = np.radians(45)  # from here on, a joint that is bent the wrong way is plain to see
REVERSIBLE = 0.5  # the share of a covered bone's bent directions that may also be reversed
FEW = 0.1  # fewer of all directions than this may too: a neck bends up to 60° to every side


def loose_joints(manifold: Manifold) -> list[int]:
    """The bones whose limits do not tell a human pose from an impossible one.

    That is so if a bone may point in more than half of all directions, or if most of its bends of
    over 45° are also allowed backwards, as for a knee that bends both ways. A bone has the number
    of the joint at its far end, so such a knee is listed as its ankle.
    """
    layout, limits = manifold.layout, jax.tree.map(np.asarray, manifold.limits)
    if not layout.limited:
        return []
    directions = _even_directions(layout.dims)
    parents = np.asarray(parent_directions(manifold.rig))
    share: dict[int, float] = {}
    reversible = set()
    for bend, (bone, other) in enumerate(layout.pairs.tolist()):
        cosines = parents[:, bone] @ directions
        bends = np.arccos(cosines.clip(-1, 1))
        allowed = (limits.bend_low[bend] <= bends) & (bends <= limits.bend_high[bend])
        if layout.is_base[bone]:
            # The base has no boxes. Each of its bends narrows down both of its bones.
            share |= {end: share.get(end, 1) * allowed.mean() for end in (bone, other)}
            continue
        backwards = 2 * np.outer(parents[:, bone], cosines) - directions
        allowed &= _in_box(limits, bone, directions)
        bent = allowed & (bends > BENT)
        both_ways = bent & _in_box(limits, bone, backwards)
        share[bone] = allowed.mean()
        if both_ways.mean() > max(REVERSIBLE * bent.mean(), FEW):
            reversible.add(bone)
    return [bone for bone in sorted(share) if share[bone] > MOST or bone in reversible]


def _even_directions(dims: int) -> Float[np.ndarray, "3 directions"]:
    """Directions spread evenly about the x axis: a Fibonacci lattice, or a circle."""
    index = np.arange(DIRECTIONS) + 0.5
    theta, phi = np.arccos(1 - 2 * index / DIRECTIONS), index * np.pi * (3 - np.sqrt(5))
    if dims == 2:
        theta, phi = index / DIRECTIONS * np.pi, np.floor(index) * np.pi
    return np.stack([np.cos(theta), np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi)])


def _in_box(
    limits: Limits, bone: int, directions: Float[np.ndarray, "3 directions"]
) -> Bool[np.ndarray, "directions"]:
    theta = np.arccos(directions[0].clip(-1, 1))
    swings = directions[1:] / np.sinc(theta / np.pi)
    low, high = limits.swing_low[:, bone, None] - 1e-3, limits.swing_high[:, bone, None] + 1e-3
    return ((low <= swings) & (swings <= high)).all(0)
