"""The two ways to run an attack: `attack`, pure and jittable, and `run`, paced from Python."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from basar_jax import driver
from basar_jax.attacks import ATTACKS, DEFAULT_ATTACK, Attack
from basar_jax.driver import Batch, Cases, Job, Result, Search
from basar_jax.goal import UNTARGETED, Goal, Starts
from basar_jax.referee import Rules
from basar_jax.subset import skips_work
from basar_jax.victim import HostVictim, Victim, VictimError
from basar_kinematics import Manifold

DEFAULT_QUERIES, DEFAULT_VOTES = 1000, 11
PACE = 0.25  # seconds of compiled steps between two visits to Python
GPU_BLOCK = 16


def attack(
    victim: Victim,
    motions: Float[ArrayLike, "clips frames joints channels"],
    labels: Int[ArrayLike, "clips"],
    *,
    manifold: Manifold,
    key: PRNGKeyArray,
    starts: tuple | None = None,
    method: Attack | str = DEFAULT_ATTACK,
    queries: int = DEFAULT_QUERIES,
    target: Int[ArrayLike, "#clips"] | int | None = None,
    mask: Bool[ArrayLike, "..."] | None = None,
    votes: int = DEFAULT_VOTES,
    chunk: int | None = None,
) -> Result:
    """Find, for each motion, a small change that fools the victim. Pure, and jittable.

    Args:
        victim: A traceable function from motions to labels or scores, or a `host_victim`. Arrays
            inside it (a `jax.tree_util.Partial`, an Equinox module) are arguments, not constants.
        manifold: What is valid, from `fit_manifold`.
        key: One random key, or one for each clip.
        starts: `(motions, labels)` or `(motions, labels, mask)` to start from. By default, the
            clips start from each other.
        method: An attack's name, or an `Attack` with its settings.
        queries: The most rows that the victim is shown for any one clip.
        target: The class to reach, for all clips or for each. By default, any wrong one.
        mask: True where an entry may change; it broadcasts against `motions`.
        votes: The size of the vote that confirms a result, if the victim's answers change.
        chunk: Rows per call of a JAX victim.
    """
    batch, pool = _inputs(motions, labels, manifold, key, starts, target, mask)
    return _attack(
        Job(_method(method, victim), Rules(queries, votes), manifold, pool), victim, chunk, batch
    )


def run(
    victim: Victim,
    motions: Float[ArrayLike, "clips frames joints channels"],
    labels: Int[ArrayLike, "clips"],
    *,
    manifold: Manifold,
    key: PRNGKeyArray,
    starts: tuple | None = None,
    method: Attack | str = DEFAULT_ATTACK,
    queries: int = DEFAULT_QUERIES,
    target: Int[ArrayLike, "#clips"] | int | None = None,
    mask: Bool[ArrayLike, "..."] | None = None,
    votes: int = DEFAULT_VOTES,
    chunk: int | None = None,
    active: Bool[ArrayLike, "clips"] | None = None,
    unsteady: bool = False,
    devices: Sequence[Any] = (),
    resume: Callable[[Search], Search] = lambda fresh: fresh,
    watch: Callable[[Search], None] = lambda search: None,
) -> Result:
    """`attack` for long jobs. It returns to Python often, so it cannot be jitted.

    A host victim is called between compiled steps: it may use JAX, and its errors surface.

    Args:
        active: Which clips to attack. The others fill a last batch up to the compiled size.
        unsteady: Whether the victim is already known to change its answers.
        devices: Devices to share the clips among, equally. By default, JAX's default device.
        resume: From the first state of the search to a saved one.
        watch: Called with the state of the search every step, or a few times a second.
    """
    batch, pool = _inputs(motions, labels, manifold, key, starts, target, mask)
    batch = batch._replace(
        active=batch.active if active is None else jnp.asarray(active),
        unsteady=batch.unsteady | unsteady,
    )
    job, mesh = Job(_method(method, victim), Rules(queries, votes), manifold, pool), None
    if len(devices) > 1:
        if len(batch.motions) % len(devices):
            raise ValueError(
                f"{len(devices)} devices cannot share {len(batch.motions)} clips equally"
            )
        mesh = jax.sharding.Mesh(np.array(devices), "clips")
        job, victim = (eqx.filter_shard(a, jax.NamedSharding(mesh, jax.P())) for a in (job, victim))

    def call(stage: Callable, shared: tuple, *batched: Any) -> Any:
        return _compiled(stage, mesh, (job, *shared), batched)

    cases, search = call(driver.begin, (), batch)
    search, steps = resume(search), 1
    while np.any(search.live):
        if isinstance(victim, HostVictim):
            search, asked = call(driver.propose, (), cases, search)
            search = call(
                driver.absorb, (), cases, search, asked, victim.labels(asked, search.live)
            )
        else:
            began = time.perf_counter()
            search = call(_advance, (victim, chunk, np.array(steps, np.int32)), cases, search)
            jax.block_until_ready(search)
            steps = min(4 * steps, max(1, int(steps * PACE / (time.perf_counter() - began))))
        watch(search)
    return call(driver.finish, (), cases, search)


@eqx.filter_jit
def _compiled(
    stage: Callable, mesh: jax.sharding.Mesh | None, shared: tuple, batched: tuple
) -> Any:
    """`stage(*shared, *batched)`. Clips are independent, so each device runs its own loop."""
    local = partial(stage, *shared)
    if mesh is None:
        return local(*batched)
    clips = jax.P("clips")
    return jax.shard_map(local, mesh=mesh, in_specs=clips, out_specs=clips, check_vma=False)(
        *batched
    )


def _advance(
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


@eqx.filter_jit
def _attack(job: Job, victim: Victim, chunk: int | None, batch: Batch) -> Result:
    cases, search = driver.begin(job, batch)
    search = _advance(job, victim, chunk, jnp.int32(job.rules.budget), cases, search)
    return driver.finish(job, cases, search)


def _method(method: Attack | str, victim: Victim) -> Attack:
    if isinstance(method, str):
        if method not in ATTACKS:
            raise ValueError(f"unknown attack {method!r}: choose from {', '.join(ATTACKS)}")
        method = ATTACKS[method]()
    if method.white_box and isinstance(victim, HostVictim):
        raise VictimError("runs outside JAX, but a white-box attack needs its gradients")
    return method


def _inputs(
    motions: Any, labels: Any, manifold: Manifold, key: Any, starts: Any, target: Any, mask: Any
) -> tuple[Batch, Starts]:
    """Check shapes, and give everything the types that the driver works in."""
    motions, labels, mask = _clips("motions", manifold, motions, labels, mask)
    if starts is not None and not (isinstance(starts, tuple) and len(starts) in (2, 3)):
        raise ValueError("starts must be a tuple: (motions, labels) or (motions, labels, mask)")
    pool = Starts(motions, labels, mask) if starts is None else _clips("starts", manifold, *starts)
    if pool.motions.shape[1:] != motions.shape[1:]:
        raise ValueError(f"starts are {pool.motions.shape[1:]} but motions {motions.shape[1:]}")
    if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.wrap_key_data(key)
    if key.shape not in ((), labels.shape):
        raise ValueError(f"give one key or {len(labels)}, not shape {key.shape}")
    keys = key if key.shape else jax.random.split(key, len(labels))
    target = jnp.asarray(UNTARGETED if target is None else target, jnp.int32)
    goal = Goal(labels, jnp.broadcast_to(target, labels.shape))
    everyone = jnp.ones(len(labels), bool)
    return Batch(motions, mask, goal, keys, everyone, ~everyone), pool


def _clips(name: str, manifold: Manifold, motions: Any, labels: Any, mask: Any = None) -> Starts:
    motions = jax.lax.stop_gradient(jnp.asarray(motions, jnp.float32))
    labels, shape = jnp.asarray(labels, jnp.int32), motions.shape
    joints, dims = len(manifold.skeleton), manifold.layout.dims
    if len(shape) != 4 or 0 in shape or shape[2] != joints or shape[3] < dims:
        raise ValueError(
            f"{name} must be (clips, frames, {joints} joints, {dims} or more channels), not {shape}"
        )
    if labels.shape != shape[:1]:
        raise ValueError(f"{name} has {shape[0]} clips, but their labels have shape {labels.shape}")
    mask = None if mask is None else jnp.broadcast_to(jnp.asarray(mask, bool), shape)
    return Starts(motions, labels, mask)
