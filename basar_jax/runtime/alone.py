"""Ask about each result alone, to find a victim whose answers depend on the rest of the batch.

A result that fails alone may only have met rounding or noise. For a steady victim it is asked about
a little further out, and for a random one again and again as it is. If it fails every time, the
victim depends on its batch. If the budget ends before that is settled, the result is withdrawn.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from basar_jax.batching import select
from basar_jax.goal import Goal
from basar_jax.referee.ledger import Status
from basar_jax.runtime.driver import Batch
from basar_jax.runtime.result import Result, unmeasured
from basar_jax.victim.answers import Access
from basar_jax.victim.asking import Query, ask, ask_now
from basar_jax.victim.chunks import Chunk
from basar_jax.victim.model import Victim

KEPT_BACK = 2  # queries of each clip's budget
FURTHER = 0.02
RANDOM_TRIES = 12
FEWEST_TRIES = 4  # where the budget allows no more
CAUSE = (
    "answers a motion differently alone and in a batch, so no result would hold. If its batch norm "
    "is in training mode, call model.eval(). Otherwise pass chunk=1, to ask one row at a time"
)


class Trial(NamedTuple):
    """`failures` counts each result's failures alone, while it is `open`."""

    result: Result
    failures: Int[Array, "clips"]
    open: Bool[Array, "clips"]


def tested(victim: Victim, batch: Batch, budget: int, result: Result, traced: bool) -> Result:
    """The result after this test. If `traced`, it can be a part of a compiled program."""
    if victim.row_wise:
        return result

    def turn(trial: Trial) -> Trial:
        asked = query(trial, batch.motions)
        if traced:
            answer = ask(victim, asked, Access.LABELS, 1)
        else:
            answer = ask_now(victim, asked, Access.LABELS, Chunk(1))
        return tell(trial, batch.motions, batch.goal, budget, answer.label)

    trial = Trial(result, jnp.zeros_like(result.queries), result.success)
    if traced:
        return jax.lax.while_loop(lambda trial: trial.open.any(), turn, trial).result
    while np.any(np.asarray(trial.open)):
        trial = turn(trial)
    return trial.result


@jax.jit
def query(trial: Trial, originals: Float[Array, "clips frames joints channels"]) -> Query:
    found = trial.result.adversarial
    further = found + FURTHER * (found - originals)
    may_be_rounding = (trial.failures > 0) & ~trial.result.unsteady
    return Query(select(may_be_rounding, further, found), trial.open)


@jax.jit
def tell(
    trial: Trial,
    originals: Float[Array, "clips frames joints channels"],
    goal: Goal,
    budget: int,
    labels: Int[Array, "clips"],
) -> Trial:
    result, failed = trial.result, trial.open & ~goal.met(labels)
    queries = result.queries + trial.open
    failures = trial.failures + failed
    tries = jnp.where(queries >= budget, FEWEST_TRIES, RANDOM_TRIES)
    convicted = failed & (failures >= jnp.where(result.unsteady, tries, KEPT_BACK))
    ended = convicted | (failed & (queries >= budget))
    result = result._replace(queries=queries)
    measures = "success", "metrics", "distance", "converged", "rate"
    withdrawn = result._replace(
        adversarial=originals,
        adversarial_label=result.clean_label,
        status=jnp.where(convicted, Status.BATCH_DEPENDENT, Status.UNCONFIRMED).astype(jnp.int32),
        curve=jnp.full_like(result.curve, jnp.inf),
        **unmeasured({name: getattr(result, name) for name in measures}),
    )
    return Trial(select(ended, withdrawn, result), failures, failed & ~ended)
