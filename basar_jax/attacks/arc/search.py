"""`arc`: slide along the decision boundary inside the manifold, learning from every query.

The search keeps a centre c on the boundary. It asks about c + w·u, where the probe u is as long as
c and at right angles to it, so that to first order the distance stays the same. With the answer
a = ±1, and a step s,

    c ← exp(−a·n) · (c + a·s·u) / (1 + s²)
    s ← s · exp(GAIN·a − DECAY / queries)

The centre steps along u if that fooled the victim, and against it if not, and comes in along an
arc. Were s of the right size, that would keep it on the boundary. So answers that are mostly
"fooled" mean that the steps can grow, and a small nudge n keeps the answers half and half.
"""

import abc
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from basar_jax.attacks.arc import profile
from basar_jax.attacks.arc.probes import POOL_EVERY, LearntProbes, Probes
from basar_jax.attacks.base import Attack, Reply, Start
from basar_jax.attacks.curvature import Linear, linearised
from basar_jax.attacks.space import Point, Space, inner, make_space, ratio
from basar_jax.attacks.start_stage import StartRule
from basar_jax.problem import Problem, Starts
from basar_jax.threat import DISTANCES, Motion

# Every constant is a count or a ratio, so none depends on the data's unit or length.
LEAST_STEP, MOST_STEP = 0.002, 0.2  # s
LEAST_NUDGE, MOST_NUDGE = 2e-4, 0.15  # n
STREAK_GAIN = 1.3  # the nudge grows by this with each further equal answer
LOST_STREAK = 12  # the boundary is lost after this many misses in a row,
LOST_DISTANCE = 1.25  # or after one miss at this many times the best distance
REFRESH = 24  # queries between two that ask about the centre itself
POLISH = 12  # the last queries close in on the centre,
POLISH_NUDGE = 0.004  # by steps of this share
POWER = 6.0  # of the p-norm that stands in for `linf`
ITERATIONS = 6  # of conjugate gradients, for distances other than l2


class Step(eqx.Module):
    """The step's part of the search.

    Attributes:
        width: A probe reaches w = width·√s, far enough to be heard over the centre's own error.
        nudge: n = nudge·s², and more in a streak of equal answers.
    """

    first: float = 0.08
    gain: float = 0.055
    decay: float = 0.7
    width: float = 1.3
    nudge: float = 1.6

    def start(self, spent: Int[Array, ""]) -> Float[Array, ""]:
        """The first s, or after `spent` queries about what it would have fallen to."""
        return self.first / jnp.sqrt(1 + spent / 250)

    def reach(self, size: Float[Array, ""]) -> Float[Array, ""]:
        return self.width * jnp.sqrt(size)

    def next_size(self, size: Array, sign: Array, answers: Array) -> Float[Array, ""]:
        grown = size * jnp.exp(self.gain * sign - self.decay / (answers + 40))
        return jnp.clip(grown, LEAST_STEP, MOST_STEP)

    def push(self, size: Float[Array, ""]) -> Float[Array, ""]:
        return self.nudge * size**2 + LEAST_NUDGE


class State(NamedTuple):
    """Where the search stands.

    Attributes:
        slope: The gradient of half the squared distance at the centre. `response` is its change
            along the probe.
        best: The nearest motion that has fooled the victim, at the distance `nearest` and with the
            answer `label`. A search that has lost the boundary returns to it.
        anchor: What the next `refresh` makes the centre. Where a limit has stopped the motion,
            that stops the centre too.
        streak: How many answers in a row have been the same: positive if fooled, else negative.
        since: Queries since the last `refresh`, and `answers` in all.
        memory: The probes'. `gauge` is for `scores`.
    """

    centre: Point
    probe: Point
    slope: Point
    response: Point
    best: Motion
    nearest: Float[Array, ""]
    label: Int[Array, ""]
    anchor: Motion
    size: Float[Array, ""]
    streak: Int[Array, ""]
    since: Int[Array, ""]
    answers: Int[Array, ""]
    left: Int[Array, ""]
    key: PRNGKeyArray
    memory: Any
    gauge: Any = ()


class Move(NamedTuple):
    """What an answer leads to: c ← exp(−nudge) · (c + stride·u) / (1 + stride²).

    Attributes:
        signal: For the probes to learn from: about ±1, or 0 if no probe was asked about.
    """

    signal: Float[Array, ""]
    stride: Float[Array, ""]
    nudge: Float[Array, ""]


