"""The child of a `process:` victim. It needs Python 3.7 or later and NumPy, and nothing else.

Each message is a length and an `.npy` file. A single text in place of an array reports an error.
"""

from __future__ import annotations

import io
import os
import signal
import struct
import sys
from pathlib import Path
from typing import IO, Any

import numpy as np

HEADER = struct.Struct("<Q")


def send(stream: IO[bytes], value: Any) -> None:
    content = io.BytesIO()
    np.save(content, np.asarray(value), allow_pickle=False)
    stream.write(HEADER.pack(content.tell()) + content.getvalue())
    stream.flush()


def receive(stream: IO[bytes]) -> np.ndarray:
    header = stream.read(HEADER.size)
    if len(header) < HEADER.size:
        raise EOFError
    return np.load(io.BytesIO(stream.read(HEADER.unpack(header)[0])), allow_pickle=False)


def class_names(answer: Any) -> np.ndarray | None:
    """An answer as a row of texts, if that is what it is."""
    try:
        values = np.asarray(answer)
    except (TypeError, ValueError, RuntimeError):
        return None
    if values.ndim != 1 or values.dtype.kind in "biuf":
        return None
    names = [name.decode() if isinstance(name, bytes) else name for name in values.tolist()]
    return np.array(names) if all(isinstance(name, str) for name in names) else None


def serve(where: str) -> None:
    import importlib

    # The pipes move to descriptors of their own, so whatever the model prints goes to stderr.
    questions, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when to stop
    source, precision = importlib.import_module("source"), importlib.import_module("precision")
    del sys.modules["source"], sys.modules["precision"]
    sys.path.remove(str(Path(__file__).resolve().parent))  # our modules must not hide the user's
    try:
        function, file = source.find(where)
    except ValueError as error:
        send(answers, str(error))
        return
    send(answers, np.frombuffer(os.fsencode(file or ""), np.uint8))
    while True:
        try:
            motions = receive(questions)
        except EOFError:
            return
        try:
            with precision.full_precision():
                answer = function(motions)
            names = class_names(answer)
            if names is not None:
                answer = names
            elif np.asarray(answer).dtype.kind not in "biuf":
                answer = f"returned {type(answer).__name__}, not an array of numbers or names"
        except Exception as error:
            answer = f"raised {type(error).__name__}: {error}"
        send(answers, answer)


if __name__ == "__main__":
    serve(sys.argv[1])
