"""Read a pickle of plain containers and NumPy arrays. Anything else is refused, unexecuted."""

import pickle
import re
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np


class _Dtype:
    """Stands in for `numpy.dtype`, whose own state could turn raw bytes into object pointers."""

    def __init__(self, code: str, *_: Any) -> None:
        if not re.fullmatch(r"[biufUS]\d{1,6}", code):
            raise ValueError(f"it holds an array of type {code!r}, not of numbers or text")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array(np.ndarray):
    def __setstate__(self, state: tuple) -> None:
        _, shape, kind, fortran, content = state
        checked = _from_buffer(content, kind, shape, "F" if fortran else "C")
        safe: Any = 1, checked.shape, checked.dtype, False, checked.tobytes()
        super().__setstate__(safe)


def _from_buffer(
    content: bytes | str,
    kind: _Dtype,
    shape: tuple[int, ...],
    order: Any,
    axes: tuple[int, ...] | None = None,
) -> np.ndarray:
    """Protocol 5 stores a transposed array as it lies in memory, with the order of its `axes`."""
    if type(kind) is not _Dtype or not isinstance(kind.dtype, np.dtype):
        raise ValueError("an array's type is malformed")
    values = np.frombuffer(_bytes(content), kind.dtype)
    if order == "K" and axes is not None:
        return values.reshape(shape).transpose(axes)
    return values.reshape(shape, order=order)


def _bytes(content: Any = b"", *_: Any) -> bytes:
    """Protocol 2, and Python 2, store bytes as Latin-1 text."""
    return content.encode("latin1") if isinstance(content, str) else bytes(memoryview(content))


ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): "ndarray",  # only ever an argument of _reconstruct
    ("_codecs", "encode"): _bytes,
    ("collections", "OrderedDict"): OrderedDict,
}
for _core in ("numpy.core", "numpy._core"):
    ALLOWED[f"{_core}.multiarray", "_reconstruct"] = lambda *_: _Array(0)
    ALLOWED[f"{_core}.multiarray", "scalar"] = lambda kind, content: _from_buffer(
        content, kind, (), "C"
    ).item()
    ALLOWED[f"{_core}.numeric", "_frombuffer"] = _from_buffer
for _builtins in ("builtins", "__builtin__"):
    ALLOWED |= {
        (_builtins, "set"): set,
        (_builtins, "frozenset"): frozenset,
        (_builtins, "bytes"): _bytes,
    }


class NotPlain(ValueError):
    """A pickle names something that it would have to import."""


# The Python implementation: the C one sizes a table by a number that the file states.
class PlainUnpickler(pickle._Unpickler):
    allowed: ClassVar[dict[tuple[str, str], Any]] = ALLOWED

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in self.allowed:
            raise NotPlain(
                f"it refers to {module}.{name}; only plain containers and NumPy arrays are read"
            )
        return self.allowed[module, name]


def read_pickle(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            return PlainUnpickler(file).load()
        except ValueError as error:
            raise ValueError(f"{path}: refused: {error}") from error
        except Exception as error:  # a broken pickle can raise nearly anything
            raise ValueError(
                f"{path}: not a whole pickle ({type(error).__name__}: {error})"
            ) from error
