"""The loops around the driver's step: one compiled as a whole, and one driven from Python."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from basar_jax import alone, driver
from basar_jax.answers import Access
from basar_jax.driver import Batch, Fixed, Search, Shared
from basar_jax.lanes import Lanes, join
from basar_jax.result import Result, finish
from basar_jax.victim import Victim, ask, ask_host, on_host
from basar_kinematics.platforms import on_cpu

PACE = 0.5  # seconds of compiled steps between two visits to Python
GPU_BLOCK = 16


@eqx.filter_jit
def run_compiled(shared: Shared, victim: Victim, chunk: int | None, batch: Batch) -> Result:
    fixed, search = driver.begin(shared, batch)
    go = partial(advance, shared, victim, chunk, np.array(False))
    if every := shared.method.pool_every:

        def turn(search: Search) -> Search:
            search = go(jnp.int32(every), fixed, search)
            pooled = driver.lessons(shared, fixed, search)
            return driver.learn(shared, pooled, fixed, search, pooled[0])

        search = jax.lax.while_loop(lambda search: search.live.any(), turn, search)
    else:
        search = go(shared.rules.budget, fixed, search)
    return finish(shared, fixed, search)


def advance(
    shared: Shared,
    victim: Victim,
    chunk: int | None,
    unsteady: Bool[Any, ""],
    steps: Int[Array, ""],
    fixed: Fixed,
    search: Search,
) -> Search:
    """Take about `steps` steps, or fewer if every clip is done."""
    # A GPU tests a loop's condition on the host, unless the number of turns is known.
    block = 1 if on_cpu() else shared.method.pool_every or GPU_BLOCK

    def going(carry: tuple[Array, Search]) -> Array:
        return (carry[0] < steps) & carry[1].live.any()

    def step(_: Array, search: Search) -> Search:
        return driver.step(shared, victim, chunk, unsteady, fixed, search)

    def turn(carry: tuple[Array, Search]) -> tuple[Array, Search]:
        return carry[0] + block, jax.lax.fori_loop(0, block, step, carry[1])

    return jax.lax.while_loop(going, turn, (jnp.int32(0), search))[1]


def run_stepwise(
    shared: Shared,
    victim: Victim,
    chunk: int | None,
    batch: Batch,
    devices: Sequence[Any],
    resume: Callable[[Search], Search],
    watch: Callable[[Search], None],
) -> Result:
    """Run the search a few steps at a time, in lanes of clips that advance side by side."""
    host, every = on_host(victim), shared.method.pool_every
    lanes = Lanes.of(len(batch.motions), devices, threads=not host)
    shared, victim = lanes.place(shared), victim if host else lanes.place(victim)

    def go(steps: int, unsteady: np.ndarray, fixed: Fixed, search: Search) -> Search:
        if not host:
            given = shared, victim, chunk, unsteady, np.array(steps, np.int32)
            return jax.block_until_ready(lanes.call(advance, given, fixed, search))
        search, query = lanes.call(driver.propose, (shared,), fixed, search)
        answer = ask_host(victim, query, shared.method.needs, chunk)
        return lanes.call(driver.absorb, (shared, unsteady), fixed, search, query.motions, answer)

    def each(stage: Callable, given: tuple, *batched: Sequence[Any]) -> list[Any]:
        return [lanes.call(stage, given, *lane) for lane in zip(*batched, strict=True)]

    fixed, fresh = zip(*each(driver.begin, (shared,), lanes.split(batch)), strict=True)
    searches, steps, watched = lanes.split(resume(join(fresh))), 1, time.perf_counter()
    if lanes.count > 1:
        go(0, np.array(False), fixed[0], searches[0])  # compile before the threads race to
    with ThreadPoolExecutor(lanes.count) as threads:
        spread = threads.map if lanes.count > 1 else map
        while any(np.any(np.asarray(s.ledgers.phase) != driver.Phase.DONE) for s in searches):
            if every:
                taken = max(np.max(np.asarray(search.steps)) for search in searches)
                if taken and taken % every == 0:
                    lessons = each(driver.lessons, (shared,), fixed, searches)
                    pooled, own = lanes.place(join(lessons)), [part[0] for part in lessons]
                    searches = each(driver.learn, (shared, pooled), fixed, searches, own)
                steps = every - taken % every
            unsteady = np.array(any(np.any(np.asarray(s.ledgers.unsteady)) for s in searches))
            began = time.perf_counter()
            searches = list(spread(partial(go, steps, unsteady), fixed, searches))
            now = time.perf_counter()
            steps = min(8 * steps, 2**30, max(1, int(steps * PACE / (now - began))))
            if lanes.count == 1 or not every or now - watched > PACE:
                watch(join(searches))
                watched = now
    return join(each(finish, (shared,), fixed, searches))


def ask_alone(victim: Victim, batch: Batch, budget: int, result: Result, stepwise: bool) -> Result:
    """The result, after the test of `alone.py`."""

    def turn(trial: alone.Trial) -> alone.Trial:
        answer = asker(victim, alone.query(trial, batch.motions), Access.LABELS, 1)
        return alone.tell(trial, batch.motions, batch.goal, budget, answer.label)

    asker: Callable = ask_host if stepwise and on_host(victim) else _ask
    trial = alone.begin(result)
    if not stepwise:
        return jax.lax.while_loop(lambda trial: trial.open.any(), turn, trial).result
    while np.any(np.asarray(trial.open)):
        trial = turn(trial)
    return trial.result


_ask = eqx.filter_jit(ask)
