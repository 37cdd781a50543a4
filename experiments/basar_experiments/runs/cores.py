"""Keep a Ray worker to cores of its own. Ray counts cores, but lets a worker use them all."""

import os
import random
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout


def keep_to_cores(count: int) -> list[BaseFileLock]:
    """Confine this process to `count` cores, which are its own while it holds the returned locks.

    The engine and XLA start a thread for each core that the process may use.
    """
    if sys.platform != "linux":
        return []
    folder = Path(tempfile.gettempdir()) / f"basar-cores-{os.getuid()}"
    # In a random order: containers on one host see the same cores, but not each other's locks.
    cores = list(os.sched_getaffinity(0))
    random.SystemRandom().shuffle(cores)
    held: dict[int, BaseFileLock] = {}
    for core in cores:
        if len(held) < count:
            with suppress(Timeout):
                lock = FileLock(folder / str(core))
                lock.acquire(blocking=False)
                held[core] = lock
    # If Ray was told of more cores than are free, some must be shared.
    chosen = sorted(cores, key=lambda core: core not in held)[:count]
    for thread in Path("/proc/self/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), chosen)
    return list(held.values())
