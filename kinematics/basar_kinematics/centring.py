"""Tell the joint that a clip is centred on from one that is missing. Both are zeros throughout."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from basar_kinematics.rig import Layout
from basar_kinematics.vectors import dot, mix, safe_sqrt, to_vectors, unit

NEAR = 0.6  # a centre's neighbours are nearer to it than this share of the furthest joint
AMID = 0.6  # their mean direction is shorter than this: two of them are over 106° apart


def centres(
    layout: Layout,
    motion: Float[Array, "frames joints channels"],
    seen: Bool[Array, "joints frames"],
) -> Bool[Array, "joints frames"]:
    """The joints that are never `seen` because the clip is centred on them.

    The origin must be a place where that joint can be: near its neighbours, between them (a root
    need not be: think of a wrist and its fingers), not the corner of an image, and not another
    joint's place. Where the data has confidences, the joint must have one.
    """
    skeleton = layout.skeleton
    linked = (skeleton.tails[:, None] == np.arange(len(skeleton))) & ~skeleton.is_root[:, None]
    degree = (linked | linked.T).sum(1, keepdims=True)
    x = to_vectors(motion, layout.dims)
    distance = safe_sqrt(dot(x, x))
    mean_of_neighbours = jnp.asarray((linked | linked.T) / np.maximum(degree, 1), x.dtype)
    around = mix(mean_of_neighbours, jnp.stack([~seen, distance, *unit(x)]))
    gaps, reach, direction = around[0], around[1], around[2:]
    enclosed = (gaps == 0) & (degree > 1)

    def on_average_below(values: Array, bound: Array | float) -> Bool[Array, "joints"]:
        return jnp.sum((values - bound) * enclosed, 1) < 0

    near = on_average_below(reach, NEAR * distance.max(0))
    amid = on_average_below(dot(direction, direction), AMID**2) | skeleton.is_root
    in_corner = jnp.all(x >= 0)
    confident = jnp.any(motion[..., layout.dims :] != 0, (0, 2))
    detected = confident | ~confident.any()
    taken = jnp.any(seen.any(1) & (distance == 0).all(1))
    return enclosed & (~seen.any(1) & near & amid & ~in_corner & detected & ~taken)[:, None]
