"""The loops around the driver's step: one compiled whole, and one paced from Python."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from basar_jax import driver
from basar_jax.driver import Batch, Cases, Job, Result, Search
from basar_jax.subset import skips_work
from basar_jax.victim import HostVictim, Victim

PACE = 0.5  # seconds of compiled steps between two visits to Python
GPU_BLOCK = 16
LEAST_PER_LANE = 8
# They halve the time to compile a step's small kernels, and cost about 4% of their speed.
QUICK_COMPILE = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}


@eqx.filter_jit
def whole(job: Job, victim: Victim, chunk: int | None, batch: Batch) -> Result:
    cases, search = driver.begin(job, batch)
    search = advance(job, victim, chunk, jnp.int32(job.rules.budget), cases, search)
    return driver.finish(job, cases, search)


def advance(
    job: Job, victim: Victim, chunk: int | None, steps: Int[Array, ""], cases: Cases, search: Search
) -> Search:
    """Take about `steps` steps, or fewer if every clip is done."""
    # A GPU tests a loop's condition on the host, unless the number of turns is known.
    block = 1 if skips_work() else GPU_BLOCK

    def going(carry: tuple[Array, Search]) -> Array:
        return (carry[0] < steps) & carry[1].live.any()

    def step(_: Array, search: Search) -> Search:
        return driver.step(job, victim, chunk, cases, search)

    def turn(carry: tuple[Array, Search]) -> tuple[Array, Search]:
        return carry[0] + block, jax.lax.fori_loop(0, block, step, carry[1])

    return jax.lax.while_loop(going, turn, (jnp.int32(0), search))[1]


def paced(
    job: Job,
    victim: Victim,
    chunk: int | None,
    batch: Batch,
    devices: Sequence[Any],
    resume: Callable[[Search], Search],
    watch: Callable[[Search], None],
) -> Result:
    """Run the search a few steps at a time, in lanes of clips that advance side by side."""
    clips, mesh, host = len(batch.motions), None, isinstance(victim, HostVictim)
    if len(devices) > 1:
        if clips % len(devices):
            raise ValueError(f"{len(devices)} devices cannot share {clips} clips equally")
        mesh = jax.sharding.Mesh(np.array(devices), "clips")
        job, victim = (eqx.filter_shard(a, jax.NamedSharding(mesh, jax.P())) for a in (job, victim))
    lanes = 1 if host or mesh else _lanes(clips)

    def call(stage: Callable, shared: tuple, *batched: Any) -> Any:
        return _compiled()(stage, mesh, (job, *shared), batched)

    def go(steps: int, cases: Cases, search: Search) -> Search:
        if isinstance(victim, HostVictim):
            search, asked = call(driver.propose, (), cases, search)
            return call(driver.absorb, (), cases, search, asked, victim.labels(asked, search.live))
        return jax.block_until_ready(
            call(advance, (victim, chunk, np.array(steps, np.int32)), cases, search)
        )

    cases, searches = zip(
        *(call(driver.begin, (), part) for part in _split(batch, lanes)), strict=True
    )
    search, steps = resume(_join(searches)), 1
    searches = _split(search, lanes)
    if lanes > 1:
        go(0, cases[0], searches[0])  # compile before the threads race to
    with ThreadPoolExecutor(lanes) as threads:
        while np.any(search.live):
            began = time.perf_counter()
            searches = tuple(
                (threads.map if lanes > 1 else map)(partial(go, steps), cases, searches)
            )
            steps = min(
                8 * steps,
                job.rules.budget,
                max(1, int(steps * PACE / (time.perf_counter() - began))),
            )
            watch(search := _join(searches))
    return _join([call(driver.finish, (), *lane) for lane in zip(cases, searches, strict=True)])


@cache
def _compiled() -> Callable:
    """`_stage` under `jit`. Options in the user's `XLA_FLAGS` go before ours."""
    has_options = jax.default_backend() == "cpu" and version("jaxlib").startswith("0.10.")
    theirs = os.environ.get("XLA_FLAGS", "")
    ours = {k: v for k, v in QUICK_COMPILE.items() if has_options and k not in theirs}
    return eqx.filter_jit(_stage, compiler_options=ours)  # type: ignore[call-overload]


def _stage(stage: Callable, mesh: jax.sharding.Mesh | None, shared: tuple, batched: tuple) -> Any:
    """`stage(*shared, *batched)`. Clips are independent, so each device runs its own loop."""
    if mesh is None:
        return stage(*shared, *batched)
    arrays, rest = eqx.partition(shared, eqx.is_array)

    def local(arrays: tuple, batched: tuple) -> Any:
        return stage(*eqx.combine(arrays, rest), *batched)

    specs = jax.P(), jax.P("clips")
    return jax.shard_map(local, mesh=mesh, in_specs=specs, out_specs=specs[1], check_vma=False)(
        arrays, batched
    )


def _lanes(clips: int) -> int:
    """A step is hundreds of small kernels, which one loop cannot spread over a CPU's cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    most = min(cores or 1, clips // LEAST_PER_LANE) if skips_work() else 1
    return max((n for n in range(1, most + 1) if clips % n == 0), default=1)


def _split(tree: Any, lanes: int) -> tuple[Any, ...]:
    if lanes == 1:
        return (tree,)
    return tuple(_on_host(lambda a, i=i: np.split(a, lanes)[i], tree) for i in range(lanes))


def _join(trees: Sequence[Any]) -> Any:
    return trees[0] if len(trees) == 1 else _on_host(lambda *parts: np.concatenate(parts), *trees)


def _on_host(function: Callable[..., np.ndarray], *trees: Any) -> Any:
    """Map a NumPy function over trees of arrays, which compiles nothing."""

    def leaf(*arrays: Array) -> Array:
        if not jnp.issubdtype(arrays[0].dtype, jax.dtypes.prng_key):
            return jax.device_put(function(*map(np.asarray, arrays)))
        bits = leaf(*map(jax.random.key_data, arrays))
        return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(arrays[0]))

    return jax.tree.map(leaf, *trees)
