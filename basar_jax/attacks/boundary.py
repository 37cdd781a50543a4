"""The Boundary Attack (Brendel, Rauber and Bethge, 2018), which the paper calls BA."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from basar_jax.attacks import bisection
from basar_jax.attacks.base import Attack, Motion, Reply, norm, normalised
from basar_jax.attacks.bisection import Bracket
from basar_jax.goal import Clip, Starts
from basar_jax.routines import aimed_probing
from basar_jax.subset import select

FIRST_STEP, SMALLEST_STEP, ADAPTATION = 0.01, 1e-7, 1.5
START_WIDTH = 0.01
RECORD_EVERY = 10


class Window(NamedTuple):
    """The latest verdicts on one kind of step."""

    verdicts: Bool[Array, "length"]
    filled: Int[Array, ""]


class State(NamedTuple):
    """`sideways` is the step on the sphere. Every tenth one is asked about itself (`testing`)."""

    bracket: Bracket
    walking: Bool[Array, ""]
    testing: Bool[Array, ""]
    current: Motion
    sideways: Motion
    delta: Float[Array, ""]
    epsilon: Float[Array, ""]
    sphere: Window
    inward: Window
    steps: Int[Array, ""]
    key: PRNGKeyArray
    pending: Bool[Array, ""]
    done: Bool[Array, ""]


class Boundary(Attack):
    """A random walk along the boundary, on free positions, with Foolbox's default settings."""

    project: bool = eqx.field(default=False, init=False)
    start: str = "nearest"

    def init(self, problem: Clip, key: PRNGKeyArray) -> State:
        no, zero, step, original = (
            jnp.array(False),
            jnp.int32(0),
            jnp.float32(FIRST_STEP),
            problem.body.original,
        )
        sphere, inward = (Window(jnp.zeros(length, bool), zero) for length in (100, 30))
        bracket = bisection.empty_bracket(problem)
        return State(
            bracket,
            no,
            no,
            original,
            original,
            step,
            step,
            sphere,
            inward,
            zero,
            key,
            ~no,
            problem.usable == 0,
        )

    def work(self, problem: Clip, state: State, starts: Starts) -> State:
        bracket = bisection.load_start(problem, state.bracket, starts)
        return state._replace(bracket=bracket, pending=jnp.array(False))

    def ask(self, problem: Clip, state: State) -> Motion:
        inward = jnp.where(state.testing, 0.0, state.epsilon)
        candidate = aimed_probing(state.sideways, problem.body.original, inward)
        return jnp.where(state.walking, candidate, bisection.middle(problem, state.bracket))

    def tell(self, problem: Clip, state: State, reply: Reply) -> State:
        bracket = bisection.narrow(state.bracket, reply.fooled)
        approached = state._replace(
            bracket=bracket,
            walking=bracket.fails - bracket.fools < START_WIDTH,
            current=bisection.inner_end(problem, bracket),
            pending=~bracket.found,
            done=bracket.tries >= problem.usable,
        )
        state = select(state.walking, _walk(state, reply), approached)

        body, key = problem.body, jax.random.fold_in(state.key, state.steps)
        away = state.current - body.original
        noise = jax.random.normal(key, away.shape, away.dtype) * body.mask
        noise = normalised(noise - jnp.sum(noise * normalised(away)) * normalised(away))
        turned = (away + state.delta * norm(away) * noise) / jnp.sqrt(1 + state.delta**2)
        sideways = jnp.where(body.mask, body.original + turned, body.original)
        return state._replace(sideways=jnp.where(state.testing, state.sideways, sideways))


def _walk(state: State, reply: Reply) -> State:
    recorded = ~state.testing & (state.steps % RECORD_EVERY == RECORD_EVERY - 1)
    sphere, both = _adapt(state.sphere, state.testing, reply.fooled, 0.2, 0.5)
    inward, own = _adapt(state.inward, recorded, reply.fooled, 0.1, 0.25)
    epsilon = jnp.minimum(state.epsilon * both * own, 0.5)
    return state._replace(
        testing=recorded,
        current=jnp.where(reply.fooled & ~state.testing, reply.motion, state.current),
        delta=jnp.minimum(state.delta * both, 1.0),
        epsilon=epsilon,
        sphere=sphere,
        inward=inward,
        steps=state.steps + ~recorded,
        done=epsilon < SMALLEST_STEP,
    )


def _adapt(
    window: Window, record: Bool[Array, ""], fooled: Bool[Array, ""], low: float, high: float
) -> tuple[Window, Float[Array, ""]]:
    """Add a verdict. A full window with too many or few successes scales a step, and empties."""
    verdicts = jnp.where(record, jnp.append(window.verdicts[1:], fooled), window.verdicts)
    count = window.filled + record
    factor = jnp.select(
        [verdicts.mean() > high, verdicts.mean() < low], [ADAPTATION, 1 / ADAPTATION], 1.0
    )
    factor = jnp.where(count >= len(verdicts), factor, 1.0).astype(jnp.float32)
    return Window(verdicts, jnp.where(factor == 1, count, 0)), factor
