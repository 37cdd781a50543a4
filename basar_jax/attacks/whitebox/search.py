"""A minimum-distance gradient attack: the reference for all the others.

A descent repeats the step of `descent.py`, at a rate that falls as cos³ to zero. Where it begins
matters most, so it first sizes up the nearest classes' boundaries. Then short descents race
for half of the budget, and the best is given the rest.
"""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from basar_jax.attacks.base import Attack, Reply, Start, finite, norm, setting
from basar_jax.attacks.space import Point, Space, inner, make_space, ratio
from basar_jax.attacks.start_stage import StartRule
from basar_jax.attacks.whitebox import descent
from basar_jax.attacks.whitebox.survey import RIVALS, Survey
from basar_jax.batching import select
from basar_jax.problem import SEED, Problem, Starts
from basar_jax.threat import DISTANCES, Motion
from basar_jax.victim.answers import BEST_RIVAL, Access
from basar_kinematics.vectors import dot, to_vectors, unit

RACE_SHARE = 0.5  # of the budget
LAP = 48  # a racer's queries, usually
SHORTEST = 10  # and at least
MOST_RACERS = 32
START_SIZE = 1.5  # a start is scaled to this many times the best change so far
TRUST = 0.35  # the longest step, as a share of the distance from the original
FIRST_TRUST = 0.002  # and at least this share of the clip's own extent
MOMENTUM = 0.2  # the last gradient's weight in the next
NOISY_MOMENTUM = 0.8  # the same, under noisy scores
# The overshoot grows while the victim is not fooled, so that every descent crosses the boundary.
FIRST_OVERSHOOT = 0.02  # as a share of the distance
LEAST_OVERSHOOT = 5e-4
MOST_OVERSHOOT = 0.2
GROW = 1.25  # after a miss
SHRINK = 0.7  # after a success
NEAR_MISS = 0.03  # a motion this near the boundary, as a share of its distance, counts in the race
CLEARANCE = 1.2  # under noisy scores, the margin to aim at, in standard deviations
LEAST_BELIEF = 0.2  # and the least share of one noisy margin that a step acts on
SURE = 0.8  # the clearance follows the answers until this share fools,
RATE_GAIN = 0.1  # at this rate
STAYS_BLOCKED = 0.7  # the chance that a bone which has met a limit is held for another step
POWERS = (8, 32, 256)  # for `linf`: p at a race's start, at its end, and at the end of all


class State(NamedTuple):
    """Where the search stands.

    Attributes:
        rate: How often the last few queries fooled the victim. `gradient` is a running mean too.
        clearance: The margin to aim at, in standard deviations of the original's.
        noisy: Whether the scores' noise matters at this distance.
        best: The point that has done best in the race, at the distance `nearest`.
        descents: How many have begun, of `racers` and the last. This one is at step `age` of
            `length`.
        left: The queries left.
    """

    point: Point
    rate: Float[Array, ""]
    clearance: Float[Array, ""]
    noisy: Bool[Array, ""]
    gradient: Point
    blocked: Point
    overshoot: Float[Array, ""]
    aim: Int[Array, ""]
    best: Point
    nearest: Float[Array, ""]
    survey: Survey
    descents: Int[Array, ""]
    racers: Int[Array, ""]
    age: Int[Array, ""]
    length: Int[Array, ""]
    left: Int[Array, ""]
    key: PRNGKeyArray


