"""The project's own `.npz` layout."""

from pathlib import Path

import numpy as np

from basar_experiments.data.dataset import (
    Clips,
    Dataset,
    Rows,
    class_numbers,
    numbered,
    people_present,
    refuse_nan,
)
from basar_experiments.storage.files import Arrays, write_arrays
from basar_kinematics import Skeleton

FORMAT_VERSION = 1


def read_npz(arrays: Arrays) -> Dataset:
    """A data set, or the adversarial motions of a run's `results.npz`."""
    motions, classes = (
        ("adversarial", "label") if "adversarial" in arrays else ("positions", "labels")
    )
    for key in (motions, classes, "parents"):
        if key not in arrays:
            raise ValueError(f"the key {key!r} is missing (it has: {', '.join(arrays) or 'none'})")
    if (version := int(arrays.get("format_version", FORMAT_VERSION))) > FORMAT_VERSION:
        raise ValueError(f"its format, {version}, needs a newer basar")
    stored = arrays[motions]
    if (
        stored.dtype.kind not in "fiu"
        or stored.ndim != 4
        or 0 in stored.shape
        or stored.shape[3] < 2
    ):
        raise ValueError(
            "positions must be numbers of shape (clips, frames, joints, 2 or more channels), "
            f"not {stored.dtype} {stored.shape}"
        )
    clips, frames, joints, channels = stored.shape
    labels = _integers(arrays, classes, clips, "clips")
    skeleton = Skeleton(_integers(arrays, "parents", joints, "joints"))
    names = np.array(_texts(arrays, "names", clips) or numbered(clips))
    refuse_nan(stored, names)
    mask = _mask(arrays["mask"], stored.shape) if "mask" in arrays else None

    def read(rows: Rows) -> Clips:
        with np.errstate(over="ignore"):  # `take` refuses what overflows
            chosen = stored[rows].astype(np.float32, copy=False)
        return Clips(chosen, people_present(chosen, skeleton) if mask is None else mask[rows])

    return Dataset(
        read=read,
        shape=(frames, joints, channels),
        skeleton=skeleton,
        labels=labels,
        names=names,
        split=np.array(_texts(arrays, "split", clips) or [""] * clips),
        classes=_texts(arrays, "classes") or class_numbers(labels),
        joints=_texts(arrays, "joints", joints) or numbered(joints),
        files=(arrays.path,),
        fps=_fps(arrays["fps"]) if "fps" in arrays else None,
        prepared=str(arrays.get("prepared", "")),
    )


def write_npz(path: Path, data: Dataset) -> None:
    positions, mask = data.take(np.arange(len(data)))
    optional = {
        "mask": None if mask.all() and people_present(positions, data.skeleton).all() else mask,
        "split": data.split if any(data.split) else None,
        "fps": data.fps,
        "prepared": data.prepared or None,
    }
    arrays = {
        "format_version": FORMAT_VERSION,
        "positions": positions,
        "labels": data.labels,
        "parents": np.array(data.skeleton.parents, np.int32),
        "names": data.names,
        "classes": data.classes,
        "joints": data.joints,
    }
    write_arrays(
        path, arrays | {key: value for key, value in optional.items() if value is not None}
    )


def _integers(arrays: Arrays, key: str, count: int, what: str) -> np.ndarray:
    values = arrays[key]
    if values.shape != (count,):
        raise ValueError(f"{key} has shape {values.shape}, but positions has {count} {what}")
    if values.dtype.kind not in "fiub" or not np.all(
        (np.abs(values) < 2**31) & (values == np.floor(values * 1.0))
    ):
        raise ValueError(f"{key} must be whole numbers")
    return values.astype(np.int32)


def _texts(arrays: Arrays, key: str, count: int | None = None) -> tuple[str, ...]:
    if key not in arrays:
        return ()
    values = arrays[key]
    if values.ndim != 1 or count not in (None, len(values)):
        raise ValueError(f"{key} has shape {values.shape}, not ({count or 'classes'},)")
    return tuple(
        v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values.tolist()
    )


def _mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A mask may leave out trailing axes, as `(clips, frames)` does for padding."""
    full = mask.reshape(mask.shape + (1,) * (4 - mask.ndim))
    if mask.ndim not in (2, 3, 4) or any(
        full.shape[axis] not in (1, size) for axis, size in enumerate(shape)
    ):
        raise ValueError(f"mask has shape {mask.shape}, but positions has {shape}")
    if mask.dtype != bool and not np.isin(mask, (0, 1)).all():
        raise ValueError("mask must be true or false, or 1 or 0")
    return np.broadcast_to(full.astype(bool, copy=False), shape)


def _fps(value: np.ndarray) -> float:
    if value.size != 1 or value.dtype.kind not in "fiu" or not 0 < value.item() < np.inf:
        raise ValueError("fps must be one positive number")
    return float(value.item())
