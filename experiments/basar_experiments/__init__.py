"""Data sets, commands, run folders and reports."""

import importlib
from typing import Any

# Imported when first used, so that `basar --help` does not wait for JAX.
_HOMES = {
    "Dataset": "data",
    "assess": "protocol.in_memory",
    "defend": "defending",
    "measure": "runs.in_memory",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
