"""HopSkipJump (Chen, Jordan and Wainwright, 2020).

Round t bisects to the boundary point x′, and estimates the normal there from 100·√t random probes
uᵢ with verdicts sᵢ = ±1:

    n ∝ Σ (sᵢ − s̄) uᵢ.

It then jumps to x′ + ξn, with ξ = ‖x′ − x‖ / √t, halved until that fools the victim.
"""

import enum
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from basar_jax.attacks.base import Attack, Reply, Start, norm, normalised
from basar_jax.attacks.paper.routines import aimed_probing
from basar_jax.attacks.start_stage import Bracket, StartRule
from basar_jax.batching import select
from basar_jax.problem import Problem
from basar_jax.threat import Motion
from basar_kinematics import Body

FIRST_PROBES, MOST_PROBES = 100, 10_000
MOST_HALVINGS = 25
ROUNDING = 1e-5  # probes are at least this share of the clip's norm: far above float32's error


class Phase(enum.IntEnum):
    BISECT = 0
    PROBE = 1
    JUMP = 2


class State(NamedTuple):
    """Where a round stands.

    Attributes:
        outer: The motion from which it bisects.
        direction: The current probe, or the normal while jumping.
        signed: The sum of the probes times their verdicts; `plain` is their plain sum, and
            `balance` that of the verdicts.
        tally: Probes so far, or halvings of the jump.
    """

    phase: Int[Array, ""]
    outer: Motion
    bracket: Bracket
    direction: Motion
    signed: Motion
    plain: Motion
    balance: Int[Array, ""]
    tally: Int[Array, ""]
    round: Int[Array, ""]
    key: PRNGKeyArray


class HopSkipJump(Attack[Problem, State]):
    """Estimates the boundary's normal, on free positions, with Foolbox's default settings."""

    project: bool = eqx.field(default=False, init=False)
    crops: ClassVar[bool] = True
    start_rule: ClassVar[StartRule] = StartRule(candidates=1, precision=1)

    def init(self, setup: Problem, key: PRNGKeyArray, start: Start) -> State:
        nothing = jnp.zeros_like(start.motion)
        # The round that an unbroken search would have reached: Σ 100·√t is about 67·t^1.5.
        earlier = ((1.5 * setup.spent / FIRST_PROBES) ** (2 / 3)).astype(jnp.int32)
        return State(
            phase=jnp.int32(Phase.BISECT),
            outer=start.motion,
            bracket=Bracket.whole(),
            direction=nothing,
            signed=nothing,
            plain=nothing,
            balance=jnp.int32(0),
            tally=jnp.int32(0),
            round=jnp.maximum(earlier, 1),
            key=key,
        )

    def ask(self, setup: Problem, state: State) -> Motion:
        body, bisecting = setup.body, state.phase == Phase.BISECT
        share = jnp.where(bisecting, state.bracket.middle, state.bracket.far)
        here = aimed_probing(state.outer, body.original, 1 - share)
        radius = norm(here - body.original)
        jump = radius / jnp.sqrt(state.round) * 0.5**state.tally
        length = jnp.where(state.phase == Phase.JUMP, jump, _probe_length(body, radius))
        return jnp.where(body.mask & ~bisecting, here + length * state.direction, here)

    def tell(self, setup: Problem, state: State, reply: Reply) -> State:
        key, draw = jax.random.split(state.key)
        noise = jax.random.normal(draw, reply.motion.shape, jnp.float32)
        probe = normalised(noise * setup.body.mask)
        state = state._replace(key=key)
        later = select(
            state.phase == Phase.PROBE, _probed(state, reply, probe), _jumped(state, reply, probe)
        )
        bisected = _bisected(setup.body, state, reply, probe)
        return select(state.phase == Phase.BISECT, bisected, later)


def _probe_length(body: Body, radius: Float[Array, ""]) -> Float[Array, ""]:
    floor = jnp.minimum(ROUNDING * norm(body.original * body.mask), 0.1 * radius)
    return jnp.maximum(radius / jnp.maximum(body.mask.sum(), 1), floor)


def _bisected(body: Body, state: State, reply: Reply, probe: Motion) -> State:
    bracket = state.bracket.halved(reply.fooled)
    state = state._replace(bracket=bracket)
    # Probes must straddle the boundary, and reach only 1/√D of their length across it.
    radius = norm(state.outer - body.original)
    width = _probe_length(body, radius) / (radius * jnp.sqrt(body.mask.sum()))
    close = bracket.far - bracket.near <= jnp.fmax(width, 2.0**-22)
    return select(close, _begin_probing(state, probe), state)


def _begin_probing(state: State, probe: Motion) -> State:
    zero = jnp.int32(0)
    nothing = jnp.zeros_like(probe)
    return state._replace(
        phase=jnp.int32(Phase.PROBE),
        direction=probe,
        signed=nothing,
        plain=nothing,
        balance=zero,
        tally=zero,
    )


def _probed(state: State, reply: Reply, probe: Motion) -> State:
    sign = jnp.where(reply.fooled, 1, -1)
    signed = state.signed + sign * state.direction
    plain = state.plain + state.direction
    balance = state.balance + sign
    count = state.tally + 1
    going = state._replace(
        direction=probe, signed=signed, plain=plain, balance=balance, tally=count
    )
    normal = normalised(signed - jnp.where(jnp.abs(balance) == count, 0.0, balance / count) * plain)
    jumping = going._replace(phase=jnp.int32(Phase.JUMP), direction=normal, tally=jnp.int32(0))
    return select(
        count >= jnp.minimum(jnp.floor(FIRST_PROBES * jnp.sqrt(state.round)), MOST_PROBES),
        jumping,
        going,
    )


def _jumped(state: State, reply: Reply, probe: Motion) -> State:
    landed = state._replace(
        phase=jnp.int32(Phase.BISECT),
        outer=reply.motion,
        bracket=Bracket.whole(),
        round=state.round + 1,
    )
    missed = select(
        state.tally < MOST_HALVINGS,
        state._replace(tally=state.tally + 1),
        _begin_probing(state, probe),
    )
    return select(reply.fooled, landed, missed)
