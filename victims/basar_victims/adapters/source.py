"""Find a user's function by `FILE.py:NAME` or `module:NAME`.

The `process:` worker runs this file too, under the user's own Python, which may be as old as 3.7.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any


def split(where: str) -> tuple[str, str]:
    source, _, name = where.rpartition(":")
    if not source or not name:
        raise ValueError("expected FILE.py:NAME or module:NAME after the kind")
    return source, name


def is_file(source: str) -> bool:
    return source.lower().endswith(".py")


def find(where: str) -> tuple[Any, Path | None]:
    """The named callable, and the file that defines it."""
    source, name = split(where)
    if is_file(source) and not Path(source).is_file():
        raise ValueError(f"there is no file {source}")
    try:
        module = _run(Path(source).resolve()) if is_file(source) else _import(source)
    except (Exception, SystemExit) as error:
        raise ValueError(f"importing {source} raised {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        raise ValueError(f"{source} defines no {name!r}")
    if not callable(getattr(module, name)):
        raise ValueError(f"{name!r} in {source} is not callable")
    file = getattr(module, "__file__", None)
    return getattr(module, name), Path(file) if file else None


def _import(module: str) -> Any:
    sys.path.append(str(Path.cwd()))  # as `python -m` would find it
    return importlib.import_module(module)


def _run(path: Path) -> Any:
    sys.path.insert(0, str(path.parent))  # for its neighbours, as `python FILE.py` would
    spec: Any = importlib.util.spec_from_file_location(f"basar_victim_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
