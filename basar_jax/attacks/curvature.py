"""Each distance as a quadratic, near given shifts of the joints."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.fft import dct, idct
from jaxtyping import Array, Float

from basar_jax.attacks.space import Point, Space, inner, ratio

Linear = Callable[[Point], Point]

FLOOR = 0.3  # the least curvature of a p-norm's coordinate, as a share of a typical one's weight
FOOTING_SHARE = 0.1  # planted joints are few, so the inverse takes little of their term


class Model(NamedTuple):
    """Half a distance's square, up to a factor: its slope, curvature, and roughly the inverse."""

    slope: Point
    curvature: Linear
    inverse: Linear = lambda force: force


def local_model(space: Space, shifts: Point, power: Float[Array, ""]) -> Model:
    """`power` is the p of the p-norm that stands in for `linf`."""
    models = {"l2": _l2, "linf": _p_norm, "perceptual": _perceptual}
    return models[space.problem.threat.distance](space, shifts, power)


def _l2(space: Space, shifts: Point, power: Array) -> Model:
    return Model(shifts, lambda d: d)


def _p_norm(space: Space, shifts: Point, power: Array) -> Model:
    """Σ|δ|ᵖ / p has the slope wδ and the curvature (p − 1)w, with w = |δ|ᵖ⁻²."""
    weights = ratio(jnp.abs(shifts), jnp.abs(shifts).max()) ** (power - 2)
    slope = weights * shifts
    typical = (inner(slope, shifts) + 1e-30) / (inner(shifts, shifts) + 1e-30)
    diagonal = (power - 1) * weights + FLOOR * typical
    model = Model(slope, lambda d: diagonal * d)
    return model if space.project else model._replace(inverse=lambda force: force / diagonal)


def _perceptual(space: Space, shifts: Point, power: Array) -> Model:
    """Differences over time are nearly diagonal in the cosine basis, which gives the inverse."""
    problem, frames = space.problem, shifts.shape[-1]
    threat, planted = problem.threat, problem.planted
    curvature = jax.grad(lambda d: threat.perceptual_square(problem.body, planted, d) / 2)
    speed = 4 * np.sin(np.pi / 2 * np.arange(frames, dtype="f4") / frames) ** 2
    a, b = threat.perceptual_weights
    spectrum = 1 + a * speed**2 + FOOTING_SHARE * b * ratio(planted.sum(), planted.size) * speed

    def inverse(force: Point) -> Point:
        return idct(dct(force, norm="ortho") / spectrum, norm="ortho")

    return Model(curvature(shifts), curvature, inverse)
