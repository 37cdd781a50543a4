"""Vector and quaternion algebra, finite in value and gradient at zero.

Components come first here, `(3, joints, frames)`, so that the compiler vectorises over frames.
Inner loops go further and keep each component in an array of its own (`Parts`), which XLA's CPU
backend runs three times as fast as stacked arrays. Quaternions are in the order w, x, y, z.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Parts = tuple[Any, ...]
"""A vector or quaternion as one array, or number, per component."""
Vector = Array | Parts

TINY = 1e-24  # a squared length below this is zero


def to_vectors(
    motion: Float[Array, "frames joints channels"], dims: int
) -> Float[Array, "3 joints frames"]:
    """A motion's first `dims` channels, components first; 2-D data gets z = 0."""
    return jnp.pad(motion[..., :dims].T, ((0, 3 - dims), (0, 0), (0, 0)))


def mix(
    matrix: Float[Array, "rows joints"], vectors: Float[Array, "parts joints frames"]
) -> Float[Array, "parts rows frames"]:
    """Combine joints linearly, at full precision on any device."""
    stacked = jnp.broadcast_to(matrix, (len(vectors), *matrix.shape))  # saves two transposes
    return jnp.matmul(stacked, vectors, precision="highest")


def safe_sqrt(squared: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    zero = squared < TINY
    return jnp.where(zero, 0.0, jnp.sqrt(jnp.where(zero, 1.0, squared)))


def inverse_sqrt(squared: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """1/√x, and 0 at 0."""
    return (squared >= TINY) * jax.lax.rsqrt(jnp.where(squared < TINY, 1.0, squared))


def dot(a: Vector, b: Vector) -> Float[Array, "..."]:
    # Written out, because a reduction stops the compiler from fusing its neighbours.
    return sum((a[i] * b[i] for i in range(1, len(a))), a[0] * b[0])


def cross(a: Vector, b: Vector) -> Parts:
    return tuple(a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3))


def unit(v: Float[Array, "parts *shape"]) -> Float[Array, "parts *shape"]:
    """`v` at length 1; a zero vector stays zero."""
    return v * inverse_sqrt(dot(v, v))


def reject(v: Float[Array, "3 ..."], direction: Float[Array, "3 ..."]) -> Float[Array, "3 ..."]:
    """The part of `v` across a unit direction."""
    return v - dot(v, direction) * direction


def choose(which: Array, a: Vector, b: Vector) -> Parts:
    return tuple(jnp.where(which, x, y) for x, y in zip(a, b, strict=True))


def _polynomial(f: Callable, degree: int, top: float) -> Callable[[Array], Array]:
    """`f` on [0, top] to float32 accuracy. Unlike sin and arctan, it vectorises on a CPU."""
    fit = np.polynomial.Chebyshev.interpolate(f, degree, domain=[0, top])
    coefficients: list[Any] = fit.convert(kind=np.polynomial.Polynomial).coef.tolist()

    def horner(x: Array) -> Array:
        value = coefficients[-1] * x
        for c in coefficients[-2:0:-1]:
            value = (value + c) * x
        return value + coefficients[0]

    return horner


# As functions of the squared angle, these two are smooth at zero.
WIDEST = 2 * np.pi**2  # the corner of a box of swings, squared
_cosine = _polynomial(lambda s: np.cos(np.sqrt(s)), 8, WIDEST)
_sinc = _polynomial(lambda s: np.sinc(np.sqrt(s) / np.pi), 7, WIDEST)
_sinc_of_cosine = _polynomial(lambda c: np.sinc(np.arccos(c) / np.pi), 7, 1.0)


def along_sphere(v: Vector) -> Parts:
    """Walk `v` on a unit sphere, up to π√2: the end's part along the start, then across it."""
    squared = jnp.minimum(dot(v, v), WIDEST)
    scale = _sinc(squared)
    return _cosine(squared), *(scale * part for part in v)


def exp_map(v: Vector) -> Parts:
    """The quaternion parts (w, …) of a rotation vector."""
    return along_sphere(tuple(part / 2 for part in v))


def log_map(q: Vector) -> Parts:
    """The inverse of `exp_map`, taking the shorter way round."""
    # XLA never repeats a division, so the polynomial is not evaluated again by each later use.
    scale = jnp.where(q[0] < 0, -2.0, 2.0) / _sinc_of_cosine(jnp.abs(q[0]))
    return tuple(scale * part for part in q[1:])


def halfway(along: Array, *across: Array) -> Parts:
    """Halve a unit vector's angle from an axis, given its parts along and across that axis.

    The exact antipode is reached by way of the first part. A zero vector counts as the axis.
    """
    squared = dot(across, across)
    antipode = (squared < 1e-12) & (along < 0)
    w = jnp.where(along < 0, squared / (1 + jnp.abs(along)), 1 + along)  # 1 + along, accurately
    parts = w, jnp.where(antipode, 1e-6, across[0]), *across[1:]
    scale = jax.lax.rsqrt(dot(parts, parts))
    return tuple(scale * part for part in parts)


def angle(a: Float[Array, "3 ..."], b: Float[Array, "3 ..."]) -> Float[Array, "..."]:
    """The angle between unit vectors, accurate at 0 and π too."""
    apart, together = safe_sqrt(dot(a - b, a - b)), safe_sqrt(dot(a + b, a + b))
    return apart / _sinc_of_cosine(together / 2)


@jax.custom_jvp
def turn(direction: Float[Array, "3 ..."], v: Float[Array, "3 ..."]) -> Float[Array, "3 ..."]:
    """Turn a unit direction by the tangent vector `v`, in radians."""
    along, across = _cosine_and_sinc(dot(v, v))
    return along * direction + across * v


@turn.defjvp
def _turn_slope(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """Written out: going backwards through `dot` and the polynomials triples a step's time."""
    (direction, v), (d_direction, d_v) = primals, tangents
    squared = dot(v, v)
    (along, across), slopes = jax.jvp(_cosine_and_sinc, (squared,), (jnp.full_like(squared, 2),))
    further = slopes[0] * direction + slopes[1] * v
    change = along * d_direction + across * d_v + jnp.sum(v * d_v, 0) * further
    return along * direction + across * v, change


def _cosine_and_sinc(squared: Array) -> tuple[Array, Array]:
    """Of a turn's angle, from its square. They are scaled so that no length is lost to rounding."""
    within = jnp.minimum(squared, WIDEST)
    along, across = _cosine(within), _sinc(within)
    length = jnp.sqrt(along**2 + across**2 * squared)
    return along / length, across / length


def multiply(p: Vector, q: Vector) -> Parts:
    return (
        p[0] * q[0] - p[1] * q[1] - p[2] * q[2] - p[3] * q[3],
        p[0] * q[1] + p[1] * q[0] + p[2] * q[3] - p[3] * q[2],
        p[0] * q[2] - p[1] * q[3] + p[2] * q[0] + p[3] * q[1],
        p[0] * q[3] + p[1] * q[2] - p[2] * q[1] + p[3] * q[0],
    )


def swung(q: Vector, swing: Vector) -> Parts:
    """The frame `q` after its x axis has swung to twice the half-way direction `swing`."""
    (w, x, y, z), (c, u, v) = q, swing
    return (
        w * c + y * v - z * u,
        x * c + y * u + z * v,
        y * c - w * v - x * u,
        z * c + w * u - x * v,
    )


def conjugate(q: Vector) -> Parts:
    return q[0], -q[1], -q[2], -q[3]


def rotate(q: Vector, v: Vector) -> Parts:
    twice = tuple(2 * part for part in cross(q[1:], v))
    return tuple(a + q[0] * b + c for a, b, c in zip(v, twice, cross(q[1:], twice), strict=True))


def x_axis(q: Vector) -> Parts:
    """Where a rotation takes the x axis."""
    w, x, y, z = q
    return 1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)


def frame_from_axes(x: Array, y: Array | None = None) -> Float[Array, "4 ..."]:
    """The rotation that takes the x axis along `x`, and the y axis as near to `y` as it can."""
    c, u, v = halfway(*unit(x))
    frame: Parts = c, jnp.zeros_like(c), -v, u
    if y is not None:
        seen = unit(jnp.stack(rotate(conjugate(frame), y)[1:]))
        frame = multiply(frame, (*halfway(*seen), 0.0, 0.0))
    return jnp.stack(frame)
