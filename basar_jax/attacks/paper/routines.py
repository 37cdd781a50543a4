"""The paper's three sub-routines, for one clip. Use them under `jit` and `vmap`."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from basar_kinematics import Manifold, Skeleton, bind, project

Motion = Float[Array, "frames joints channels"]
Mask = Bool[Array, "frames joints channels"]


def joint_weights(skeleton: Skeleton, trunk: float = 0.5) -> Float[Array, "joints"]:
    """The diagonal of W: `trunk` on the trunk's joints, where changes show most, else 1."""
    return jnp.where(skeleton.trunk, trunk, 1.0).astype(jnp.float32)


def random_exploration(
    key: PRNGKeyArray,
    adversarial: Motion,
    original: Motion,
    lam: Float[ArrayLike, ""],
    weights: Float[ArrayLike, "joints"] | None = None,
    mask: Mask | None = None,
) -> Motion:
    """Eq. 3: a random step across the direction to the original, for each axis apart.

    Args:
        lam: λ, the step's length as a share of the distance to the original along that axis.
        weights: The diagonal of W, as from `joint_weights`. All 1 by default.
        mask: The entries that may change. All, by default.
    """
    mask = jnp.ones(original.shape, bool) if mask is None else mask
    towards = (original - adversarial) * mask
    noise = jax.random.normal(key, original.shape, original.dtype) * mask

    def per_axis(a: Array, b: Array) -> Float[Array, "channels"]:
        return (a * b).reshape(len(a), -1).sum(0).reshape(a.shape[1:]).sum(0)

    distance_squared = per_axis(towards, towards)
    scale = lam * jnp.sqrt(distance_squared / jnp.maximum(per_axis(noise, noise), 1e-30))
    along = per_axis(noise, towards) / jnp.maximum(distance_squared, 1e-30)
    step = scale * (noise - along * towards)
    if weights is not None:
        step = step * jnp.asarray(weights)[:, None]
    return jnp.where(mask, adversarial + step, adversarial)


def aimed_probing(adversarial: Motion, original: Motion, beta: Float[ArrayLike, ""]) -> Motion:
    """Eq. 4: go the share `beta` of the way to the original. Equal entries keep their bits."""
    return jnp.where(
        adversarial == original, original, adversarial + beta * (original - adversarial)
    )


def manifold_projection(
    motion: Motion, original: Motion, manifold: Manifold, w: float = 1.0, mask: Mask | None = None
) -> Motion:
    """Eq. 5 and 6: the motion near `motion` with the original's bone lengths, within limits.

    Args:
        w: How much the original's angular acceleration weighs against closeness.
        mask: The entries that may change. All coordinates, by default.
    """
    return project(bind(manifold, original, mask), motion, w)
