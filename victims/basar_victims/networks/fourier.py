"""A long convolution over frames as a Fourier transform, in tiles and in real arithmetic.

With 9 taps, that is 2.2 products of channel matrices for each frame, not 9. Each complex product
is three real ones (ac, bd and (a + b)(c + d)), whose sums are part of the transforms.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

TILE = 24  # frames that go into one transform; `taps - 1` fewer come out
LEAST_TAPS, LEAST_CHANNELS = 9, 64  # below these, the transforms cost more than they save

_FREQUENCIES = np.arange(TILE // 2 + 1)[:, None]
_COMPLEX = slice(1, -1)  # the first and the last frequency are real


def _waves(frames: int) -> np.ndarray:
    return np.exp(2j * np.pi * _FREQUENCIES * np.arange(frames) / TILE)


def _factors(z: np.ndarray) -> Float[np.ndarray, "products frames"]:
    return np.concatenate([z.real, z.imag[_COMPLEX], (z.real + z.imag)[_COMPLEX]]).astype("f4")


def transform_kernel(
    kernel: Float[Any, "taps channels width"],
) -> Float[Any, "products channels width"]:
    taps, channels, width = kernel.shape
    return (_factors(_waves(taps)) @ kernel.reshape(taps, -1)).reshape(-1, channels, width)


def convolve(
    x: Float[Array, "rows frames joints channels"],
    transformed: Float[Array, "products channels width"],
    taps: int,
) -> Float[Array, "rows frames joints width"]:
    """The same as a centred, zero-padded convolution with the kernel that was `transformed`."""
    (rows, frames, _, channels), step = x.shape, TILE - taps + 1
    forth = _factors(_waves(TILE).conj())
    z = _waves(step) * np.where(_FREQUENCIES % (TILE // 2), 2, 1) / TILE
    back = np.concatenate([z.real + z.imag, (z.imag - z.real)[_COMPLEX], -z.imag[_COMPLEX]])

    padding = taps // 2, taps // 2 + -frames % step
    padded = jnp.pad(x.swapaxes(0, 1), (padding, (0, 0), (0, 0), (0, 0)))
    tiles = jnp.stack([padded[at : at + TILE] for at in range(0, frames, step)], 1)
    products = (forth @ tiles.reshape(TILE, -1)).reshape(len(forth), -1, channels) @ transformed
    y = (back.T.astype("f4") @ products.reshape(len(forth), -1)).reshape(
        step, *tiles.shape[1:4], -1
    )
    return y.transpose(2, 1, 0, 3, 4).reshape(rows, -1, *y.shape[3:])[:, :frames]
