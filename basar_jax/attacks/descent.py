"""One gradient step towards the nearest motion on a decision boundary.

With c half the squared distance, m the margin and g its gradient, the step d solves

    minimise  α ∇c·d + ½ dᵀ(JᵀWJ) d   subject to  m + g·d = 0.

J takes a step in the search space to the joints' shifts, and W is the distance's curvature in
those. The rate α = 1 would go all the way to the optimum of a flat boundary; a smaller one averages
the normals of a rough one. A few projected conjugate-gradient iterations give d.
"""

import os
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.fft import dct, idct
from jaxtyping import Array, Float

from basar_jax.attacks.space import Point, Space, inner
from basar_kinematics.vectors import mix, reject

Linear = Callable[[Point], Point]

E = lambda k, d: float(os.environ.get(k, d))
ITERATIONS = {"l2": int(E("IT", 2)), "linf": int(E("IT", 6)), "perceptual": int(E("IT", 10))}


class Model(NamedTuple):
    """A distance near some shifts: the slope of half its square, and its curvature."""

    slope: Point
    curvature: Linear
    inverse: Linear = lambda shifts: shifts


def local_model(space: Space, shifts: Point, power: Float[Array, ""], hp) -> Model:
    problem, threat = space.problem, space.problem.threat
    if threat.distance == "l2":
        return Model(shifts, lambda d: d)
    if threat.distance == "linf":
        top = jnp.maximum(jnp.abs(shifts).max(), 1e-30)
        weights = (jnp.abs(shifts) / top) ** (power - 2)
        floor = hp["floor"] * (jnp.sum(weights * shifts**2) + 1e-30) / (jnp.sum(shifts**2) + 1e-30)
        diagonal = (power - 1) ** hp["newton"] * weights + floor
        if not space.project:
            return Model(weights * shifts, lambda d: diagonal * d, lambda d: d / diagonal)
        return Model(weights * shifts, lambda d: diagonal * d)
    curvature = jax.grad(lambda d: threat.perceptual_square(problem.body, problem.planted, d) / 2)
    (a, b), frames = threat.perceptual_weights, shifts.shape[-1]
    speed = 4 * np.sin(np.pi / 2 * np.arange(frames, dtype="f4") / frames) ** 2
    spectrum = 1 + a * speed**2 + hp["feet"] * b * problem.planted.mean() * speed
    return Model(curvature(shifts), curvature, lambda d: idct(dct(d, norm="ortho") / spectrum, norm="ortho"))


def step(space, inverse, point, gradient, change, rate, power, reach, hp, blocked):
    shifts, forward = jax.linearize(space.shifts, point)
    backward = jax.linear_transpose(forward, point)
    model = local_model(space, shifts, power, hp)

    def pull(shifts: Point) -> Point:
        return space.tangent(backward(shifts)[0])

    def hessian(d: Point) -> Point:
        return pull(model.curvature(forward(d))) + hp["damp"] * space.tangent(mix(space.stiffness, d))

    def precondition(force: Point) -> Point:
        force = reject(force, blocked)
        return reject(space.tangent(model.inverse(mix(inverse, force) if space.project else force)), blocked)

    normal = pull(gradient)
    outward = precondition(normal)
    steepness = inner(outward, normal)
    wanted = hp["over"] * jnp.abs(inner(normal, point)) + change
    across = ratio(wanted, steepness) * outward
    across *= jnp.minimum(1, ratio(reach, jnp.sqrt(inner(across, space.apply_metric(across)))))

    def iterate(_, carry):
        d, residual, direction, before = carry
        residual -= ratio(inner(residual, outward), steepness) * normal
        descent = precondition(residual)
        now = inner(residual, descent)
        direction = ratio(now, before) * direction - descent
        pushed = hessian(direction)
        length = ratio(now, inner(direction, pushed))
        return d + length * direction, residual + length * pushed, direction, now

    residual = pull(rate * model.slope + model.curvature(forward(across)))
    zero = jnp.zeros_like(point)
    along = jax.lax.fori_loop(0, ITERATIONS[space.problem.threat.distance], iterate, (zero, residual, zero, jnp.float32(0)))[0]
    along *= jnp.minimum(1, ratio(reach, jnp.sqrt(inner(along, space.apply_metric(along)))))
    return point + across + along


def ratio(a: Float[Array, ""], b: Float[Array, ""]) -> Float[Array, ""]:
    return jnp.where(b > 1e-30, a / b, 0.0)
