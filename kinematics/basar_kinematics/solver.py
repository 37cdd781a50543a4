"""Solvers with a fixed number of steps: for linear systems, and for Eq. 6."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from basar_kinematics.platforms import iterate


def conjugate_gradients(
    apply: Callable[[Array], Array],
    force: Array,
    precondition: Callable[[Array], Array],
    inner: Callable[[Array, Array], Array],
    iterations: int,
    tiny: float = 1e-30,
) -> Array:
    """x with apply(x) ≈ force, within the range of `precondition`.

    Unlike `jax.scipy.sparse.linalg.cg` it has no open loop, and with an `inner` product for each
    frame it solves all frames' systems at once. A product under `tiny` counts as zero.
    """

    def ratio(a: Array, b: Array) -> Array:
        return jnp.where(b > tiny, a / jnp.where(b > tiny, b, 1.0), 0.0)

    def improve(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        answer, residual, direction, before = state
        guess = precondition(residual)
        now = inner(residual, guess)
        direction = guess + ratio(now, before) * direction
        response = apply(direction)
        length = ratio(now, inner(direction, response))
        return answer + length * direction, residual - length * response, direction, now

    zero = jnp.zeros_like(force)
    first: tuple[Array, ...] = zero, force, zero, inner(zero, zero)
    return iterate(iterations, improve, first)[0]


def solve_angles(
    target: Float[Array, "frames *angles"],
    original: Float[Array, "frames *angles"],
    low: Float[ArrayLike, "..."],
    high: Float[ArrayLike, "..."],
    w: float = 1.0,
    smooth: Bool[Array, "inner *angles"] | None = None,
) -> Float[Array, "frames *angles"]:
    """Minimise |θ − target|² + w·|θ̈ − original̈|² with `low` ≤ θ ≤ `high`.

    The Hessian's eigenvalues lie in [1, 1 + 16w], so a fixed 12·√(1 + 16w) steps of Nesterov's
    method shrink the error by about 1e-5.

    Args:
        w: The weight of acceleration. A Python number, since it sets the number of steps.
        smooth: Which of the `frames − 2` second differences count. All, by default.
    """
    if not 0 <= w < math.inf:
        raise ValueError(f"w must be a finite number, 0 or more, not {w}")
    wanted, floor, ceiling = target - original, low - original, high - original
    first = jnp.clip(wanted, floor, ceiling)
    if w == 0 or len(target) < 3:
        return jnp.clip(target, low, high)
    stiffest = 1 + 16 * w
    momentum = (math.sqrt(stiffest) - 1) / (math.sqrt(stiffest) + 1)

    def pad(a: Array, frames: int) -> Array:
        return jnp.pad(a, [(frames, frames)] + [(0, 0)] * (a.ndim - 1))

    # The five diagonals of one gradient step, as a stencil over frames.
    rows = jnp.ones_like(target[2:]) if smooth is None else smooth.astype(target.dtype)
    rows = pad(rows, 2) * (w / stiffest)
    before, here, after = rows[:-2], rows[1:-1], rows[2:]
    centre = 1 - 1 / stiffest - before - 4 * here - after
    stencil = -before, 2 * (before + here), centre, 2 * (here + after), -after

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        last, ahead = state
        padded = pad(ahead, 2)
        moved = sum(
            (k * padded[i : i + len(ahead)] for i, k in enumerate(stencil)), wanted / stiffest
        )
        now = jnp.clip(moved, floor, ceiling)
        return now, now + momentum * (now - last)

    change, _ = iterate(math.ceil(12 * math.sqrt(stiffest)), step, (first, first))
    return jnp.clip(original + change, low, high)
