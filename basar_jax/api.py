"""The two ways to run an attack: `attack`, pure and jittable, and `run`, paced from Python."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike, Bool, Float, Int, PRNGKeyArray

from basar_jax import loops
from basar_jax.attacks import ATTACKS, DEFAULT_ATTACK, Attack
from basar_jax.driver import Batch, Job, Result, Search
from basar_jax.goal import UNTARGETED, Goal, Starts
from basar_jax.referee import Rules
from basar_jax.victim import HostVictim, Victim, VictimError
from basar_kinematics import Manifold

DEFAULT_QUERIES, DEFAULT_VOTES = 1000, 11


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
    return loops.whole(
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
    job = Job(_method(method, victim), Rules(queries, votes), manifold, pool)
    return loops.paced(job, victim, chunk, batch, devices, resume, watch)


def _method(method: Attack | str, victim: Victim) -> Attack:
    if isinstance(method, str):
        if method not in ATTACKS:
            raise ValueError(f"unknown attack {method!r}: choose from {', '.join(ATTACKS)}")
        if ATTACKS[method].transfers:
            raise ValueError(f"{method} needs a stand-in: pass Smart(surrogate) or train_mts(...)")
        return _method(ATTACKS[method](), victim)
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
