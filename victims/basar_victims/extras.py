"""Optional dependencies, imported only when they are used."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """The module, or an error that says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ValueError(
            f"this needs {error.name or module}: in basar's folder, run pip install '.[{extra}]'"
        ) from error
