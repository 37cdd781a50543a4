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

from basar_jax.attacks.base import Attack, Motion, Reply, norm
from basar_jax.attacks.probes import Prior, draw_probe, make_prior
from basar_jax.attacks.space import Point, Space, inner, make_space
from basar_jax.goal import Clip, Starts, start_motion
from basar_jax.subset import select

# Every constant is a count or a ratio, so none depends on the data's unit or length.
STARTS, START_PRECISION, MOST_BISECTIONS = 8, 1 / 16, 24
ROUNDS, EXAGGERATION = 4, 1.5  # if every start fails, they are all tried again, further out
FIRST_STEP, MIN_STEP, MAX_STEP = 0.085, 0.002, 0.2
STEP_GAIN, STEP_DECAY = 0.08, 0.6  # each answer scales the step; it also falls as queries^-decay
WIDTH = 1.1  # probes reach this times √step: far enough to be heard over the centre's own error
NUDGE, LEAST_NUDGE, MOST_NUDGE, STREAK_GAIN = 1.8, 2e-4, 0.15, 1.3
LEAST_CUTOFF, MOST_CUTOFF, CUTOFF_GAIN = 1.3, 40.0, 0.15  # in half-cycles per clip
LOST_STREAK, LOST_DISTANCE = 12, 1.25
REFRESH = 24  # queries between two exact evaluations of the distance's slope
POLISH, POLISH_NUDGE = 12, 0.004


class Problem(NamedTuple):
    space: Space
    prior: Prior
    budget: Int[Array, ""]


class State(NamedTuple):
    """Where the search stands.

    Attributes:
        sliding: False while starts are being tried. Then `probe` is the start, of size 1, and the
            boundary lies between the sizes `near` and `far`.
        slope: The gradient of half the squared size at the centre.
        refuge: The nearest motion that has fooled the victim, at the distance `nearest`. A
            search that has lost the boundary returns to it.
        anchor: The motion that the next `work` makes the centre. Where a limit has stopped the
            motion, that stops the centre too.
        step: The step along a probe, as a share of the centre's size.
        cutoff: The frequency past which probes fade.
        shared: Which half `probe` shares with the one before it; see `draw_probe`.
        streak: How many answers in a row have been the same: positive if fooled, else negative.
        since: Queries since the last `work`.
    """

    sliding: Bool[Array, ""]
    centre: Point
    probe: Point
    slope: Point
    refuge: Motion
    anchor: Motion
    nearest: Float[Array, ""]
    size: Float[Array, ""]
    near: Float[Array, ""]
    far: Float[Array, ""]
    step: Float[Array, ""]
    cutoff: Float[Array, ""]
    shared: Float[Array, ""]
    streak: Int[Array, ""]
    tries: Int[Array, ""]
    since: Int[Array, ""]
    heard: Int[Array, ""]
    key: PRNGKeyArray
    pending: Bool[Array, ""]
    done: Bool[Array, ""]


