"""Ask about each result alone, to find a victim whose answers depend on the rest of the batch.

A result that fails alone may only have met rounding or noise, so it is asked about again, a little
further out. If it still fails, a steady victim stands convicted, and a random one after more tries.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from basar_jax.batching import select
from basar_jax.goal import Goal
from basar_jax.referee import Status
from basar_jax.result import Result
from basar_jax.victim import Query

KEPT_BACK = 2  # queries of each clip's budget
FURTHER = 0.02
RANDOM_TRIES = 12
CAUSE = (
    "answers a motion differently alone and in a batch, so no result would hold. The usual cause "
    "is batch norm left in training mode: call model.eval(), or use its running statistics"
)


class Trial(NamedTuple):
    """`failures` counts each result's failures alone, while it is `open`."""

    result: Result
    failures: Int[Array, "clips"]
    open: Bool[Array, "clips"]


def begin(result: Result) -> Trial:
    return Trial(result, jnp.zeros_like(result.queries), result.success)


@jax.jit
def query(trial: Trial, originals: Float[Array, "clips frames joints channels"]) -> Query:
    found = trial.result.adversarial
    return Query(
        select(trial.failures > 0, found + FURTHER * (found - originals), found), trial.open
    )


@jax.jit
def tell(trial: Trial, goal: Goal, budget: int, labels: Int[Array, "clips"]) -> Trial:
    result, failed = trial.result, trial.open & ~goal.met(labels)
    queries, failures = result.queries + trial.open, trial.failures + failed
    convicted = failed & (failures >= jnp.where(result.unsteady, RANDOM_TRIES, KEPT_BACK))
    result = result._replace(
        queries=queries,
        success=result.success & ~convicted,
        status=jnp.where(convicted, Status.BATCH_DEPENDENT, result.status),
    )
    return Trial(result, failures, failed & ~convicted & (queries < budget))
