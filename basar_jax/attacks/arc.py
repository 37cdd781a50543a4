"""`arc`: slide along the decision boundary inside the manifold, learning from every query.

The search keeps a centre on the boundary. Each query is the centre plus a random probe that leaves
the distance unchanged. The centre then steps along the probe if it fooled the victim, and against
it if not, and comes in along an arc: were the step of the right size, that would keep it on the
boundary. So answers that are mostly "fooled" mean that the steps can grow, and vice versa.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from basar_jax.attacks.base import Attack, Reply, Start
from basar_jax.attacks.probes import Prior, draw_probe, make_prior
from basar_jax.attacks.space import Point, Space, inner, make_space
from basar_jax.problem import Problem, Starts
from basar_jax.threat import Motion

# Every constant is a count or a ratio, so none depends on the data's unit or length.
FIRST_STEP, MIN_STEP, MAX_STEP = 0.085, 0.002, 0.2
STEP_GAIN, STEP_DECAY = 0.08, 0.6  # each answer scales the step; it also falls as queries^-decay
WIDTH = 1.1  # probes reach this times √step: far enough to be heard over the centre's own error
NUDGE, LEAST_NUDGE, MOST_NUDGE, STREAK_GAIN = 1.8, 2e-4, 0.15, 1.3
LEAST_CUTOFF, MOST_CUTOFF, CUTOFF_GAIN = 1.3, 40.0, 0.15  # in half-cycles per clip
LOST_STREAK, LOST_DISTANCE = 12, 1.25
REFRESH = 24  # queries between two exact evaluations of the distance's slope
POLISH, POLISH_NUDGE = 12, 0.004


class Setup(NamedTuple):
    space: Space
    prior: Prior


class State(NamedTuple):
    centre: Point
    probe: Point
    slope: Point
    best: Motion
    anchor: Motion
    nearest: Float[Array, ""]
    step: Float[Array, ""]
    cutoff: Float[Array, ""]
    shared: Float[Array, ""]
    streak: Int[Array, ""]
    since: Int[Array, ""]
    heard: Int[Array, ""]
    left: Int[Array, ""]
    key: PRNGKeyArray
    pending: Bool[Array, ""]


class Arc(Attack[Setup, State]):
    """The strongest label-only attack here. It only asks about valid motions."""

    def prepare(self, problem: Problem, starts: Starts) -> Setup:
        space = make_space(problem)
        return Setup(space, make_prior(space))

    def init(self, setup: Setup, key: PRNGKeyArray, start: Start) -> State:
        origin, zero = jnp.zeros_like(setup.space.body.angles.directions), jnp.int32(0)
        spent = setup.space.problem.spent
        return State(
            centre=origin,
            probe=origin,
            slope=origin,
            best=start.motion,
            anchor=start.motion,
            nearest=start.distance,
            step=FIRST_STEP * (50 / (spent + 50)) ** STEP_DECAY,
            cutoff=jnp.float32(LEAST_CUTOFF),
            shared=jnp.float32(0),
            streak=zero,
            since=zero,
            heard=spent + 30,
            left=start.queries,
            key=key,
            pending=jnp.array(True),
        )

    def stale(self, state: State) -> Bool[Array, ""]:
        return state.pending

    def refresh(self, setup: Setup, state: State, starts: Starts) -> State:
        point, lost = setup.space.encode(state.anchor), state.streak <= -LOST_STREAK
        return state._replace(
            centre=point,
            slope=setup.space.size_and_slope(point)[1],
            probe=jnp.where(lost, 0, state.probe),
            step=jnp.where(lost, state.step / 2, state.step),
            streak=jnp.where(lost, 0, state.streak),
            since=jnp.int32(0),
            pending=jnp.array(False),
        )

    def ask(self, setup: Setup, state: State) -> Motion:
        return setup.space.decode(state.centre + self._width(state) * state.probe)

    def tell(self, setup: Setup, state: State, reply: Reply) -> State:
        better = reply.fooled & (reply.distance < state.nearest)
        best = jnp.where(better, reply.motion, state.best)
        slid = self._slide(setup, state, reply.fooled, reply.distance)
        return slid._replace(
            best=best,
            anchor=jnp.where(slid.streak > -LOST_STREAK, reply.motion, best),
            nearest=jnp.where(better, reply.distance, state.nearest),
            since=state.since + 1,
            heard=state.heard + 1,
            left=state.left - 1,
        )

    def _width(self, state: State) -> Float[Array, ""]:
        left = jnp.clip(state.left / POLISH * 2 - 1, 0, 1)
        return WIDTH * jnp.sqrt(state.step) * left * (state.since + 1 < REFRESH)

    def _slide(
        self, problem: Setup, state: State, fooled: Bool[Array, ""], distance: Float[Array, ""]
    ) -> State:
        space, sign = problem.space, jnp.where(fooled, 1, -1)
        streak = jnp.where(state.streak * sign > 0, state.streak + sign, sign)
        streak = jnp.where(
            ~fooled & (distance > LOST_DISTANCE * state.nearest), -LOST_STREAK, streak
        )
        width = self._width(state)
        step = jnp.minimum(state.step, width)

        # The size follows the answers too, faster in a streak, to keep them half and half.
        nudge = jnp.where(width > 0, NUDGE * state.step**2 + LEAST_NUDGE, POLISH_NUDGE)
        nudge *= STREAK_GAIN ** jnp.clip(jnp.abs(streak) - 2, 0, 20)
        scale = jnp.exp(-sign * jnp.minimum(nudge, MOST_NUDGE)) / (1 + step**2)
        centre = scale * (state.centre + sign * step * state.probe)
        slope = scale * (state.slope + sign * step * space.apply_metric(state.probe))

        # Twins that agree speak for the half that they share. So probes only get faster where
        # that pays: against a victim that reads velocities, or once the slow part has converged.
        faster = state.shared * sign * jnp.sign(state.streak) * (width > 0)
        cutoff = jnp.clip(state.cutoff * jnp.exp(CUTOFF_GAIN * faster), LEAST_CUTOFF, MOST_CUTOFF)
        key = jax.random.fold_in(state.key, state.heard // 2)
        probe, shared = draw_probe(key, space, problem.prior, centre, cutoff, state.heard % 2 == 1)
        squared = jnp.maximum(inner(centre, slope), 1e-30)
        probe -= inner(probe, slope) / squared * centre
        probe *= jnp.sqrt(squared / jnp.maximum(inner(probe, space.apply_metric(probe)), 1e-30))
        growth = jnp.exp(STEP_GAIN * sign - STEP_DECAY / (state.heard + 10))
        return state._replace(
            centre=centre,
            probe=probe,
            slope=slope,
            step=jnp.clip(state.step * growth, MIN_STEP, MAX_STEP),
            cutoff=cutoff,
            shared=shared,
            streak=streak,
            pending=(state.since + 1 >= REFRESH) | (streak <= -LOST_STREAK),
        )