class Arc(Attack):
    """The strongest label-only attack here. It only asks about valid motions.

    Attributes:
        project: Search the manifold, or run the same search on free positions.
    """

    project: bool = True
    start: str = "nearest"

    def prepare(self, clip: Clip, starts: Starts, budget: int) -> Problem:
        space = make_space(clip, self.project)
        return Problem(space, make_prior(space), jnp.int32(budget))

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        origin, zero = jnp.zeros_like(problem.space.body.angles.directions), jnp.int32(0)
        nothing, original = jnp.float32(jnp.inf), problem.space.body.original
        return State(
            sliding=jnp.array(False),
            centre=origin,
            probe=origin,
            slope=origin,
            refuge=original,
            anchor=original,
            nearest=nothing,
            size=nothing,
            near=nothing,
            far=nothing,
            step=jnp.float32(FIRST_STEP),
            cutoff=jnp.float32(LEAST_CUTOFF),
            shared=jnp.float32(0),
            streak=zero,
            tries=zero,
            since=zero,
            heard=zero,
            key=key,
            pending=jnp.array(True),
            done=problem.space.clip.usable == 0,
        )

    def work(self, problem: Problem, state: State, starts: Starts) -> State:
        """Load the next start. Or, once sliding, set the centre and its slope right again."""
        space = problem.space
        rounds, number = jnp.divmod(state.tries, jnp.maximum(space.clip.usable, 1))
        start, has = start_motion(space.clip, starts, number)
        point = space.encode(jnp.where(state.sliding, state.anchor, start), has | state.sliding)
        point *= jnp.where(state.sliding, 1, EXAGGERATION**rounds)
        lost = state.streak <= -LOST_STREAK
        size, slope = space.size_and_slope(point)
        state = state._replace(since=jnp.int32(0), pending=jnp.array(False))
        trying = state._replace(
            probe=point / jnp.maximum(size, 1e-30),
            near=jnp.float32(0),
            far=jnp.minimum(size, 0.97 * state.size),
        )
        sliding = state._replace(
            centre=point,
            slope=slope,
            probe=jnp.where(lost, 0, state.probe),
            step=jnp.where(lost, state.step / 2, state.step),
            streak=jnp.where(lost, 0, state.streak),
        )
        return select(state.sliding, sliding, trying)

    def hold(self, state: State, motion: Motion) -> State:
        yes = jnp.array(True)
        return state._replace(
            sliding=yes, pending=yes, anchor=motion, probe=jnp.zeros_like(state.probe)
        )

    def ask(self, problem: Problem, state: State) -> Motion:
        along = jnp.where(state.sliding, self._width(problem, state), _trial_size(state))
        return problem.space.decode(state.sliding * state.centre + along * state.probe)

    def tell(self, problem: Problem, state: State, reply: Reply) -> State:
        distance = norm(reply.motion - problem.space.body.original)
        better = reply.fooled & (distance < state.nearest)
        refuge = jnp.where(better, reply.motion, state.refuge)
        slid = self._slide(problem, state, reply.fooled, distance)
        after = select(state.sliding, slid, self._try(problem, state, reply.fooled))
        return after._replace(
            refuge=refuge,
            anchor=jnp.where(state.sliding & (slid.streak > -LOST_STREAK), reply.motion, refuge),
            nearest=jnp.where(better, distance, state.nearest),
            since=state.since + 1,
            heard=state.heard + 1,
        )

    def _width(self, problem: Problem, state: State) -> Float[Array, ""]:
        """How far out probes go. The last ones before a refresh, and of all, are at the centre."""
        left = jnp.clip((problem.budget - state.heard) / POLISH * 2 - 1, 0, 1)
        return WIDTH * jnp.sqrt(state.step) * left * (state.since + 1 < REFRESH)

    def _try(self, problem: Problem, state: State, fooled: Bool[Array, ""]) -> State:
        """Bisect towards the original from a start, unless it fails at the best size so far."""
        tried = _trial_size(state)
        near, far = jnp.where(fooled, state.near, tried), jnp.where(fooled, tried, state.far)
        size = jnp.where(fooled, tried, state.size)
        settled = (far - near <= far * START_PRECISION) | (state.since > MOST_BISECTIONS)
        tries, count = state.tries + settled, problem.space.clip.usable
        sliding = settled & (size < jnp.inf) & (tries >= jnp.minimum(STARTS, count))
        return state._replace(
            sliding=sliding,
            probe=jnp.where(sliding, 0, state.probe),
            size=size,
            near=near,
            far=far,
            tries=tries,
            pending=settled,
            done=~sliding & (tries >= ROUNDS * count),
        )

    def _slide(
        self, problem: Problem, state: State, fooled: Bool[Array, ""], distance: Float[Array, ""]
    ) -> State:
        space, sign = problem.space, jnp.where(fooled, 1, -1)
        streak = jnp.where(state.streak * sign > 0, state.streak + sign, sign)
        streak = jnp.where(
            ~fooled & (distance > LOST_DISTANCE * state.nearest), -LOST_STREAK, streak
        )
        width = self._width(problem, state)
        step = jnp.minimum(state.step, width)

        # The size follows the answers too, faster in a streak, to keep them half and half.
        nudge = jnp.where(width > 0, NUDGE * state.step**2 + LEAST_NUDGE, POLISH_NUDGE)
        nudge *= STREAK_GAIN ** jnp.clip(jnp.abs(streak) - 2, 0, 20)
        scale = jnp.exp(-sign * jnp.minimum(nudge, MOST_NUDGE)) / (1 + step**2)
        centre = scale * (state.centre + sign * step * state.probe)
        slope = scale * (state.slope + sign * step * space.lower(state.probe))

        # Twins that agree speak for the half that they share. So probes only get faster where
        # that pays: against a victim that reads velocities, or once the slow part has converged.
        faster = state.shared * sign * jnp.sign(state.streak) * (width > 0)
        cutoff = jnp.clip(state.cutoff * jnp.exp(CUTOFF_GAIN * faster), LEAST_CUTOFF, MOST_CUTOFF)
        key = jax.random.fold_in(state.key, state.heard // 2)
        probe, shared = draw_probe(key, space, problem.prior, centre, cutoff, state.heard % 2 == 1)
        squared = jnp.maximum(inner(centre, slope), 1e-30)
        probe -= inner(probe, slope) / squared * centre
        probe *= jnp.sqrt(squared / jnp.maximum(inner(probe, space.lower(probe)), 1e-30))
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


def _trial_size(state: State) -> Float[Array, ""]:
    return jnp.where(state.since == 0, state.far, (state.near + state.far) / 2)
