"""Processes that share a folder keep out of each other's way with `flock`."""

import sys
import tempfile
from pathlib import Path


def require_flock(folder: Path) -> None:
    """Refuse a folder in which files cannot be locked.

    There `filelock` would wait for ever: it takes some errors for another process's lock, and on
    others it falls back to a marker file, which a killed job leaves behind.
    """
    if sys.platform == "win32":  # which has locks of its own
        return
    import fcntl

    # No other process has this file, so any failure to lock it is the file system's.
    with tempfile.TemporaryFile(dir=folder, prefix=".", suffix=".partial") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            raise ValueError(
                f"{folder} is on a file system without flock ({error.strerror}): choose an --out "
                "on another, or have this one mounted with locks (on Lustre, -o flock)"
            ) from error
