"""The folders of BVH files that `convert` writes, with an index of what BVH cannot hold."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from basar_experiments.data.arrays import stacked
from basar_experiments.data.dataset import Dataset
from basar_experiments.data.mocap import read_bvh_files
from basar_experiments.data.npz import check_version, listing, skeleton_of
from basar_experiments.data.options import Options, Source
from basar_experiments.files import Arrays, safe_name, write_arrays, write_text
from basar_experiments.messages.errors import describe, naming
from basar_kinematics import Skeleton
from basar_kinematics.formats import Capture, bvh_text, read_bvh
from basar_kinematics.formats.bvh_writer import depth_first
from basar_kinematics.masks import CHANNELS

INDEX, FORMAT_VERSION = "index.npz", 1
KEYS = ("files", "frozen", "mask", "labels", "names", "parents", "channels")


def write_bvh_folder(out: Path, data: Dataset) -> None:
    """One file for each clip and person, in `SPLIT/CLASS/`."""
    files = np.full((len(data), len(data.skeleton.roots)), "", object)
    for row in range(len(data)):
        split = "" if data.split[row] == "unlisted" else data.split[row]
        folder = out / split / safe_name(data.classes[data.labels[row]])
        folder.mkdir(parents=True, exist_ok=True)
        mark = "" if data.success is None or data.success[row] else ".not_fooled"
        for person, capture in captures(data, row):
            name = safe_name(data.names[row]) + (f".person{person + 1}" if person else "")
            # Two names may differ only in odd characters.
            while (file := folder / f"{name}{mark}.bvh").exists():
                name += "_"
            write_text(file, bvh_text(capture))
            files[row, person] = file.relative_to(out).as_posix()
    positions, mask = data.take(np.arange(len(data)))
    in_bvh = mask & (np.arange(data.shape[2]) < CHANNELS[data.channels])
    rest = {"files": files.astype(str), "mask": mask, "frozen": np.where(in_bvh, 0, positions)}
    write_arrays(out / INDEX, {"format_version": FORMAT_VERSION} | listing(data) | rest)


def captures(data: Dataset, row: int) -> Iterator[tuple[int, Capture]]:
    """Each person who is in a clip, without its padding. In 2-D, z is 0."""
    (positions,), (mask,) = data.take(np.array([row]))
    used = np.flatnonzero(mask.any((1, 2)) | positions.any((1, 2)))
    dims = CHANNELS[data.channels]
    positions = np.pad(
        positions[: used.max(initial=0) + 1, :, :dims], ((0, 0), (0, 0), (0, 3 - dims))
    )
    for person, (own, parents) in enumerate(_people(data.skeleton)):
        if positions[:, own].any():
            names = tuple(data.joints[j] for j in own)
            yield person, Capture(positions[:, own], parents, names, data.fps)


def _people(skeleton: Skeleton) -> Iterator[tuple[np.ndarray, tuple[int, ...]]]:
    """Each person's joints, and their parents among themselves."""
    for person in range(len(skeleton.roots)):
        own = np.flatnonzero(skeleton.person == person)
        above = np.searchsorted(own, skeleton.tails[own])
        yield own, tuple(np.where(skeleton.is_root[own], -1, above).tolist())


def has_index(source: Source, options: Options) -> bool:
    index = source.root / INDEX
    return source.is_folder and index.is_file() and "files" in Arrays(index)


def read_bvh_folder(source: Source, options: Options) -> Dataset:
    """What may move comes from the BVH files, and all else from the index."""
    arrays = Arrays(source.root / INDEX)
    with naming(arrays.path):
        check_version(arrays, FORMAT_VERSION)
        if missing := [key for key in KEYS if key not in arrays]:
            raise ValueError(f"the key {missing[0]!r} is missing")
        files, mask, x = arrays["files"], arrays["mask"], np.array(arrays["frozen"], np.float32)
        if x.ndim != 4 or mask.shape != x.shape or files.ndim != 2 or len(files) != len(x):
            raise ValueError("its files, mask and frozen entries do not fit together")
        skeleton = skeleton_of(arrays, x.shape[2])
        data = stacked(
            lambda row: x[row, :, None], len(x), arrays["labels"], options, arrays, skeleton, mask
        )
    found = {file.relative_to(source.root).as_posix(): file for file in source.files}
    if added := sorted(set(found) - set(files.ravel().tolist())):
        plain = read_bvh_files(source, options)
        warning = f"{INDEX} does not list {added[0]}, so the folders give the classes and splits"
        return replace(plain, warnings=(*plain.warnings, warning))

    dims, dropped = CHANNELS[data.channels], {}
    warnings: list[str] = []
    people = [own[depth_first(parents)] for own, parents in _people(Skeleton(skeleton.parents))]
    for row, names in enumerate(files.tolist()):
        try:
            for name, joints in zip(names, people, strict=True):
                if name and name not in found:
                    raise ValueError(f"its file, {name}, is gone")
                if name:
                    moved = read_bvh(found[name], warnings.append).positions[..., :dims]
                    if len(moved) > x.shape[1] or moved.shape[1] != len(joints):
                        raise ValueError(f"{name} no longer has the frames and joints of {INDEX}")
                    frames = np.arange(len(moved))[:, None]
                    own = row, frames, joints, slice(dims)
                    x[own] = np.where(mask[own], moved, x[own])
        except (ValueError, OSError) as error:
            dropped[row] = describe(error)
    return replace(
        data.without(dropped), files=(*source.files, arrays.path), warnings=tuple(warnings)
    )
