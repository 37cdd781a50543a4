"""Which entries of a motion may move: a user's mask in any accepted shape, or the default."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from basar_kinematics.skeleton import Skeleton

Mask = Bool[Any, "clips frames joints channels"]


def mask_for(
    skeleton: Skeleton,
    motions: Float[Any, "clips frames joints channels"],
    mask: Bool[ArrayLike, "..."] | None = None,
) -> Mask:
    """A mask of the motions' own shape. NumPy arrays give a NumPy array, and it is traceable."""
    return default_mask(skeleton, motions) if mask is None else expand_mask(mask, motions.shape)


def default_mask(skeleton: Skeleton, motions: Float[Any, "clips frames joints channels"]) -> Mask:
    """Freeze each person in the frames where they are all zeros."""
    xp = jnp if isinstance(motions, jax.Array) else np
    filled = motions.any(-1)
    there = [filled[..., skeleton.person == p].any(-1) for p in range(len(skeleton.roots))]
    return xp.broadcast_to(xp.stack(there, -1)[..., skeleton.person, None], motions.shape)


def expand_mask(mask: Any, shape: tuple[int, ...]) -> Mask:
    """A mask may lack trailing axes, as `(clips, frames)` does, or leading ones, as in NumPy."""
    xp = jnp if isinstance(mask, jax.Array) else np
    mask = xp.asarray(mask)
    ones = (1,) * (len(shape) - mask.ndim)
    readings = {(*ones, *mask.shape), *([(*mask.shape, *ones)] if mask.ndim > 1 else [])}
    fitting = [
        reading
        for reading in readings
        if len(reading) == len(shape)
        and all(size in (1, full) for size, full in zip(reading, shape, strict=True))
    ]
    if not fitting:
        raise ValueError(f"mask has shape {mask.shape}, but positions has {shape}")
    if len(fitting) > 1:
        raise ValueError(
            f"mask has shape {mask.shape}, which fits both the first and the last axes of "
            f"{shape}: give it all four axes"
        )
    if xp is np and mask.dtype != bool and not np.isin(mask, (0, 1)).all():
        raise ValueError("mask must be true or false, or 1 or 0")
    return xp.broadcast_to(mask.reshape(fitting[0]).astype(bool), shape)
