"""`scores`: `arc`, told the margin.

A label says only on which side of the boundary a probe fell, so `arc` must probe widely, and guess
its step. A margin m measures the slope itself. From a base b that stays put for a round of probes,

    d = (m(b + w·u) − m(b)) / (w · ∂m/∂log‖b‖),    c ← (c + η·d·u) / (1 + η²·d²)

with w as small as the usual step. η = 1 would be exact for a flat boundary. The margin at the
round's end shows the share of the promised gain that came true. With ρ its running mean, η = ρ^1.4:
between the best η if noise is to blame (ρ), and the best if curvature is (about ρ²).

If ρ dwindles, or margins stop changing, the scores are too noisy or coarse to measure slopes with.
The search then goes on as `arc` does, with the margin over its running size as the answer.
"""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from basar_jax.attacks.arc.search import (
    LEAST_STEP,
    LOST_STREAK,
    MOST_STEP,
    POLISH,
    REFRESH,
    Move,
    Sliding,
    State,
)
from basar_jax.attacks.base import Reply, Start
from basar_jax.attacks.space import Point, Space, ratio
from basar_jax.batching import select
from basar_jax.problem import Starts
from basar_jax.victim.answers import Access

SCALE_RATE = 0.05  # how fast the usual size of a signal is followed
LOUDEST = 2.5  # the largest signal, as a multiple of that size
RISE_STEP = 0.05  # ∂m/∂log‖b‖ is measured over this step,
RISE_EVERY = 3  # once in so many rounds
TRAVEL = 0.15  # a round ends early once Σ η²·d² has passed this
FIRST_TRUST = 0.7  # ρ at first
LEAST_TRUST = 0.15  # below this ρ, the scores are given up for slopes
TRUST_RATE = 0.25  # the weight of one round in ρ
POWER = 1.4  # η = ρ^POWER
INSIDE = 0.002  # a round aims this far past the boundary, so that its end is mostly a result


class Gauge(NamedTuple):
    """The measurements of the present round.

    Attributes:
        level: m(b), or NaN until it is known. `rise` is ∂m/∂log‖b‖.
        trust: ρ, and 0 once the scores have proved useless for slopes.
        travelled: Σ η²·d² in this round.
        rounds: Those since `rise` was measured.
        scale: The usual size of what the probes learn from.
    """

    base: Point
    level: Float[Array, ""]
    rise: Float[Array, ""]
    trust: Float[Array, ""]
    travelled: Float[Array, ""]
    rounds: Int[Array, ""]
    scale: Float[Array, ""]


