"""Set up a process that is basar's own: a command, or a Ray worker. The user's settings stand."""

import gc
import os
import warnings
from importlib.metadata import version

import platformdirs

CACHE_BYTES = 2**30
ENVIRONMENT = {
    # By default JAX takes most of a GPU's memory at once, leaving none for a PyTorch victim.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # PyTorch's idle threads would spin for milliseconds after each call, on the engine's cores.
    "GOMP_SPINCOUNT": "3000",
    "KMP_BLOCKTIME": "0",
}


def prepare_process() -> None:
    prepare_environment()
    compile_sooner()
    keep_compiled_code()
    gc.set_threshold(10_000)  # at Python's 700, a tenth of a short command goes to collecting


def prepare_environment() -> None:
    """These are read when JAX first uses a GPU, and when PyTorch is imported."""
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)


def compile_sooner() -> None:
    """The older emitter that the engine uses on a CPU (see `lanes.py`), for all other code too."""
    flags, name = os.environ.get("XLA_FLAGS", ""), "--xla_cpu_use_fusion_emitters"
    if version("jaxlib").startswith("0.10.") and name not in flags:
        os.environ["XLA_FLAGS"] = f"{name}=false {flags}"


def keep_compiled_code() -> None:
    """Keep what JAX compiles in the user's cache folder, and drop the least used past 1 GiB.

    JAX compiles anew whatever it cannot read there, and goes on if it cannot write.
    """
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
        # JAX dates an entry after writing it. One that a killed process left undated may be cut
        # short, and would stop all later writes.
        names = {file.name for file in folder.iterdir()}
        for name in names:
            if name.endswith("-cache") and name.removesuffix("cache") + "atime" not in names:
                (folder / name).unlink(missing_ok=True)
    except OSError:
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
