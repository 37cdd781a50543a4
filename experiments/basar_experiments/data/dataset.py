"""A data set in the project's layout, whatever file it came from."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from basar_kinematics import Skeleton
from basar_kinematics.manifold import dims_of

Rows = Int[np.ndarray, "rows"]

MAX_CLASSES = 100_000


class Clips(NamedTuple):
    """Motions, and which of their entries may move."""

    positions: Float[np.ndarray, "clips frames joints channels"]
    mask: Bool[np.ndarray, "clips frames joints channels"]


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled clips of one shape. Their positions are read on demand, by `take`.

    Attributes:
        read: From row numbers to those clips.
        shape: One clip's frames, joints and channels.
        split: Each clip's split, such as "train"; empty text where the data has none.
        files: The files that it came from.
        prepared: The network whose preparation the positions have already had, if any.
        dropped: The name of each clip that was left out, with the reason.
    """

    read: Callable[[Rows], Clips]
    shape: tuple[int, int, int]
    skeleton: Skeleton
    labels: Int[np.ndarray, "clips"]
    names: Shaped[np.ndarray, "clips"]
    split: Shaped[np.ndarray, "clips"]
    classes: tuple[str, ...]
    joints: tuple[str, ...]
    files: tuple[Path, ...] = ()
    fps: float | None = None
    prepared: str = ""
    dropped: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not len(self):
            reasons = "".join(f"; {name}: {why}" for name, why in list(self.dropped.items())[:3])
            raise ValueError(f"there are no clips{reasons}")
        if self.shape[1] != len(self.skeleton):
            raise ValueError(
                f"positions has {self.shape[1]} joints, but parents has {len(self.skeleton)}"
            )
        if self.labels.min() < 0 or self.labels.max() >= len(self.classes):
            wrong = self.labels.min() if self.labels.min() < 0 else self.labels.max()
            raise ValueError(
                f"there is a label {wrong}, but the classes are 0 to {len(self.classes) - 1}"
            )
        name, count = Counter(self.names.tolist()).most_common(1)[0]
        if count > 1:
            raise ValueError(f"{count} clips are named {name!r}, but names must differ")

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Rows) -> Clips:
        clips = self.read(np.asarray(rows))
        refuse_nan(clips.positions, self.names[rows])
        return clips

    def rows_of(self, split: str) -> Rows:
        """The clips of a split. Data that has no splits is all of every split."""
        known = sorted(set(self.split.tolist()) - {""})
        if split == "all" or not known:
            return np.arange(len(self))
        if split not in known:
            raise ValueError(
                f"the data has no split {split!r}: choose from {', '.join(known)}, all"
            )
        return np.flatnonzero(self.split == split)

    @property
    def training_rows(self) -> Rows:
        """The training split, or every clip where there is none."""
        return self.rows_of("train" if "train" in self.split else "all")


def refuse_nan(positions: np.ndarray, names: np.ndarray) -> None:
    for name, clip in zip(names, positions, strict=True):
        if not np.isfinite(clip).all():
            frame, joint, _ = np.argwhere(~np.isfinite(clip))[0]
            raise ValueError(
                f"clip {str(name)!r} has a NaN or infinite position at frame {frame}, joint {joint}"
            )


def numbered(count: int, prefix: str = "") -> tuple[str, ...]:
    return tuple(f"{prefix}{i}" for i in range(count))


def class_numbers(labels: np.ndarray) -> tuple[str, ...]:
    """Names for classes that have none."""
    count = int(labels.max(initial=0)) + 1
    if count > MAX_CLASSES:
        raise ValueError(f"there is a label {count - 1}, but the limit is {MAX_CLASSES} classes")
    return numbered(count)


def people_present(
    positions: Float[np.ndarray, "clips frames joints channels"], skeleton: Skeleton
) -> Bool[np.ndarray, "clips frames joints channels"]:
    """A mask that freezes each person in the frames where they are all zeros."""
    filled = np.asarray(positions.any(-1))
    there = [filled[..., skeleton.person == p].any(-1) for p in range(len(skeleton.roots))]
    return np.stack(there, -1)[..., skeleton.person, None].repeat(positions.shape[-1], -1)


def body_sizes(
    positions: Float[np.ndarray, "clips frames joints channels"],
    mask: Bool[np.ndarray, "clips frames joints channels"],
    skeleton: Skeleton,
) -> Float[np.ndarray, "clips"]:
    """The longest side of the box around a person, as a mean over frames and people."""
    x = positions[..., : dims_of(mask)]
    there = np.expand_dims(mask.any(-1) | x.any(-1), -1)
    sides = []
    for person in range(len(skeleton.roots)):
        own, seen = x[:, :, skeleton.person == person], there[:, :, skeleton.person == person]
        sides.append(
            (own.max(2, where=seen, initial=-np.inf) - own.min(2, where=seen, initial=np.inf)).max(
                -1
            )
        )
    longest = np.maximum(np.concatenate(sides, 1), 0)
    return (longest.sum(1) / np.maximum((longest > 0).sum(1), 1)).astype(np.float32)
