"""Clips of different lengths, one to a file or record, joined into one padded data set."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from basar_experiments.data.dataset import Clips, Dataset, Rows, class_numbers
from basar_experiments.messages.errors import describe
from basar_kinematics import Skeleton
from basar_kinematics.skeletons import NamedSkeleton, for_people

CHECK_UP_TO = 2000  # files; a larger folder of a format with a standard length is read on demand
UNLABELLED = "unlabelled"


class Take(NamedTuple):
    """One clip at its own length."""

    positions: Float[np.ndarray, "frames joints channels"]
    mask: Bool[np.ndarray, "frames joints channels"]
    parents: tuple[int, ...]
    joints: tuple[str, ...]
    fps: float | None


class Entry(NamedTuple):
    """A clip that has not been read yet. `label` is a class's name or number."""

    name: str
    label: str | int
    split: str
    load: Callable[[], Take]


def from_people(
    x: Float[np.ndarray, "frames people joints channels"],
    one: NamedSkeleton,
    image: bool,
    fps: float | None,
) -> Take:
    """A tracker's output: a missing joint is zeros. In an image, channel 2 is confidence."""
    frames, people, _, channels = x.shape
    positions = x.reshape(frames, -1, channels).astype(np.float32)
    return Take(positions, tracked(positions, image), *crowd(one, people), fps)


def tracked(
    positions: Float[np.ndarray, "*batch channels"], image: bool
) -> Bool[np.ndarray, "*batch channels"]:
    """The coordinates of the joints that a tracker found."""
    if not image:
        return positions.any(-1, keepdims=True).repeat(positions.shape[-1], -1)
    scored = positions.shape[-1] > 2
    found = positions[..., 2:3] != 0 if scored else positions.any(-1, keepdims=True)
    return found & (np.arange(positions.shape[-1]) < 2)


def crowd(one: NamedSkeleton, people: int) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """The parents and joint names of several people."""
    names = tuple(f"{name}.{m + 1}" if m else name for m in range(people) for name in one.joints)
    return for_people(one.parents, people), names


def gather(
    entries: Sequence[Entry],
    files: Iterable[Path],
    standard_frames: int = 0,
    classes: Sequence[str] = (),
    dropped: dict[str, str] | None = None,
) -> Dataset:
    """Pad to the longest clip, or to the format's standard length. Unusable clips are dropped."""
    dropped = dict(dropped or {})
    on_demand = standard_frames and len(entries) > CHECK_UP_TO
    takes: dict[str, Take] = {}
    for entry in entries:
        if on_demand and takes:
            break
        try:
            takes[entry.name] = _load(entry)
        except (ValueError, OSError) as error:
            if len(entries) == 1 and not dropped:
                raise
            dropped[entry.name] = describe(error)
    if not takes:
        name, reason = next(iter(dropped.items()))
        raise ValueError(f"none of its {len(dropped)} clips can be used; {name}: {reason}")

    kinds = {
        name: (take.parents, take.joints, take.positions.shape[2]) for name, take in takes.items()
    }
    usual = parents, joints, channels = Counter(kinds.values()).most_common(1)[0][0]
    for name, kind in kinds.items():
        if kind != usual:
            dropped[name] = (
                f"its skeleton ({len(kind[0])} joints, {kind[2]} channels) is not that of most "
                f"clips ({len(parents)} joints, {channels} channels)"
            )
            del takes[name]
    kept = [entry for entry in entries if entry.name not in dropped]
    frames = max(
        standard_frames * (len(entries) > 1), *(len(take.positions) for take in takes.values())
    )
    shape = frames, len(parents), channels

    def read(rows: Rows) -> Clips:
        clips = Clips(
            np.zeros((len(rows), *shape), np.float32), np.zeros((len(rows), *shape), bool)
        )
        for i, entry in enumerate(kept[row] for row in rows):
            take = takes.get(entry.name) or entry.load()
            if (length := len(take.positions)) > frames:
                raise ValueError(
                    f"{entry.name} has {length} frames, more than this format's {frames}"
                )
            clips.positions[i, :length], clips.mask[i, :length] = take.positions, take.mask
        return clips

    if isinstance(kept[0].label, str):
        found, labels = np.unique([entry.label for entry in kept], return_inverse=True)
        classes = found.tolist()
    else:
        labels = np.array([entry.label for entry in kept])
    rates = {take.fps for take in takes.values()}
    return Dataset(
        read=read,
        shape=shape,
        skeleton=Skeleton(parents),
        labels=labels.astype(np.int32),
        names=np.array([entry.name for entry in kept]),
        split=np.array([entry.split for entry in kept]),
        classes=tuple(classes) or class_numbers(labels),
        joints=joints,
        files=tuple(files),
        fps=rates.pop() if len(rates) == 1 else None,
        dropped=dropped,
    )


def _load(entry: Entry) -> Take:
    take = entry.load()
    if not np.isfinite(take.positions).all():
        raise ValueError("it has NaN or infinite positions")
    if not take.mask.any():
        raise ValueError("there is nobody in it")
    return take


def clip_names(files: Sequence[Path], root: Path) -> list[str]:
    """File names without their suffix, and with their folders where two would be alike."""
    counts = Counter(file.stem for file in files)
    return [
        f.stem if counts[f.stem] == 1 else f.relative_to(root).with_suffix("").as_posix()
        for f in files
    ]
