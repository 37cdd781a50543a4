"""A minimum-distance gradient attack, to show how much a label-only one leaves on the table."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from basar_jax.attacks.base import Attack, Motion, Reply, norm
from basar_jax.attacks.space import Point, Space, inner, make_space
from basar_jax.goal import Clip, Starts, start_motion
from basar_kinematics.vectors import mix

TRUST = 0.15  # the longest step, as a share of the distance from the original
FIRST_TRUST = 0.002  # and at least this share of the clip's own extent
RATE = 0.5
OVERSHOOT = 0.002


class Problem(NamedTuple):
    """`inverse` is the metric's, and `leg` the queries for each restart."""

    space: Space
    inverse: Float[Array, "joints joints"]
    extent: Float[Array, ""]
    leg: Int[Array, ""]


class State(NamedTuple):
    point: Point
    heard: Int[Array, ""]
    held: Motion
    holding: Bool[Array, ""]
    pending: Bool[Array, ""]
    done: Bool[Array, ""]


class WhiteBox(Attack):
    """Descends the distance along the decision boundary. Each query is a score and its gradient.

    Attributes:
        project: Stay on the manifold, or move positions freely.
        restarts: The budget is cut into this many descents: the first from the original, the
            others from starts.
    """

    project: bool = True
    start: str = "nearest"
    restarts: int = 4
    white_box: ClassVar[bool] = True

    def prepare(self, clip: Clip, starts: Starts, budget: int) -> Problem:
        space, body = make_space(clip, self.project), clip.body
        extent = norm(body.angles.lengths) * jnp.sqrt(len(body.layout.skeleton))
        legs = jnp.minimum(self.restarts, clip.usable + 1)
        return Problem(space, jnp.linalg.inv(space.metric), extent, jnp.maximum(budget // legs, 1))

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        origin, no = jnp.zeros_like(problem.space.body.angles.directions), jnp.array(False)
        return State(origin, jnp.int32(0), problem.space.body.original, no, no, no)

    def work(self, problem: Problem, state: State, starts: Starts) -> State:
        start, has = start_motion(problem.space.clip, starts, state.heard // problem.leg - 1)
        point = problem.space.encode(
            jnp.where(state.holding, state.held, start), has | state.holding
        )
        return state._replace(point=point, pending=jnp.array(False))

    def hold(self, state: State, motion: Motion) -> State:
        return state._replace(held=motion, holding=jnp.array(True), pending=jnp.array(True))

    def ask(self, problem: Problem, state: State) -> Motion:
        return problem.space.decode(state.point)

    def tell(self, problem: Problem, state: State, reply: Reply) -> State:
        space = problem.space
        assert reply.margin is not None
        assert reply.gradient is not None
        (normal,) = jax.vjp(space.decode, state.point)[1](jnp.nan_to_num(reply.gradient))
        normal = space.tangent(normal)
        point = space.encode(reply.motion)  # so that it never runs past a limit
        size, slope = space.size_and_slope(point)

        def natural(gradient: Point) -> Point:
            return space.tangent(mix(problem.inverse, gradient))

        def capped(step: Point) -> Point:
            trust = jnp.maximum(TRUST * size, FIRST_TRUST * problem.extent)
            return step * jnp.minimum(1, _ratio(trust, jnp.sqrt(inner(step, space.lower(step)))))

        # One step goes to the linearised boundary. The other slides along it, ever more gently.
        outward = natural(normal)
        steepness = inner(outward, normal)
        wanted = OVERSHOOT * jnp.abs(inner(normal, point))
        across = _ratio(wanted - reply.margin, steepness) * outward
        residual = slope - _ratio(inner(slope, outward), steepness) * normal
        along = natural(residual)
        rate = RATE * jnp.cos(jnp.pi / 2 * (state.heard % problem.leg) / problem.leg) ** 4
        along *= rate * _ratio(inner(along, residual), inner(along, space.lower(along)))

        heard = state.heard + 1
        restart = (heard % problem.leg == 0) & (heard // problem.leg <= space.clip.usable)
        return state._replace(
            point=point + capped(across) - capped(along), heard=heard, pending=restart
        )


def _ratio(a: Float[Array, ""], b: Float[Array, ""]) -> Float[Array, ""]:
    return jnp.where(b > 1e-30, a / b, 0.0)
