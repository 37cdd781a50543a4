"""HopSkipJump (Chen, Jordan and Wainwright, 2020)."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from basar_jax.attacks import bisection
from basar_jax.attacks.base import Attack, Motion, Reply, norm, normalised
from basar_jax.attacks.bisection import Bracket
from basar_jax.goal import Clip, Starts
from basar_jax.subset import select

BISECT, PROBE, JUMP = range(3)

FIRST_PROBES, MOST_PROBES = 100, 10_000
MOST_HALVINGS = 25
ROUNDING = 1e-5  # probes are at least this share of the clip's norm: far above float32's error


class State(NamedTuple):
    """One round bisects to the boundary, probes for its normal, and jumps along that.

    Attributes:
        direction: The current probe, or the normal while jumping.
        signed: The sum of the probes times their verdicts, ±1; `plain` is their plain sum.
        tally: Probes so far, or halvings of the jump.
    """

    phase: Int[Array, ""]
    bracket: Bracket
    direction: Motion
    signed: Motion
    plain: Motion
    balance: Int[Array, ""]
    tally: Int[Array, ""]
    round: Int[Array, ""]
    key: PRNGKeyArray
    pending: Bool[Array, ""]
    done: Bool[Array, ""]


class HopSkipJump(Attack):
    """Estimates the boundary's normal, on free positions, with Foolbox's default settings."""

    project: bool = eqx.field(default=False, init=False)
    start: str = "nearest"

    def init(self, problem: Clip, key: PRNGKeyArray) -> State:
        zero, nothing = jnp.int32(0), jnp.zeros_like(problem.body.original)
        bracket, pending = bisection.empty_bracket(problem), jnp.array(True)
        return State(
            jnp.int32(BISECT),
            bracket,
            nothing,
            nothing,
            nothing,
            zero,
            zero,
            zero + 1,
            key,
            pending,
            problem.usable == 0,
        )

    def work(self, problem: Clip, state: State, starts: Starts) -> State:
        bracket = bisection.load_start(problem, state.bracket, starts)
        return state._replace(bracket=bracket, pending=jnp.array(False))

    def ask(self, problem: Clip, state: State) -> Motion:
        body, here = problem.body, bisection.inner_end(problem, state.bracket)
        radius = norm(here - body.original)
        jump = radius / jnp.sqrt(state.round) * 0.5**state.tally
        length = jnp.where(state.phase == JUMP, jump, _probe_length(problem, radius))
        moved = jnp.where(body.mask, here + length * state.direction, here)
        return jnp.where(state.phase == BISECT, bisection.middle(problem, state.bracket), moved)

    def tell(self, problem: Clip, state: State, reply: Reply) -> State:
        key, draw = jax.random.split(state.key)
        probe = normalised(
            jax.random.normal(draw, reply.motion.shape, jnp.float32) * problem.body.mask
        )
        state = state._replace(key=key)
        later = select(
            state.phase == PROBE, _probed(state, reply, probe), _jumped(state, reply, probe)
        )
        return select(state.phase == BISECT, _bisected(problem, state, reply, probe), later)


def _probe_length(clip: Clip, radius: Float[Array, ""]) -> Float[Array, ""]:
    body = clip.body
    floor = jnp.minimum(ROUNDING * norm(body.original * body.mask), 0.1 * radius)
    return jnp.maximum(radius / jnp.maximum(body.mask.sum(), 1), floor)


def _begin_probing(state: State, probe: Motion) -> State:
    zero, nothing = jnp.int32(0), jnp.zeros_like(probe)
    return state._replace(
        phase=jnp.int32(PROBE),
        direction=probe,
        signed=nothing,
        plain=nothing,
        balance=zero,
        tally=zero,
    )


def _bisected(clip: Clip, state: State, reply: Reply, probe: Motion) -> State:
    bracket = bisection.narrow(state.bracket, reply.fooled)
    state = state._replace(
        bracket=bracket, pending=~bracket.found, done=bracket.tries >= clip.usable
    )
    # Probes must straddle the boundary, and reach only 1/√D of their length across it.
    radius = norm(bracket.outer - clip.body.original)
    width = _probe_length(clip, radius) / (radius * jnp.sqrt(clip.body.mask.sum()))
    close = bracket.fails - bracket.fools <= jnp.fmax(width, 2.0**-22)
    return select(close & bracket.found, _begin_probing(state, probe), state)


def _probed(state: State, reply: Reply, probe: Motion) -> State:
    sign = jnp.where(reply.fooled, 1, -1)
    signed, plain = state.signed + sign * state.direction, state.plain + state.direction
    balance, count = state.balance + sign, state.tally + 1
    going = state._replace(
        direction=probe, signed=signed, plain=plain, balance=balance, tally=count
    )
    normal = normalised(signed - jnp.where(jnp.abs(balance) == count, 0.0, balance / count) * plain)
    jumping = going._replace(phase=jnp.int32(JUMP), direction=normal, tally=jnp.int32(0))
    return select(
        count >= jnp.minimum(jnp.floor(FIRST_PROBES * jnp.sqrt(state.round)), MOST_PROBES),
        jumping,
        going,
    )


def _jumped(state: State, reply: Reply, probe: Motion) -> State:
    bracket = state.bracket._replace(outer=reply.motion, fools=jnp.float32(0), fails=jnp.float32(1))
    landed = state._replace(phase=jnp.int32(BISECT), bracket=bracket, round=state.round + 1)
    missed = select(
        state.tally < MOST_HALVINGS,
        state._replace(tally=state.tally + 1),
        _begin_probing(state, probe),
    )
    return select(reply.fooled, landed, missed)