class WhiteBox(Attack[Space, State]):
    """Descends the distance along the decision boundary. Each query is a score and its gradient."""

    restarts: int | None = setting(
        None, "The descents that race. By default, one for each 100 queries, up to 32.", low=1
    )
    needs: ClassVar[Access] = Access.GRADIENTS
    distances: ClassVar[tuple[str, ...]] = tuple(DISTANCES)
    can_wait: ClassVar[bool] = True
    crops: ClassVar[bool] = True
    start_rule: ClassVar[StartRule] = StartRule(candidates=0, precision=1)

    def prepare(self, problem: Problem, starts: Starts) -> Space:
        return make_space(problem)

    def init(self, setup: Space, key: PRNGKeyArray, start: Start) -> State:
        origin = jnp.zeros_like(setup.body.angles.directions)
        wanted = self.restarts or _racers(start.queries)
        racers = jnp.minimum(wanted, (RACE_SHARE * start.queries).astype(jnp.int32) // SHORTEST)
        return State(
            point=origin,
            rate=jnp.float32(0),
            clearance=jnp.float32(CLEARANCE),
            noisy=jnp.array(False),
            gradient=origin,
            blocked=origin,
            overshoot=jnp.float32(FIRST_OVERSHOOT),
            aim=jnp.int32(BEST_RIVAL),
            best=origin,
            nearest=jnp.float32(jnp.inf),
            survey=Survey.blank(),
            descents=jnp.int32(0),
            racers=jnp.maximum(racers, 0),
            age=jnp.int32(0),
            length=jnp.int32(0),
            left=start.queries,
            key=key,
        )

    def stale(self, state: State) -> Bool[Array, ""]:
        return state.survey.done & (state.age >= state.length)

    def refresh(self, setup: Space, state: State, starts: Starts) -> State:
        """Begin the next descent.

        The first is from the seed or the original. Then they take turns: from the original towards
        another class, from a small copy of a start, and from the best point plus such a copy.
        """
        problem, number = setup.problem, state.descents
        first = number == 0
        last = number >= state.racers
        # A search that goes on passes over the racers that it has had.
        place = number + _racers(problem.spent) // 3 * 3
        turn = (place - 1) // 3
        rival = state.survey.rivals[jnp.minimum(turn + 1, RIVALS - 1)]
        to_rival = (number % 3 == 1) & (turn + 1 < RIVALS) & (rival != BEST_RIVAL) & ~last
        row = (place - 1) % jnp.maximum(problem.usable, 1)
        start = setup.encode(*problem.candidate(starts, jnp.where(first, SEED, row)))
        start *= first | (problem.usable > 0)
        copy = start * ratio(setup.length(state.best), setup.length(start))
        # A whole start is sure to fool the victim, so it is the last resort.
        desperate = (state.nearest == jnp.inf) & ((number >= 2) | last) & (problem.usable > 0)
        point = jnp.select(
            [first | desperate, last, to_rival, number % 3 == 0],
            [start, state.best, 0 * start, state.best + copy],
            START_SIZE * copy,
        )
        to_come = state.racers / RACE_SHARE - number  # in descents of this length
        length = jnp.where(last, state.left, state.left / jnp.maximum(to_come, 1))
        return state._replace(
            point=point,
            rate=jnp.float32(0.5),
            blocked=jnp.zeros_like(point),
            overshoot=jnp.float32(FIRST_OVERSHOOT),
            aim=jnp.select(
                [first & ~problem.seeded, to_rival & ~desperate],
                [state.survey.rivals[0], rival],
                BEST_RIVAL,
            ),
            descents=number + 1,
            age=jnp.int32(0),
            length=jnp.maximum(length.astype(jnp.int32), 1),
        )

    def ask(self, setup: Space, state: State) -> Motion:
        return setup.decode(state.point)

    def aim(self, setup: Space, state: State) -> Int[Array, ""]:
        return state.aim

    def offers(self, state: State) -> Bool[Array, ""]:
        return ~state.noisy | (state.rate > SURE)

    def tell(self, setup: Space, state: State, reply: Reply) -> State:
        survey = state.survey.after(setup.problem, reply)
        surveyed = state._replace(survey=survey, aim=survey.next_aim, left=reply.left)
        return select(state.survey.done, self._descend(setup, state, reply), surveyed)

    def _descend(self, setup: Space, state: State, reply: Reply) -> State:
        assert reply.margin is not None
        assert reply.gradient is not None
        body, progress = setup.body, jnp.minimum(state.age / jnp.maximum(state.length, 1), 1)
        point = setup.encode(reply.motion)  # so that it never runs past a limit
        fresh = to_vectors(finite(reply.gradient) * body.mask, body.layout.dims)
        momentum = jnp.where(state.noisy, NOISY_MOMENTUM, MOMENTUM)
        gradient = jnp.where(state.age > 0, fresh + momentum * (state.gradient - fresh), fresh)

        cut = state.point - point
        key = jax.random.fold_in(state.key, state.left)
        stopped = body.turns & (dot(cut, cut) > (1e-3 * setup.reach[:, None]) ** 2)
        held = jax.random.uniform(key, stopped.shape, jnp.float32) < STAYS_BLOCKED
        crossed = reply.fooled & self.offers(state)
        overshoot = state.overshoot * jnp.where(crossed, SHRINK, GROW)
        low, middle, high = POWERS
        extent = norm(body.angles.lengths) * jnp.sqrt(len(body.layout.skeleton))
        control = descent.Control(
            pace=jnp.cos(jnp.pi / 2 * progress) ** 3,
            power=jnp.where(
                state.descents > state.racers,
                middle * (high / middle) ** progress,
                low * (middle / low) ** progress,
            ),
            overshoot=jnp.clip(overshoot, LEAST_OVERSHOOT, MOST_OVERSHOOT),
            reach=jnp.maximum(TRUST * setup.length(point), FIRST_TRUST * extent),
            blocked=jnp.where(stopped, unit(cut), state.blocked * held),
        )

        # A noisy margin must be cleared by some way, and one draw of it says little.
        pull = inner(fresh, to_vectors(reply.motion - body.original, body.layout.dims))
        noise, crossing = state.survey.noise, reply.margin > 0
        noisy = noise > 0.003 * jnp.abs(pull)
        belief = jnp.where(noisy, jnp.maximum(control.pace, LEAST_BELIEF), 1)
        margin = belief * (reply.margin - state.clearance * noise)
        clearance = state.clearance * jnp.exp(RATE_GAIN * (SURE - crossing) * (progress > 0.3))

        # A descent is judged on its later steps, so that a polished seed has no head start.
        shortfall = ratio(-reply.margin, pull)
        counts = reply.fooled | ((shortfall > 0) & (shortfall < NEAR_MISS))
        counts = self.offers(state) & (counts | noisy)
        distance = reply.distance * jnp.where(reply.fooled | noisy, 1, 1 + 2 * shortfall)
        better = counts & (distance < state.nearest) & (progress > 0.3)
        return state._replace(
            point=descent.step(setup, point, margin, gradient, control),
            rate=state.rate + RATE_GAIN * (crossing - state.rate),
            clearance=jnp.clip(clearance, CLEARANCE / 2, 4 * CLEARANCE),
            noisy=noisy,
            gradient=gradient,
            blocked=control.blocked,
            overshoot=control.overshoot,
            best=jnp.where(better | (state.nearest == jnp.inf), point, state.best),
            nearest=jnp.where(better, distance, state.nearest),
            age=state.age + jnp.maximum(state.left - reply.left, 1),
            left=reply.left,
        )


def _racers(queries: Int[Array, ""]) -> Int[Array, ""]:
    return jnp.minimum(RACE_SHARE * queries // LAP, MOST_RACERS).astype(jnp.int32)
