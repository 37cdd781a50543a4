"""The compiled loops around the driver's step."""

from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from basar_jax.runtime import driver
from basar_jax.runtime.driver import Batch, Fixed, Search, Shared
from basar_jax.runtime.result import Result, finish
from basar_jax.victim.model import Victim
from basar_kinematics.platforms import on_cpu

ENDLESS = 2**31 - 2**10  # steps


@eqx.filter_jit
def run_compiled(shared: Shared, victim: Victim, chunk: int | None, batch: Batch) -> Result:
    """The whole search as one program."""
    fixed, search = driver.begin(shared, batch)
    go = partial(advance, shared, victim, chunk, np.array(False))
    if every := shared.method.pool_every:

        def turn(search: Search) -> Search:
            search = go(jnp.int32(every), fixed, search)
            pooled = driver.lessons(shared, fixed, search)
            return driver.learn(shared, pooled, fixed, search, pooled[0])

        search = jax.lax.while_loop(lambda search: search.live.any(), turn, search)
    else:
        search = go(jnp.int32(ENDLESS), fixed, search)
    return finish(shared, fixed, search)


def advance(
    shared: Shared,
    victim: Victim,
    chunk: int | None,
    random: Bool[Any, ""],
    steps: Int[Array, ""],
    fixed: Fixed,
    search: Search,
) -> Search:
    """Take about `steps` steps, or fewer if every clip is done."""
    # A GPU tests a loop's condition on the host, unless the number of turns is known.
    block = 1 if on_cpu() else driver.block_of(shared.method)

    def going(carry: tuple[Array, Search]) -> Array:
        return (carry[0] < steps) & carry[1].live.any()

    def step(_: Array, search: Search) -> Search:
        return driver.step(shared, victim, chunk, random, fixed, search)

    def turn(carry: tuple[Array, Search]) -> tuple[Array, Search]:
        taken, search = carry
        if driver.waits(shared.method):
            search = driver.tend(shared, fixed, search)
        return taken + block, jax.lax.fori_loop(0, block, step, search)

    return jax.lax.while_loop(going, turn, (jnp.int32(0), search))[1]
