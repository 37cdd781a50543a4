"""Size up the boundaries around the original, with one gradient for each likely class."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from basar_jax.attacks.base import Reply, norm
from basar_jax.attacks.space import ratio
from basar_jax.problem import Problem
from basar_jax.victim.answers import BEST_RIVAL, as_logits

RIVALS = 8
LEAST_DRAWS = 3  # of the original's scores, to measure their noise
LEAST_LEFT = 32  # queries; with fewer, the survey ends after its first


class Survey(NamedTuple):
    """What the answers about the original have shown.

    Attributes:
        rivals: The classes that meet the goal, and then `BEST_RIVAL`. Those that have been `asked`
            about are in the order of their `gaps`: the distances to their linearised boundaries.
        watched: The classes with the highest scores, whose `last` scores are kept.
        spread: The summed variances of those scores' changes from draw to draw.
    """

    rivals: Int[Array, "rivals"]
    gaps: Float[Array, "rivals"]
    asked: Int[Array, ""]
    watched: Int[Array, "rivals"]
    last: Float[Array, "rivals"]
    spread: Float[Array, ""]
    done: Bool[Array, ""]

    @staticmethod
    def blank() -> "Survey":
        return Survey(
            rivals=jnp.full(RIVALS, BEST_RIVAL),
            gaps=jnp.full(RIVALS, jnp.inf),
            asked=jnp.int32(0),
            watched=jnp.full(RIVALS, BEST_RIVAL),
            last=jnp.zeros(RIVALS),
            spread=jnp.float32(0),
            done=jnp.array(False),
        )

    @property
    def next_aim(self) -> Int[Array, ""]:
        return self.rivals.at[self.asked].get(mode="fill", fill_value=BEST_RIVAL)

    @property
    def noise(self) -> Float[Array, ""]:
        """A margin's standard deviation. Like a change of one score, it is made of two draws."""
        return jnp.sqrt(self.spread / jnp.maximum(self.asked - 1, 1))

    def after(self, problem: Problem, reply: Reply) -> "Survey":
        """The survey with the reply about `next_aim`."""
        assert reply.scores is not None
        assert reply.margin is not None
        assert reply.gradient is not None
        first = self.asked == 0
        logits = as_logits(reply.scores)[0]
        meets = problem.goal.met(jnp.arange(len(logits)))
        rivals = jnp.where(first, _highest(jnp.where(meets, reply.scores, -jnp.inf)), self.rivals)
        watched = jnp.where(first, _highest(reply.scores), self.watched)
        variance = jnp.var(logits[watched] - self.last, where=watched != BEST_RIVAL, ddof=1)

        gap = ratio(-reply.margin, norm(reply.gradient * problem.body.mask))
        gaps = self.gaps.at[self.asked].set(jnp.where(gap > 0, gap, jnp.inf))
        gaps = jnp.where(rivals == BEST_RIVAL, jnp.inf, gaps)
        order = jnp.argsort(gaps)  # stable, so those still to come keep their places
        survey = self._replace(
            rivals=rivals[order],
            gaps=gaps[order],
            asked=self.asked + 1,
            watched=watched,
            last=logits[watched],
            spread=self.spread + jnp.where(first, 0, jnp.nan_to_num(variance, posinf=0)),
        )
        enough = (survey.next_aim == BEST_RIVAL) & (survey.asked >= LEAST_DRAWS)
        return survey._replace(done=enough | (reply.left < LEAST_LEFT))


def _highest(scores: Float[Array, "classes"]) -> Int[Array, "rivals"]:
    top, classes = jax.lax.top_k(jnp.pad(scores, (0, RIVALS), constant_values=-jnp.inf), RIVALS)
    return jnp.where(top > -jnp.inf, classes, BEST_RIVAL)
