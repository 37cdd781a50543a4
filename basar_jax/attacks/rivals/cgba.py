"""CGBA (Reza, Rahmati, Wu and Dai, ICCV 2023), and its variant CGBA-H for targeted attacks.

Round t estimates the normal n at the boundary point x + r·v from 30·√t low-frequency probes. With w
the part of n across v, it then searches the semicircle

    x + r·cos ψ · (cos ψ · v + sin ψ · w),

on which every point is nearer than r. CGBA bisects ψ. CGBA-H halves ψ, from half of the angle
between v and n, until the victim is fooled, and then bisects towards the original.
"""

import enum
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.fft import idct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from basar_jax.attacks.base import Attack, Reply, Start, norm, normalised, setting
from basar_jax.attacks.start_stage import Bracket, StartRule
from basar_jax.batching import select
from basar_jax.goal import UNTARGETED
from basar_jax.problem import Problem
from basar_jax.threat import Motion

FIRST_PROBES = 30
# The paper's are in pixels. These are shares of the distance, so that no unit matters.
PROBE_LENGTH, TOLERANCE = 0.03, 1e-4


class Phase(enum.IntEnum):
    PROBE = 0
    CIRCLE = 1
    HALVE = 2
    INWARD = 3


class State(NamedTuple):
    """Where a round stands.

    Attributes:
        change: r·v, which fools the victim.
        direction: The current probe, or w.
        signed: The sum of the probes times their verdicts.
        bracket: On the semicircle, of 1 − ψ / 90°; inwards, of the share of the change.
        tally: Probes so far.
    """

    phase: Int[Array, ""]
    change: Motion
    direction: Motion
    signed: Motion
    bracket: Bracket
    angle: Float[Array, ""]
    tally: Int[Array, ""]
    round: Int[Array, ""]
    key: PRNGKeyArray


class CGBA(Attack[Problem, State]):
    """Searches along semicircles, on free positions."""

    project: bool = eqx.field(default=False, init=False)
    reduction: float = setting(4.0, "Probes use the lowest 1/this of the frequencies.", low=1)
    crops: ClassVar[bool] = True
    start_rule: ClassVar[StartRule] = StartRule(candidates=1, precision=TOLERANCE)

    def init(self, setup: Problem, key: PRNGKeyArray, start: Start) -> State:
        key, draw = jax.random.split(key)
        # The round that an unbroken search would have reached: Σ 30·√t is about 20·t^1.5.
        earlier = ((1.5 * setup.spent / FIRST_PROBES) ** (2 / 3)).astype(jnp.int32)
        return State(
            phase=jnp.int32(Phase.PROBE),
            change=start.motion - setup.body.original,
            direction=self._probe(setup, draw),
            signed=jnp.zeros_like(start.motion),
            bracket=Bracket.whole(),
            angle=jnp.float32(0),
            tally=jnp.int32(0),
            round=jnp.maximum(earlier, 1),
            key=key,
        )

    def ask(self, setup: Problem, state: State) -> Motion:
        radius, share = norm(state.change), state.bracket.middle
        psi = jnp.where(state.phase == Phase.CIRCLE, (1 - share) * jnp.pi / 2, state.angle)
        change = jnp.select(
            [state.phase == Phase.PROBE, state.phase == Phase.INWARD],
            [state.change + PROBE_LENGTH * radius * state.direction, share * state.change],
            _on_circle(state, psi),
        )
        return jnp.where(setup.body.mask, setup.body.original + change, setup.body.original)

    def tell(self, setup: Problem, state: State, reply: Reply) -> State:
        key, draw = jax.random.split(state.key)
        state = state._replace(key=key)
        probe = self._probe(setup, draw)
        bracket = state.bracket.halved(reply.fooled)
        found = jnp.where(
            state.phase == Phase.CIRCLE,
            _on_circle(state, (1 - bracket.far) * jnp.pi / 2),
            bracket.far * state.change,
        )
        close = bracket.far - bracket.near <= TOLERANCE
        bisected = select(close, _next_round(state, found, probe), state._replace(bracket=bracket))

        landed = state._replace(
            phase=jnp.int32(Phase.INWARD), change=_on_circle(state, state.angle)
        )
        missed = select(
            state.angle > TOLERANCE,
            state._replace(angle=state.angle / 2),
            _next_round(state, state.change, probe),
        )
        later = select(state.phase == Phase.HALVE, select(reply.fooled, landed, missed), bisected)
        return select(state.phase == Phase.PROBE, _probed(setup, state, reply, probe), later)

    def _probe(self, problem: Problem, key: PRNGKeyArray) -> Motion:
        mask = problem.body.mask
        slow = jnp.arange(len(mask)) < len(mask) / self.reduction
        spectrum = jax.random.normal(key, mask.shape, jnp.float32) * slow[:, None, None]
        return normalised(idct(spectrum, axis=0, norm="ortho") * mask)


def _on_circle(state: State, psi: Float[Array, ""]) -> Motion:
    across = jnp.sin(psi) * norm(state.change) * state.direction
    return jnp.cos(psi) * (jnp.cos(psi) * state.change + across)


def _probed(problem: Problem, state: State, reply: Reply, probe: Motion) -> State:
    signed = state.signed + jnp.where(reply.fooled, 1, -1) * state.direction
    going = state._replace(direction=probe, signed=signed, tally=state.tally + 1)
    normal = normalised(signed)
    radial = normalised(state.change)
    cosine = jnp.clip(jnp.sum(normal * radial), -1, 1)
    searching = state._replace(
        phase=jnp.int32(jnp.where(problem.goal.target == UNTARGETED, Phase.CIRCLE, Phase.HALVE)),
        direction=normalised(normal - cosine * radial),
        angle=jnp.arccos(cosine) / 2,
    )
    return select(going.tally >= jnp.floor(FIRST_PROBES * jnp.sqrt(state.round)), searching, going)


def _next_round(state: State, change: Motion, probe: Motion) -> State:
    return state._replace(
        phase=jnp.int32(Phase.PROBE),
        change=change,
        direction=probe,
        signed=jnp.zeros_like(probe),
        bracket=Bracket.whole(),
        tally=jnp.int32(0),
        round=state.round + 1,
    )
