"""The Boundary Attack (Brendel, Rauber and Bethge, 2018), which the paper calls BA.

With d = x′ − x and a random unit direction n across it, each query is

    x + (1 − ε) · (d + δ‖d‖n) / √(1 + δ²):

a step δ on the sphere about the original, and a step ε inwards. It becomes x′ if it fools the
victim. δ follows how often the first step alone does so, and ε how often both do.
"""

from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from basar_jax.attacks.base import Attack, Reply, Start, norm, normalised
from basar_jax.attacks.paper.routines import aimed_probing
from basar_jax.attacks.start_stage import StartRule
from basar_jax.problem import Problem
from basar_jax.threat import Motion

FIRST_STEP = 0.01  # δ and ε at first
SMALLEST_STEP = 1e-7  # the walk ends below this ε
ADAPTATION = 1.5  # a step grows or shrinks by this
RECORD_EVERY = 10


class Window(NamedTuple):
    """The latest verdicts on one kind of step."""

    verdicts: Bool[Array, "length"]
    filled: Int[Array, ""]


class State(NamedTuple):
    """`sideways` is the step on the sphere. Every tenth one is asked about itself (`testing`)."""

    testing: Bool[Array, ""]
    current: Motion
    sideways: Motion
    delta: Float[Array, ""]
    epsilon: Float[Array, ""]
    sphere: Window
    inward: Window
    steps: Int[Array, ""]
    key: PRNGKeyArray


class Boundary(Attack[Problem, State]):
    """A random walk along the boundary, on free positions, with Foolbox's default settings."""

    project: bool = eqx.field(default=False, init=False)
    crops: ClassVar[bool] = True
    start_rule: ClassVar[StartRule] = StartRule(candidates=1, precision=0.01)

    def init(self, setup: Problem, key: PRNGKeyArray, start: Start) -> State:
        return State(
            testing=jnp.array(False),
            current=start.motion,
            sideways=start.motion,
            delta=jnp.float32(FIRST_STEP),
            epsilon=jnp.float32(FIRST_STEP),
            sphere=Window(jnp.zeros(100, bool), jnp.int32(0)),
            inward=Window(jnp.zeros(30, bool), jnp.int32(0)),
            steps=jnp.int32(0),
            key=key,
        )

    def ask(self, setup: Problem, state: State) -> Motion:
        inward = jnp.where(state.testing, 0.0, state.epsilon)
        return aimed_probing(state.sideways, setup.body.original, inward)

    def tell(self, setup: Problem, state: State, reply: Reply) -> State:
        state = _walk(state, reply)
        body, key = setup.body, jax.random.fold_in(state.key, state.steps)
        away = state.current - body.original
        noise = jax.random.normal(key, away.shape, away.dtype) * body.mask
        noise = normalised(noise - jnp.sum(noise * normalised(away)) * normalised(away))
        turned = (away + state.delta * norm(away) * noise) / jnp.sqrt(1 + state.delta**2)
        sideways = jnp.where(body.mask, body.original + turned, body.original)
        return state._replace(sideways=jnp.where(state.testing, state.sideways, sideways))

    def finished(self, state: State) -> Bool[Array, ""]:
        return state.epsilon < SMALLEST_STEP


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
