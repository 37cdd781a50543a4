"""Hold PyTorch to full float32 during a query: TF32 and bfloat16 flip labels at the boundary.

The `process:` worker runs this file too, under the user's own Python, which may be as old as 3.7.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import Any

# Whatever has an `fp32_precision` since PyTorch 2.9. A setting of "none" follows the one above it,
# so parents come first.
SETTINGS = (
    "backends",
    "backends.cudnn",
    "backends.cudnn.conv",
    "backends.cudnn.rnn",
    "backends.cuda.matmul",
    "backends.mkldnn.matmul",
    "backends.mkldnn.conv",
    "backends.mkldnn.rnn",
)


@contextmanager
def full_precision() -> Iterator[None]:
    """Set only the precision flags, and put them back. PyTorch is not imported for this."""
    torch: Any = sys.modules.get("torch")
    with ExitStack() as restore:
        if torch is not None:
            _raise_precision(torch, restore)
        yield


def _raise_precision(torch: Any, restore: ExitStack) -> None:
    owners = []
    if hasattr(torch.backends, "fp32_precision"):
        owners = [reduce(getattr, path.split("."), torch) for path in SETTINGS]
    restore.callback(_put_back, [(owner, owner.fp32_precision) for owner in owners])

    # The older flags are set too: once they disagree with the newer ones, reading them raises,
    # and a model may read them, as `cudnn.flags` does.
    if _read(lambda: torch.backends.cudnn.allow_tf32):
        restore.callback(setattr, torch.backends.cudnn, "allow_tf32", True)
        torch.backends.cudnn.allow_tf32 = False
    products = _read(lambda: torch.get_float32_matmul_precision())
    if products in ("high", "medium"):
        restore.callback(torch.set_float32_matmul_precision, products)
        torch.set_float32_matmul_precision("highest")
    elif _read(lambda: torch.backends.cuda.matmul.allow_tf32):  # the only flag before 1.12
        restore.callback(setattr, torch.backends.cuda.matmul, "allow_tf32", True)
        torch.backends.cuda.matmul.allow_tf32 = False

    for owner in owners:
        if owner.fp32_precision not in ("ieee", "none"):
            owner.fp32_precision = "ieee"


def _read(flag: Callable[[], Any]) -> Any:
    """An older flag. None if this PyTorch lacks it, or the user has set the newer ones."""
    try:
        return flag()
    except (AttributeError, RuntimeError):
        return None


def _put_back(before: list[tuple[Any, str]]) -> None:
    """A setting reads as its parent's if it has none, so let it follow again wherever it can."""
    for owner, value in before:
        if owner.fp32_precision != value:
            owner.fp32_precision = "none"
        if owner.fp32_precision != value:
            owner.fp32_precision = value
