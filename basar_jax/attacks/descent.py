"""One gradient step towards the nearest motion on a decision boundary.

With c half the squared distance, m the margin and g its gradient, the step d solves

    minimise  α ∇c·d + ½ dᵀ(JᵀWJ + μS) d   subject to  m + g·d = 0.

J takes a step in the search space to the joints' shifts, W is the distance's curvature in those,
and S the stiffness of the bends. The rate α = 1 would go straight to the optimum of a flat
boundary; a smaller one averages the normals of a rough one. Projected conjugate gradients give d.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from basar_jax.attacks.curvature import local_model
from basar_jax.attacks.space import Point, Space, inner, ratio
from basar_kinematics.vectors import mix, reject

Scalar = Float[Array, ""]


class Solver(NamedTuple):
    """How steps are found under one distance: the iterations, the first α, and μ."""

    iterations: int
    rate: float
    damping: float


SOLVERS = {
    "l2": Solver(iterations=2, rate=0.35, damping=1.0),
    "linf": Solver(iterations=6, rate=5.0, damping=0.2),
    "perceptual": Solver(iterations=10, rate=0.35, damping=1.0),
}


class Control(NamedTuple):
    """What the caller chooses for one step.

    Attributes:
        pace: The share of the solver's rate to use.
        power: The p of the p-norm that stands in for `linf`.
        overshoot: How far to aim past the boundary, as a share of the distance.
        reach: The longest move across the boundary, and along it.
        blocked: For each bone and frame, the unit direction in which a limit stops it, or zero.
    """

    pace: Scalar
    power: Scalar
    overshoot: Scalar
    reach: Scalar
    blocked: Point


def step(space: Space, point: Point, margin: Scalar, gradient: Point, control: Control) -> Point:
    """The next point. `gradient` is the margin's, with respect to the joints' shifts."""
    solver = SOLVERS[space.problem.threat.distance]
    shifts, push = jax.linearize(space.shifts, point)
    transpose = jax.linear_transpose(push, point)
    model = local_model(space, shifts, control.power)

    def pull(force: Point) -> Point:
        return space.tangent(transpose(force)[0])

    def precondition(force: Point) -> Point:
        move = model.inverse(space.apply_inverse(reject(force, control.blocked)))
        return reject(space.tangent(move), control.blocked)

    def within_reach(move: Point) -> Point:
        return move * jnp.minimum(1, ratio(control.reach, space.length(move)))

    normal = pull(gradient)
    outward = precondition(normal)
    steepness = inner(outward, normal)
    wanted = control.overshoot * jnp.abs(inner(normal, point)) - margin
    across = within_reach(ratio(wanted, steepness) * outward)

    def iterate(_: Array, carry: tuple[Point, Point, Point, Scalar]) -> tuple:
        along, residual, direction, before = carry
        residual -= ratio(inner(residual, outward), steepness) * normal
        descent = precondition(residual)
        now = inner(residual, descent)
        direction = ratio(now, before) * direction - descent
        response = pull(model.curvature(push(direction)))
        if space.project:
            response += solver.damping * space.tangent(mix(space.stiffness, direction))
        length = ratio(now, inner(direction, response))
        return along + length * direction, residual + length * response, direction, now

    residual = pull(control.pace * solver.rate * model.slope + model.curvature(push(across)))
    first = jnp.zeros_like(point), residual, jnp.zeros_like(point), jnp.zeros_like(steepness)
    along = jax.lax.fori_loop(0, solver.iterations, iterate, first)[0]
    return point + across + within_reach(along)
