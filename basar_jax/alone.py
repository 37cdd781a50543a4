"""Ask about each result alone, to find a victim whose answers depend on the rest of the batch.

A result that fails alone may only have met rounding or noise. For a steady victim it is asked about
a little further out, and for a random one again and again as it is. If it fails every time, the
victim depends on its batch. If the budget ends before that is settled, the result is withdrawn.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from basar_jax.answers import Access
from basar_jax.batching import select
from basar_jax.chunks import Chunk
from basar_jax.driver import Batch
from basar_jax.goal import Goal
from basar_jax.referee import Status
from basar_jax.result import Result, unmeasured
from basar_jax.victim import Query, Victim, ask, ask_host, on_host

KEPT_BACK = 2  # queries of each clip's budget
FURTHER = 0.02
RANDOM_TRIES, FEWEST_TRIES = 12, 4  # the second, where the budget allows no more
CAUSE = (
    "answers a motion differently alone and in a batch, so no result would hold. The usual cause "
    "is batch norm left in training mode: call model.eval(), or use its running statistics"
)


class Trial(NamedTuple):
    """`failures` counts each result's failures alone, while it is `open`."""

    result: Result
    failures: Int[Array, "clips"]
    open: Bool[Array, "clips"]


_ask = eqx.filter_jit(ask)


def tested(victim: Victim, batch: Batch, budget: int, result: Result, stepwise: bool) -> Result:
    """The result after this test, which is traceable unless `stepwise`."""

    def turn(trial: Trial) -> Trial:
        asked = query(trial, batch.motions)
        if stepwise and on_host(victim):
            answer = ask_host(victim, asked, Access.LABELS, Chunk(1))
        else:
            answer = _ask(victim, asked, Access.LABELS, 1)
        return tell(trial, batch.motions, batch.goal, budget, answer.label)

    trial = Trial(result, jnp.zeros_like(result.queries), result.success)
    if not stepwise:
        return jax.lax.while_loop(lambda trial: trial.open.any(), turn, trial).result
    while np.any(np.asarray(trial.open)):
        trial = turn(trial)
    return trial.result


@jax.jit
def query(trial: Trial, originals: Float[Array, "clips frames joints channels"]) -> Query:
    found = trial.result.adversarial
    return Query(
        select(
            (trial.failures > 0) & ~trial.result.unsteady,
            found + FURTHER * (found - originals),
            found,
        ),
        trial.open,
    )


@jax.jit
def tell(
    trial: Trial,
    originals: Float[Array, "clips frames joints channels"],
    goal: Goal,
    budget: int,
    labels: Int[Array, "clips"],
) -> Trial:
    result, failed = trial.result, trial.open & ~goal.met(labels)
    queries, failures = result.queries + trial.open, trial.failures + failed
    tries = jnp.where(queries >= budget, FEWEST_TRIES, RANDOM_TRIES)
    convicted = failed & (failures >= jnp.where(result.unsteady, tries, KEPT_BACK))
    ended = convicted | (failed & (queries >= budget))
    result = result._replace(queries=queries)
    withdrawn = result._replace(
        adversarial=originals,
        adversarial_label=result.clean_label,
        status=jnp.where(convicted, Status.BATCH_DEPENDENT, Status.UNCONFIRMED).astype(jnp.int32),
        curve=jnp.full_like(result.curve, jnp.inf),
        **unmeasured(
            {
                name: getattr(result, name)
                for name in ("success", "metrics", "distance", "converged", "rate")
            }
        ),
    )
    return Trial(select(ended, withdrawn, result), failures, failed & ~ended)
