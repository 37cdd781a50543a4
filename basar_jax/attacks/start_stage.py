"""The stage before every search: find a motion that fools the victim, and bisect to the boundary.

Candidates come in turn, the clip's seed first. Each is asked about at the size of the best motion
so far, so one that cannot beat it costs a single query. A seed that fails is scaled up a few times,
since it may be another victim's result. If none fools the victim, all are tried
again, exaggerated.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from basar_jax.batching import select
from basar_jax.problem import SEED, Problem

ROUNDS = 4  # through all candidates,
EXAGGERATION = 1.5  # each at this many times the size of the last
SEED_SCALES = (1, 1.03, 1.1, 1.25, 1.6, 2.5)
TO_BEAT = 0.97  # a candidate is first asked about at this share of the best distance
MOST_BISECTIONS = 24
ENOUGH = 30  # a seed that took this many queries has been compared with the starts already


class StartRule(NamedTuple):
    """How an attack wants to be started.

    Attributes:
        candidates: How many starts to compare. With 0, the attack finds its own way.
        precision: Bisect until the boundary is known to this share of its distance.
    """

    candidates: int
    precision: float


class Bracket(NamedTuple):
    """The boundary lies between two shares of a change. The share `far` fools the victim."""

    near: Float[Array, ""]
    far: Float[Array, ""]

    @staticmethod
    def whole() -> "Bracket":
        return Bracket(near=jnp.float32(0), far=jnp.float32(1))

    @property
    def middle(self) -> Float[Array, ""]:
        return (self.near + self.far) / 2

    def halved(self, fooled: Bool[Array, ""]) -> "Bracket":
        """After the answer about `middle`."""
        return select(fooled, self._replace(far=self.middle), self._replace(near=self.middle))


class StartStage(NamedTuple):
    """Where the stage stands.

    Attributes:
        tried: The candidates that have had their turn. The seed is not counted.
        answers: About the present candidate. The first is about its whole change.
        misses: Of the seed's scales.
        to_beat: The best distance when its turn came.
        found: The stage has ended with a start; `failed`, without one.
    """

    tried: Int[Array, ""]
    answers: Int[Array, ""]
    misses: Int[Array, ""]
    bracket: Bracket
    to_beat: Float[Array, ""]
    found: Bool[Array, ""]
    failed: Bool[Array, ""]


def begin(rule: StartRule, problem: Problem, best: Float[Array, ""]) -> StartStage:
    """The stage's first state. `best` is the seed's distance, if that has fooled the victim."""
    first = jnp.where(problem.seeded & (rule.candidates > 0), SEED, 0).astype(jnp.int32)
    going_on = (problem.spent >= ENOUGH) & (best < jnp.inf)
    return _turn_of(jnp.where(going_on, rule.candidates, first), rule, problem.usable, best)


def number(stage: StartStage, problem: Problem) -> Int[Array, ""]:
    """The present candidate."""
    return jnp.where(stage.tried == SEED, SEED, stage.tried % jnp.maximum(problem.usable, 1))


def factor(stage: StartStage, problem: Problem, distance: Float[Array, ""]) -> Float[Array, ""]:
    """The multiple of the present candidate's change to ask about, given its own distance."""
    rounds = jnp.maximum(stage.tried, 0) // jnp.maximum(problem.usable, 1)
    scale = EXAGGERATION**rounds * jnp.array(SEED_SCALES)[stage.misses]
    whole = jnp.minimum(scale, TO_BEAT * stage.to_beat / distance)
    return whole * jnp.where(stage.answers == 0, 1, stage.bracket.middle)


def tell(
    rule: StartRule,
    usable: Int[Array, ""],
    stage: StartStage,
    fooled: Bool[Array, ""],
    best: Float[Array, ""],
) -> StartStage:
    first = stage.answers == 0
    bracket = select(first, stage.bracket, stage.bracket.halved(fooled))
    precise = bracket.far - bracket.near <= rule.precision * bracket.far
    over = (first & ~fooled) | precise | (stage.answers >= MOST_BISECTIONS)
    going = stage._replace(answers=stage.answers + 1, bracket=bracket)
    after = select(over, _turn_of(stage.tried + 1, rule, usable, best), going)
    short = (stage.tried == SEED) & first & ~fooled & (best == jnp.inf)
    larger = stage._replace(misses=stage.misses + 1)
    return select(short & (larger.misses < len(SEED_SCALES)), larger, after)


def _turn_of(
    tried: Int[Array, ""], rule: StartRule, usable: Int[Array, ""], best: Float[Array, ""]
) -> StartStage:
    enough = (best < jnp.inf) & (tried >= jnp.minimum(rule.candidates, usable))
    found = enough | (rule.candidates == 0)
    return StartStage(
        tried=tried,
        answers=jnp.int32(0),
        misses=jnp.int32(0),
        bracket=Bracket.whole(),
        to_beat=best,
        found=found,
        failed=~found & (tried >= ROUNDS * usable),
    )
