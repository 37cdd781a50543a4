"""Read the checkpoints of PyTorch before 1.6, in which the paper's networks were published.

Since 2.16, PyTorch opens them only in the mode that runs their code. Such a file is five pickles:
a magic number, a version, facts about the machine, the content, and the keys of its storages. Each
storage follows in that order, as its number of elements in 8 bytes and then the elements.
"""

import os
from typing import IO, Any

import jax.numpy as jnp
import numpy as np

from basar_victims.pickles import ALLOWED, PlainUnpickler

MAGIC = 0x1950A86A20F9469CFC6C
STORAGES: dict[str, Any] = {
    "Double": np.float64,
    "Float": np.float32,
    "Half": np.float16,
    "BFloat16": jnp.bfloat16,
    "Long": np.int64,
    "Int": np.int32,
    "Short": np.int16,
    "Char": np.int8,
    "Byte": np.uint8,
    "Bool": np.bool_,
}


def read_legacy(file: IO[bytes]) -> Any:
    """A checkpoint's content, with NumPy arrays for its tensors."""
    if PlainUnpickler(file).load() != MAGIC:
        raise ValueError("it does not begin as one")
    for _ in ("version", "machine"):
        PlainUnpickler(file).load()
    unpickler = _Unpickler(file)
    content = unpickler.load()
    for key in PlainUnpickler(file).load():
        storage = unpickler.storages.pop(key)
        count, stored = int.from_bytes(file.read(8), "little"), file.read(storage.nbytes)
        if count != len(storage) or len(stored) != storage.nbytes:
            raise EOFError("it is cut short")
        storage[:] = np.frombuffer(stored, storage.dtype)  # the tensors are views of it
    if unpickler.storages:
        raise EOFError("some of its tensors have no values")
    return content


def _tensor(storage: np.ndarray, offset: int, shape: tuple, strides: tuple, *_: Any) -> np.ndarray:
    """NumPy refuses a view that reaches outside its storage."""
    size = storage.itemsize
    return np.ndarray(shape, storage.dtype, storage, size * offset, [size * n for n in strides])


class _Unpickler(PlainUnpickler):
    allowed = ALLOWED | {
        ("collections", "Counter"): dict,  # a learning rate's milestones
        ("torch", "Size"): tuple,
        ("torch", "device"): lambda *_: None,
        ("torch._utils", "_rebuild_tensor"): _tensor,
        ("torch._utils", "_rebuild_tensor_v2"): _tensor,
        ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
        **{(home, f"{kind}Storage"): kind for kind in STORAGES for home in ("torch", "torch.cuda")},
    }

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.storages: dict[str, np.ndarray] = {}
        self.bytes_left = os.fstat(file.fileno()).st_size

    def persistent_load(self, reference: Any) -> np.ndarray:
        _, kind, key, _device, count, view = reference
        if key not in self.storages:
            self.bytes_left -= count * np.dtype(STORAGES[kind]).itemsize
            if self.bytes_left < 0:
                raise EOFError("it is cut short")
            self.storages[key] = np.zeros(count, STORAGES[kind])
        _, start, length = view or (None, 0, count)
        return self.storages[key][start : start + length]