class Scores(Sliding):
    """`arc`, told the margin. It takes logits or probabilities, at any scale."""

    needs: ClassVar[Access] = Access.SCORES

    def init(self, setup: Space, key: PRNGKeyArray, start: Start) -> State:
        state = super().init(setup, key, start)
        zero = jnp.float32(0)
        gauge = Gauge(
            base=state.centre,
            level=jnp.float32(jnp.nan),
            rise=zero,
            trust=jnp.float32(FIRST_TRUST),
            travelled=zero,
            rounds=jnp.int32(RISE_EVERY),
            scale=zero,
        )
        return state._replace(gauge=gauge)

    def refresh(self, setup: Space, state: State, starts: Starts) -> State:
        level = jnp.where(state.streak <= -LOST_STREAK, jnp.nan, state.gauge.level)
        state = super().refresh(setup, state, starts)
        gauge = state.gauge._replace(base=state.centre, level=level, travelled=jnp.float32(0))
        return state._replace(gauge=gauge)

    def point(self, state: State) -> Point:
        gauge, (_, rising, probing, closing) = state.gauge, _turn(state)
        near_base = (1 + RISE_STEP * rising) * gauge.base + state.size * probing * state.probe
        measuring = _measures(state) & ~closing
        return jnp.where(measuring, near_base, state.centre + self._wide(state) * state.probe)

    def _wide(self, state: State) -> Float[Array, ""]:
        """A probe is as wide as `arc`'s only where it does not measure a slope."""
        return jnp.where(_measures(state), 0, self.width(state))

    def move(self, state: State, reply: Reply) -> tuple[Move, State]:
        assert reply.margin is not None
        width = self._wide(state)
        sized, scale = _over_its_size(reply.margin, state.gauge.scale, width > 0)
        strength = jnp.where(sized != 0, jnp.abs(sized), 1)  # saturated scores act as labels do
        wide = state._replace(gauge=state.gauge._replace(scale=scale))
        followed = self.follow(wide, width, jnp.where(reply.fooled, strength, -strength))
        return select(_measures(state), self._measure(state, reply.margin), followed)

    def _measure(self, state: State, margin: Float[Array, ""]) -> tuple[Move, State]:
        gauge = state.gauge
        levelling, rising, probing, closing = _turn(state)
        change = jnp.where(levelling, 0, margin - gauge.level)
        slope = ratio(change, state.size * gauge.rise) * probing
        rate = jnp.minimum(gauge.trust, 1) ** POWER
        stride = jnp.clip(rate * slope, -2 * MOST_STEP, 2 * MOST_STEP)
        signal, scale = _over_its_size(slope, gauge.scale, probing)
        # The round's first probe also brings the centre back to the boundary.
        astray = (ratio(gauge.level, gauge.rise) - INSIDE) * probing * (gauge.travelled == 0)

        surplus = ratio(margin, gauge.rise) - INSIDE
        came_true = jnp.clip(rate * (1 + ratio(surplus, gauge.travelled)), -0.5, 1.2)
        trust = gauge.trust + TRUST_RATE * closing * (came_true - gauge.trust)
        rise = change / RISE_STEP
        rise = jnp.where(gauge.rise > 0, (jnp.maximum(rise, 0) + gauge.rise) / 2, rise)
        rise = jnp.where(rising, rise, gauge.rise)
        useless = (trust < LEAST_TRUST) | (~levelling & ((rise <= 0) | (change == 0)))

        size = jnp.sqrt(state.size**2 + 2 * SCALE_RATE * probing * (stride**2 - state.size**2))
        gauge = gauge._replace(
            level=jnp.where(levelling | closing, margin, gauge.level),
            rise=rise,
            trust=jnp.where(useless, 0, trust),
            travelled=gauge.travelled + stride**2,
            rounds=jnp.where(rising, 0, gauge.rounds + closing),
            scale=jnp.where(useless, 0, scale),
        )
        state = state._replace(
            gauge=gauge,
            size=jnp.clip(size, LEAST_STEP, MOST_STEP),
            since=jnp.where(closing, REFRESH, state.since),
        )
        return Move(signal, stride, jnp.nan_to_num(astray)), state


def _turn(state: State) -> tuple[Bool[Array, ""], ...]:
    """Which the query is for: the base's level, its rise, a probe, or the round's end."""
    levelling = jnp.isnan(state.gauge.level)
    rising = ~levelling & (state.gauge.rounds >= RISE_EVERY)
    over = (state.since + 1 >= REFRESH) | (state.gauge.travelled > TRAVEL)
    return levelling, rising, ~(levelling | rising | over), over & ~(levelling | rising)


def _measures(state: State) -> Bool[Array, ""]:
    return (state.gauge.trust > 0) & (state.left > POLISH // 2)


def _over_its_size(value: Array, scale: Array, counts: Array) -> tuple[Array, Array]:
    """A value over the running root mean square of those that count, and the next of that."""
    size = jnp.where(scale > 0, scale, jnp.abs(value))
    sized = jnp.clip(ratio(value, size), -LOUDEST, LOUDEST)
    return sized, jnp.where(counts, size * jnp.sqrt(1 + SCALE_RATE * (sized**2 - 1)), scale)
