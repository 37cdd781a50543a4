"""Errors that are the user's to fix, and get one line instead of a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

# RuntimeError is how JAX reports a device that is out of memory, or a failed callback.
EXPECTED = (ValueError, OSError, MemoryError, RuntimeError)


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__


@contextmanager
def naming(culprit: object) -> Iterator[None]:
    """Put the file or flag at fault before any complaint about input."""
    try:
        yield
    except ValueError as error:
        if str(error).startswith(str(culprit)):
            raise
        raise ValueError(f"{culprit}: {error}") from error
