"""Clips of different lengths, one to a file or record, joined into one padded data set."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from basar_experiments.data.arrays import check_size, with_mask
from basar_experiments.data.dataset import Clips, Dataset, Rows
from basar_experiments.data.labels import UNLABELLED, encode, split_named, splits_of
from basar_experiments.data.options import Source, crowd
from basar_experiments.data.repeats import Bodies
from basar_experiments.messages.errors import describe
from basar_kinematics import Skeleton
from basar_kinematics.skeletons import NamedSkeleton

KEEP_UP_TO = 2000  # clips that stay in memory; the others are read again when they are asked for
FROM_ONE = (
    "the classes' names are taken as their numbers, and there is no class 0. If class 1 is the "
    "model's first, list the names in a file and give it as --classes"
)


class Take(NamedTuple):
    """One clip at its own length. Its joints are those of one or more people with `skeleton`."""

    positions: Float[np.ndarray, "frames joints channels"]
    mask: Bool[np.ndarray, "frames joints channels"]
    skeleton: NamedSkeleton
    channels: str
    fps: float | None


class Entry(NamedTuple):
    """A clip that has not been read yet. `label` is a class's name or number."""

    name: str
    label: str | int
    split: str
    load: Callable[[], Take]


def from_people(x: Bodies, one: NamedSkeleton, channels: str, fps: float | None) -> Take:
    """A tracker's output, in which a missing joint is zeros or NaN."""
    frames, people, joints, width = x.shape
    check_size(frames, people * joints)
    if len(one.parents) not in (joints, people * joints):
        raise ValueError(f"it has {joints} joints, but the skeleton has {len(one.parents)}")
    tree = Skeleton(crowd(one, people * joints).parents)
    (positions,), (mask,) = with_mask(x.reshape(1, frames, -1, width), tree, channels)
    return Take(positions, mask, one, channels, fps)


def gather(
    entries: Sequence[Entry],
    files: Iterable[Path],
    standard_frames: int = 0,
    classes: Sequence[str] = (),
    dropped: dict[str, str] | None = None,
) -> Dataset:
    """Pad to the longest clip, or to the format's standard length. Unusable clips are dropped."""
    dropped = dict(dropped or {})
    takes: dict[str, Take] = {}
    kinds, sizes, rates = {}, {}, {}
    for entry in entries:
        try:
            take = _load(entry)
        except (ValueError, OSError) as error:
            if len(entries) == 1 and not dropped:
                raise
            dropped[entry.name] = describe(error)
            continue
        kinds[entry.name] = take.skeleton, take.positions.shape[2], take.channels
        sizes[entry.name], rates[entry.name] = take.positions.shape[:2], take.fps
        if len(takes) < KEEP_UP_TO:
            takes[entry.name] = take
    if not kinds:
        name, reason = next(iter(dropped.items()))
        raise ValueError(f"none of its {len(dropped)} clips can be used; {name}: {reason}")

    usual = one, width, channels = Counter(kinds.values()).most_common(1)[0][0]
    for name, kind in kinds.items():
        if kind != usual:
            dropped[name] = (
                f"its skeleton ({len(kind[0].joints)} joints, {kind[1]} channels) is not that of "
                f"most clips ({len(one.joints)} joints, {width} channels)"
            )
    kept = [entry for entry in entries if entry.name not in dropped]
    longest, joints = np.max([sizes[entry.name] for entry in kept], 0).tolist()
    shape = max(standard_frames * (len(entries) > 1), longest), joints, width

    def read(rows: Rows) -> Clips:
        clips = Clips(
            np.zeros((len(rows), *shape), np.float32), np.zeros((len(rows), *shape), bool)
        )
        for i, entry in enumerate(kept[row] for row in rows):
            take = takes.get(entry.name) or entry.load()
            if (size := sizes[entry.name]) != take.positions.shape[:2]:
                raise ValueError(f"{entry.name} has changed since the data was opened")
            own = i, slice(size[0]), slice(size[1])
            clips.positions[own], clips.mask[own] = take.positions, take.mask
        return clips

    labels, classes = encode([entry.label for entry in kept], classes)
    # A model numbers its classes from 0, but people often number their folders from 1.
    from_one = isinstance(kept[0].label, str) and classes[0] == "0" and labels.min() == 1
    fps = {rates[entry.name] for entry in kept}
    splits, val_is_test = splits_of([entry.split for entry in kept])
    everyone = crowd(one, joints)
    return Dataset(
        read=read,
        shape=shape,
        skeleton=Skeleton(everyone.parents),
        labels=labels,
        names=np.array([entry.name for entry in kept]),
        split=splits,
        val_is_test=val_is_test,
        classes=classes,
        joints=everyone.joints,
        files=tuple(files),
        fps=fps.pop() if len(fps) == 1 else None,
        dropped=dropped,
        channels=channels,
        warnings=(FROM_ONE,) if from_one else (),
    )


def _load(entry: Entry) -> Take:
    take = entry.load()
    if not np.isfinite(take.positions).all():
        raise ValueError("it has NaN or infinite positions")
    if not take.mask.any():
        unscored = take.channels == "xyc" and take.positions.any()
        raise ValueError(f"{'every score is 0, so ' if unscored else ''}there is nobody in it")
    return take


def clip_names(source: Source) -> list[str]:
    """File names without their suffix, and with their folders where two would be alike."""
    files, root, _ = source
    counts = Counter(file.stem for file in files)
    return [
        f.stem if counts[f.stem] == 1 else f.relative_to(root).with_suffix("").as_posix()
        for f in files
    ]


def by_folder(paths: Sequence[tuple[str, ...]]) -> list[tuple[str, str]]:
    """Each clip's class and split, from the folders above it: `CLASS/` or `SPLIT/CLASS/`."""
    tops = {folders[0] for folders in paths if folders}
    deep = {folders[0] for folders in paths if len(folders) > 1}
    # Beside other classes, a folder of clips named `training` is a class.
    splits = set(filter(split_named, tops if all(map(split_named, tops)) else deep))
    if splits and deep - splits:
        raise ValueError(
            f"the folder {min(deep - splits)!r} is beside the split {min(splits)!r}: name the "
            "splits train, test and val"
        )
    return [
        ((*folders[1:], UNLABELLED)[0], folders[0])
        if folders and folders[0] in splits
        else ((*folders, UNLABELLED)[0], "")
        for folders in paths
    ]


def without_strays(entries: Sequence[Entry]) -> tuple[Sequence[Entry], dict[str, str]]:
    """The clips that have a class, if any has, and the reason to drop the others."""
    labelled = [entry for entry in entries if entry.label != UNLABELLED] or entries
    strays = {entry.name for entry in entries} - {entry.name for entry in labelled}
    return labelled, dict.fromkeys(sorted(strays), "it is in no class's folder")
