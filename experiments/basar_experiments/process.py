"""Set up a process that is basar's own: a command, or a Ray worker. The user's settings stand."""

import gc
import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

CACHE_BYTES = 2**30
CACHE_ERROR = "Error (reading|writing) persistent compilation cache"  # how JAX's warning begins
# PyTorch's idle threads would spin for milliseconds after each call, on the engine's cores.
ENVIRONMENT = {"GOMP_SPINCOUNT": "3000", "KMP_BLOCKTIME": "0"}


def prepare_process() -> None:
    prepare_environment()
    keep_compiled_code()
    gc.set_threshold(10_000)  # at Python's 700, a tenth of a short command goes to collecting


def prepare_environment() -> None:
    """These are read when PyTorch is imported."""
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)


def keep_compiled_code() -> None:
    """Keep what JAX compiles in the user's cache folder, and drop the least used past 1 GiB."""
    import jax  # only now, so that `basar --help` does not wait for it

    settings = jax.config.values
    if (
        settings["jax_compilation_cache_dir"] is not None
        or not settings["jax_enable_compilation_cache"]
    ):
        return
    folder = platformdirs.user_cache_path("basar", appauthor=False) / "compiled"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)  # it holds code, so it is no one else's
    except OSError:
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    _empty_when_damaged(folder)


def _empty_when_damaged(folder: Path) -> None:
    """JAX only warns of an entry that is damaged, and would compile it anew for ever after."""
    show = warnings.showwarning

    def heed(message: Warning | str, *where: Any, **more: Any) -> None:
        if not re.match(CACHE_ERROR, str(message)):
            show(message, *where, **more)
        elif "Timeout" not in str(message):  # then it is only busy
            for file in folder.glob("[!.]*"):  # the hidden one is its lock
                with suppress(OSError):
                    file.unlink()

    warnings.filterwarnings("always", CACHE_ERROR)
    warnings.showwarning = heed
