"""How the engine asks a victim, and reads its answers."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback
from jaxtyping import Array, Bool, Float, Int

from basar_jax.subset import on_subset, skips_work

Victim = Callable[[Any], Any]
"""From `(batch, frames, joints, channels)` to labels `(batch,)` or scores `(batch, classes)`."""

NO_LABEL = -1  # stands for NaN scores, or a label that is no class number
CPU_CHUNK, ACCELERATOR_CHUNK = 8, 1024


class VictimError(ValueError):
    """The victim raised, or answered with something that is neither labels nor scores."""


class SurrogateError(ValueError):
    """The same, of a transfer attack's surrogate."""


def read_labels(answer: Any, rows: int, xp: ModuleType = jnp) -> Any:
    """The labels in a victim's answer about `rows` motions; `NO_LABEL` where there is none."""
    expected = f"labels ({rows},) or scores ({rows}, classes)"
    try:
        answer = xp.asarray(answer)
    except (TypeError, ValueError, RuntimeError) as error:
        raise VictimError(f"returned {type(answer).__name__}, not {expected}: {error}") from error
    if not (jnp.issubdtype(answer.dtype, jnp.number) or answer.dtype == bool):
        raise VictimError(f"returned values of type {answer.dtype}, not {expected}")
    if answer.ndim not in (1, 2) or len(answer) != rows or 0 in answer.shape:
        raise VictimError(f"returned shape {answer.shape}, not {expected}")
    if answer.ndim == 1:
        is_label = (answer >= 0) & (answer < 2.0**24) & (answer == xp.floor(answer * 1.0))
        return xp.where(is_label, answer, NO_LABEL).astype(np.int32)
    if answer.shape[1] == 1:
        raise VictimError(f"returned a single column, {answer.shape}: return {expected}")
    return xp.where(xp.isnan(answer).any(1), NO_LABEL, answer.argmax(1)).astype(np.int32)


@dataclass(frozen=True, eq=False)
class HostVictim:
    """A Python function as a victim: NumPy in, anything array-like out. See `host_victim`."""

    function: Victim

    def __call__(self, motions: Float[Array, "clips ..."]) -> Int[Array, "clips"]:
        return predict(self, motions)

    def labels(self, motions: Any, live: Any) -> Int[np.ndarray, "clips"]:
        """Ask about the live rows only."""
        live = np.asarray(live)
        labels, rows = np.zeros(len(live), np.int32), np.asarray(motions)[live]
        if len(rows):
            labels[live] = read_labels(call(self.function, rows), len(rows), np)
        return labels


def host_victim(function: Victim) -> HostVictim:
    """Wrap any Python function so that `attack` and `run` can query it.

    `attack` reaches it through a host callback, also inside your own `jit`; there it must not
    itself use JAX. `run` calls it between compiled steps, where it may do anything.
    """
    return HostVictim(function)


def call(victim: Victim, motions: Any) -> Any:
    """The victim's answer. Whatever it raises becomes a `VictimError`."""
    try:
        with jax.default_matmul_precision("highest"):  # TF32 would flip labels at the boundary
            return victim(motions)
    except jax.errors.JAXTypeError as error:
        raise VictimError(
            f"cannot be traced by JAX ({type(error).__name__}): use it as a host victim"
        ) from error
    except Exception as error:
        raise VictimError(f"raised {type(error).__name__}: {error}") from error


def chunk_of(victim: Victim, chunk: int | None) -> int:
    """Rows per call: as asked, or on a CPU the victim's own `cpu_chunk`, or the default."""
    if chunk is not None:
        return chunk
    return getattr(victim, "cpu_chunk", CPU_CHUNK) if skips_work() else ACCELERATOR_CHUNK


def predict(
    victim: Victim,
    motions: Float[Array | np.ndarray, "clips frames joints channels"],
    live: Bool[Array | np.ndarray, "clips"] | None = None,
    chunk: int | None = None,
) -> Int[Array, "clips"]:
    """The victim's label for each live motion, and -1 where it gave none. Traceable."""
    live = jnp.ones(len(motions), bool) if live is None else jnp.asarray(live)
    labels = jnp.zeros(len(motions), jnp.int32)
    if isinstance(victim, HostVictim):
        shape = jax.ShapeDtypeStruct(labels.shape, labels.dtype)
        return io_callback(victim.labels, shape, motions, live)

    def ask(rows: Array, _: Array) -> Array:
        return read_labels(call(victim, rows), len(rows))

    return on_subset(ask, live, jnp.asarray(motions), labels, chunk_of(victim, chunk))
