"""One gradient step towards the nearest motion on a decision boundary.

With c half the squared distance, m the margin and g its gradient, the step d solves

    minimise  α ∇c·d + ½ dᵀHd   subject to  m + g·d = 0,

where H is the distance's curvature. The rate α = 1 would go straight to the optimum of a flat
boundary; a smaller one averages the normals of a rough one. Projected conjugate gradients give d.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from basar_jax.attacks.curvature import linearised
from basar_jax.attacks.space import Point, Space, inner, ratio
from basar_kinematics.vectors import reject

Scalar = Float[Array, ""]


class Solver(NamedTuple):
    """How steps are found under one distance: the iterations, and the first α."""

    iterations: int
    rate: float


SOLVERS = {
    "l2": Solver(iterations=2, rate=0.35),
    "linf": Solver(iterations=6, rate=5.0),
    "perceptual": Solver(iterations=10, rate=0.35),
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
    local = linearised(space, point, control.power)

    def unblocked(force: Point) -> Point:
        return reject(local.inverse(reject(force, control.blocked)), control.blocked)

    def within_reach(move: Point) -> Point:
        return move * jnp.minimum(1, ratio(control.reach, space.length(move)))

    normal = local.pull(gradient)
    outward = unblocked(normal)
    steepness = inner(outward, normal)
    wanted = control.overshoot * jnp.abs(inner(normal, point)) - margin
    across = within_reach(ratio(wanted, steepness) * outward)

    def along_boundary(force: Point) -> Point:
        move = unblocked(force - ratio(inner(force, outward), steepness) * normal)
        return move - ratio(inner(move, normal), steepness) * outward  # only rounding is left here

    force = -control.pace * solver.rate * local.slope - local.curvature(across)
    force -= ratio(inner(force, outward), steepness) * normal
    return point + across + within_reach(local.solve(force, solver.iterations, along_boundary))
