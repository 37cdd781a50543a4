"""Which joints stand still on the floor."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from basar_kinematics.manifold import Body
from basar_kinematics.skeleton import Skeleton
from basar_kinematics.vectors import dot, to_vectors

NEAR_FLOOR = 0.06  # of the body's height
STILL = 0.12  # body heights a second
AT_ORIGIN = 1e-5  # of the body's height


def planted_joints(
    body: Body, up: Float[Array, "3"], fps: Float[Array, ""] | float
) -> Bool[Array, "joints frames-1"]:
    """The joints that the original holds near its lowest point, and nearly still, frame to frame.

    There are none in data that has no floor: in 2-D, of a hand, centred on every frame, or where
    `up` is zero.
    """
    there = body.present
    if body.layout.dims == 2 or _is_hand(body.layout.skeleton):
        return jnp.zeros_like(there[:, 1:])
    x = to_vectors(body.original, 3)
    level = dot(x, up)
    lowest = jnp.min(level, 0, where=there, initial=jnp.inf)
    height = jnp.max(jnp.max(level, 0, where=there, initial=-jnp.inf) - lowest, initial=0)
    low = there & (level < lowest.min() + NEAR_FLOOR * height)
    step = jnp.diff(x)
    still = there[:, :-1] & (dot(step, step) < (STILL * height / fps) ** 2)

    centroid = jnp.sum(x * there, 1, keepdims=True) / jnp.maximum(there.sum(0), 1)
    held = jnp.concatenate([x * there, centroid], 1)
    centred = (jnp.abs(held).max((0, 2)) < AT_ORIGIN * height) & jnp.append(there.any(1), True)
    return low[:, 1:] & still & ~centred.any()


def _is_hand(skeleton: Skeleton) -> bool:
    """Five chains from one joint, and no other branch. A body branches at hips and at shoulders."""
    children = np.bincount(skeleton.tails[~skeleton.is_root], minlength=len(skeleton))
    return bool(children.max() >= 5 and (children > 1).sum() == len(skeleton.roots))
