"""The rows of one call of a victim: more while there is room, and fewer when memory runs out."""

import gc
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
import psutil
from jaxtyping import Int

from basar_kinematics.platforms import out_of_memory

Value = TypeVar("Value")

FIRST_ROWS = 4
VICTIM_SHARE = 0.5  # of the memory that is to be had


class Chunk:
    """Rows per call. The size is halved for good whenever memory runs out.

    What a victim outside JAX needs cannot be known beforehand, and asking for too much may get the
    process killed. So with no `size` its calls start small, and each is measured: the size doubles
    while twice the memory of the last call would fit.
    """

    def __init__(self, size: int | None = None) -> None:
        self.size = size or FIRST_ROWS
        self.growing = size is None

    def fitting(self, rows: int, call: Callable[[int], Value]) -> Value:
        """`call(size)`, for a size of at most `rows`. It must be safe to repeat."""
        while True:
            size = min(self.size, rows)
            gauge = _Gauge() if self.growing and size == self.size else None
            try:
                value = jax.block_until_ready(call(size))
            except Exception as error:
                if size == 1 or not out_of_memory(error):
                    raise
            else:
                if gauge is not None:
                    # The first call also loads libraries, so its memory says little.
                    self.growing = size <= FIRST_ROWS or gauge.twice_fits()
                    self.size = 2 * size if self.growing else size
                return value
            self._halve(size)  # only out here, since the error holds on to the call's arrays

    def in_parts(self, rows: Int[np.ndarray, "rows"], call: Callable[[Any], Value]) -> list[Value]:
        """`call` on one part of the rows after another. No part is answered twice."""

        def first(size: int) -> tuple[int, Value]:
            return size, call(rows[:size])

        parts = []
        while len(rows):
            size, part = self.fitting(len(rows), first)
            parts.append(part)
            rows = rows[size:]
        return parts

    def making_room(self, rows: int, work: Callable[[], Value]) -> Value:
        """The engine's own `work`, which may need memory that the victim's calls have taken."""
        try:
            return work()
        except Exception as error:
            if not out_of_memory(error):
                raise
        self._halve(min(self.size, rows))
        try:
            return work()
        except Exception as error:
            if not out_of_memory(error):
                raise
            raise MemoryError(
                f"a search of {rows} clips does not fit in memory beside its victim: give a "
                f"smaller --batch or --chunk ({error})"
            ) from error

    def _halve(self, size: int) -> None:
        self.size = max(size // 2, 1)
        self.growing = False
        gc.collect()
        if cuda := _pytorch_cuda():
            cuda.empty_cache()  # PyTorch keeps what it has freed, and JAX cannot use that


class _Gauge:
    """The memory that one call takes: the host's, and PyTorch's on each GPU."""

    def __init__(self) -> None:
        if cuda := _pytorch_cuda():
            cuda.empty_cache()  # what is in the cache afterwards is then this call's
        self.resident = psutil.Process().memory_info().rss
        self.peak = _peak_resident()
        self.available = psutil.virtual_memory().available

    def twice_fits(self) -> bool:
        peak = _peak_resident()
        # A call that sets no new peak has taken less than the process had before.
        taken = peak - self.resident if peak > self.peak else 0
        pools = [(taken, self.available)]
        if cuda := _pytorch_cuda():
            for device in filter(cuda.memory_reserved, range(cuda.device_count())):
                cached = cuda.memory_reserved(device) - cuda.memory_allocated(device)
                pools.append((cached, cached + cuda.mem_get_info(device)[0]))
        return all(2 * taken <= VICTIM_SHARE * available for taken, available in pools)


def _pytorch_cuda() -> Any:
    """`torch.cuda`, if anything in this process has used it."""
    torch = sys.modules.get("torch")
    return torch.cuda if torch is not None and torch.cuda.is_initialized() else None


def _peak_resident() -> int:
    """The most bytes of memory that this process has held."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
