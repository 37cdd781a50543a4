"""Fit the batch and the victim's calls to the device's memory, and compiled code to the host's."""

import gc
import math
from pathlib import Path
from typing import Any

import jax

from basar_jax.victim.answers import Access
from basar_jax.victim.asking import default_chunk, steps_of
from basar_jax.victim.chunks import VICTIM_SHARE
from basar_jax.victim.model import Victim
from basar_kinematics.platforms import on_cpu

CPU_BATCH, MOST_BATCH = 64, 1024
ENGINE_COPIES = 100  # the search's state and working memory, in copies of a clip
ENGINE_SHARE = 0.25  # of the device's memory
LIVE_LAYERS = 4  # without gradients, this many of the victim's largest arrays exist at a time
MAPPINGS, MOST_MAPPINGS = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
MAPPINGS_SHARE = 0.75


def memory_of(device: Any = None) -> int | None:
    """The bytes that JAX may use on an accelerator. None on a CPU, where they seldom run out."""
    if on_cpu():
        return None
    return ((device or jax.local_devices()[0]).memory_stats() or {}).get("bytes_limit")


def batch_for(shape: tuple[int, ...], memory: int | None) -> int:
    """How many clips of this shape to attack at once on one device."""
    if memory is None:
        return CPU_BATCH
    fit = ENGINE_SHARE * memory / (ENGINE_COPIES * 4 * math.prod(shape))
    return min(_power_of_two(fit), MOST_BATCH)


def chunk_for(
    victim: Victim, shape: tuple[int, ...], access: Access, memory: int | None
) -> int | None:
    """Rows per call for clips of this shape. None outside JAX, where only calls can show it."""
    if victim.on_host:
        return None
    if memory is None:
        return default_chunk(victim)
    made = (array.aval for step in steps_of(victim, shape) for array in step.outvars)
    sizes = [0, *(a.size * a.dtype.itemsize for a in made if isinstance(a, jax.core.ShapedArray))]
    needed = sum(sizes) if access == Access.GRADIENTS else LIVE_LAYERS * max(sizes)
    return min(_power_of_two(VICTIM_SHARE * memory / max(needed, 1)), default_chunk(victim))


def make_room_for_code() -> None:
    """Drop all that JAX has compiled, if compiling another search might end the process.

    Each of a CPU's kernels is mapped into memory by itself, and a search has thousands. Linux
    often allows 65,530 mappings, which a sweep passes after about 30 victims. XLA then aborts.
    """
    if not MOST_MAPPINGS.exists():  # only Linux has it
        return
    if MAPPINGS.read_bytes().count(b"\n") > MAPPINGS_SHARE * int(MOST_MAPPINGS.read_text()):
        jax.clear_caches()
        gc.collect()


def _power_of_two(most: float) -> int:
    return 2 ** int(math.log2(max(most, 1)))