class Sliding(Attack[Space, State]):
    """The search that `arc` and `scores` share. They differ in what they make of an answer.

    Its parts can be swapped: how it `starts`, which `probes` it draws, and its `step`.
    """

    starts: StartRule = eqx.field(default=Attack.start_rule, static=True)
    probes: Probes = LearntProbes()
    step: Step = Step()
    distances: ClassVar[tuple[str, ...]] = tuple(DISTANCES)
    can_wait: ClassVar[bool] = True
    crops: ClassVar[bool] = True
    pool_every: ClassVar[int] = POOL_EVERY

    @property
    def start_rule(self) -> StartRule:  # type: ignore[override]
        return self.starts

    def prepare(self, problem: Problem, starts: Starts) -> Space:
        return make_space(problem)

    def init(self, setup: Space, key: PRNGKeyArray, start: Start) -> State:
        origin, spent = jnp.zeros_like(setup.body.angles.directions), setup.problem.spent
        return State(
            centre=origin,
            probe=origin,
            slope=origin,
            response=origin,
            best=start.motion,
            nearest=start.distance,
            label=setup.problem.goal.target,
            anchor=start.motion,
            size=self.step.start(spent),
            streak=jnp.int32(0),
            since=jnp.int32(REFRESH),
            answers=spent,
            left=start.queries,
            key=key,
            memory=self.probes.init(setup),
        )

    def stale(self, state: State) -> Bool[Array, ""]:
        return (state.since >= REFRESH) | (state.streak <= -LOST_STREAK)

    def refresh(self, setup: Space, state: State, starts: Starts) -> State:
        """Set the centre, and its slope, exactly right again."""
        centre = setup.encode(state.anchor)
        lost = state.streak <= -LOST_STREAK
        return state._replace(
            centre=centre,
            slope=setup.slope(centre),
            probe=jnp.where(lost, 0, state.probe),
            response=jnp.where(lost, 0, state.response),
            size=jnp.where(lost, state.size / 2, state.size),
            streak=jnp.where(lost, 0, state.streak),
            since=jnp.int32(0),
        )

    def ask(self, setup: Space, state: State) -> Motion:
        return setup.decode(self.point(state))

    def tell(self, setup: Space, state: State, reply: Reply) -> State:
        move, state = self.move(state, reply)
        strayed = ~reply.fooled & (reply.distance > LOST_DISTANCE * state.nearest)
        streak = jnp.where(strayed, -LOST_STREAK, state.streak)
        shrink = jnp.exp(-jnp.clip(move.nudge, -MOST_NUDGE, MOST_NUDGE)) / (1 + move.stride**2)
        centre = shrink * (state.centre + move.stride * state.probe)
        slope = shrink * (state.slope + move.stride * state.response)

        memory = self.probes.hear(state.memory, move.signal)
        direction, memory = self.probes.draw(setup, memory, centre, state.key, state.answers)
        probe, slope, response = _across(setup, centre, slope, direction)
        better = reply.fooled & (reply.distance < state.nearest)
        best = jnp.where(better, reply.motion, state.best)
        return state._replace(
            centre=centre,
            probe=probe,
            slope=slope,
            response=response,
            best=best,
            nearest=jnp.where(better, reply.distance, state.nearest),
            label=jnp.where(reply.fooled, reply.label, state.label),
            anchor=jnp.where(streak > -LOST_STREAK, reply.motion, best),
            streak=streak,
            since=state.since + 1,
            answers=state.answers + 1,
            left=reply.left,
            memory=memory,
        )

    def lesson(self, setup: Space, state: State) -> Any:
        return self.probes.lesson(setup, state.memory, state.centre, state.label)

    def learn(self, setup: Space, state: State, own: Any, lessons: Any, begun: Array) -> State:
        return state._replace(memory=self.probes.learn(setup, state.memory, own, lessons, begun))

    def findings(self, setup: Space, state: State) -> dict[str, Array]:
        return profile.shown_by(setup.body, state.best)

    @abc.abstractmethod
    def point(self, state: State) -> Point:
        """Where to ask next."""

    @abc.abstractmethod
    def move(self, state: State, reply: Reply) -> tuple[Move, State]:
        """What the reply about that point leads to."""

    def width(self, state: State) -> Float[Array, ""]:
        """w. It is 0 where the centre itself is asked about: before a refresh, and at the end."""
        closing = jnp.clip(state.left / POLISH * 2 - 1, 0, 1)
        return self.step.reach(state.size) * closing * (state.since + 1 < REFRESH)

    def follow(self, state: State, width: Array, answer: Float[Array, ""]) -> tuple[Move, State]:
        """The move after the answer a, and the state with its next step and streak."""
        sign = jnp.where(answer > 0, 1, -1)
        streak = jnp.where(state.streak * sign > 0, state.streak + sign, sign)
        nudge = jnp.where(width > 0, self.step.push(state.size) * answer, POLISH_NUDGE * sign)
        move = Move(
            signal=answer * (width > 0),
            stride=jnp.minimum(state.size, width) * answer,
            nudge=nudge * STREAK_GAIN ** jnp.clip(jnp.abs(streak) - 2, 0, 20),
        )
        size = self.step.next_size(state.size, sign, state.answers)
        return move, state._replace(size=size, streak=streak)


class Arc(Sliding):
    """The strongest label-only attack here. It only asks about valid motions."""

    def point(self, state: State) -> Point:
        return state.centre + self.width(state) * state.probe

    def move(self, state: State, reply: Reply) -> tuple[Move, State]:
        return self.follow(state, self.width(state), jnp.where(reply.fooled, 1.0, -1.0))


def _across(space: Space, centre: Point, slope: Point, direction: Point) -> tuple[Point, ...]:
    """A probe from a direction, with the centre's slope and its response to that probe.

    Under l2 the metric is near enough constant. Another distance is stiff in some directions, so
    the probe is what the direction gives when it pushes as a force.
    """
    curvature: Linear = space.apply_metric
    if space.problem.threat.distance != "l2":
        local = linearised(space, centre, jnp.float32(POWER))
        slope, curvature = local.slope, local.curvature
        direction = local.solve(space.tangent(space.apply_metric(direction)), ITERATIONS)
    squared = inner(centre, slope)
    probe = direction - ratio(inner(direction, slope), squared) * centre
    response = curvature(probe)
    scale = jnp.sqrt(ratio(jnp.maximum(squared, 0), inner(probe, response)))
    return scale * probe, slope, scale * response
