"""The project's own `.npz` layout."""

import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from basar_experiments.data.arrays import arranged, check_size, described, stacked
from basar_experiments.data.dataset import Dataset
from basar_experiments.data.labels import numbered
from basar_experiments.data.options import Options, Source, read_labels
from basar_experiments.files import Arrays, write_arrays
from basar_kinematics import Skeleton
from basar_kinematics.masks import default_mask
from basar_kinematics.skeletons import NamedSkeleton

FORMAT_VERSION = 1
RESULTS_VERSION = 3  # the newest format of a run's results.npz


def is_own(source: Source, options: Options) -> bool:
    return not {"positions", "adversarial"}.isdisjoint(Arrays(source.file))


def read_npz(source: Source, options: Options) -> Dataset:
    """A data set, or the adversarial motions of a run's `results.npz`."""
    arrays = Arrays(source.file)
    run = "adversarial" in arrays
    motions, classes = ("adversarial", "label") if run else ("positions", "labels")
    check_version(arrays, RESULTS_VERSION if run else FORMAT_VERSION)
    if classes not in arrays and not options.labels:
        raise ValueError(f"the key {classes!r} is missing (it has: {', '.join(arrays)})")
    if "parents" not in arrays and not options.skeleton:
        raise ValueError("the key 'parents' is missing: add it, or give --skeleton")
    if len(shape := _stated_shape(source.file, motions)) == 4 and not options.layout:
        check_size(*shape[1:3])
    stored = arrays[motions]
    if not options.layout and (
        stored.dtype.kind not in "fiu" or stored.ndim != 4 or not stored.size or stored.shape[3] < 2
    ):
        raise ValueError(
            "positions must be numbers of shape (clips, frames, joints, 2 or more channels), "
            f"not {stored.dtype} {stored.shape}"
        )
    x = arranged(stored, options.layout or "NTVC", options)
    mask = arrays.get("mask")
    if options.layout and mask is not None and mask.shape == stored.shape:
        mask = arranged(mask, options.layout, options).reshape(*x.shape[:2], -1, x.shape[4])
    labels = read_labels(options.labels, len(x), options)[0] if options.labels else arrays[classes]
    skeleton = skeleton_of(arrays, x.shape[2] * x.shape[3]) if "parents" in arrays else None
    data = stacked(x.__getitem__, len(x), labels, options, arrays, skeleton, mask)
    for row, clip in enumerate(x):
        if np.isinf(clip).any():
            data.take(np.array([row]))  # which says where
    return replace(data, files=(source.file,))


def write_npz(path: Path, data: Dataset) -> None:
    positions, mask = data.take(np.arange(len(data)))
    plain = mask.all() and default_mask(data.skeleton, positions, data.channels).all()
    write_arrays(
        path,
        {"format_version": FORMAT_VERSION, "positions": positions}
        | listing(data)
        | ({} if plain else {"mask": mask}),
    )


def listing(data: Dataset) -> dict[str, np.ndarray]:
    """The layout's keys, but for the positions and the mask."""
    parents = np.array(data.skeleton.parents, np.int32)
    return described(data) | {"labels": data.labels, "names": data.names, "parents": parents}


def check_version(arrays: Arrays, newest: int) -> None:
    version = np.asarray(arrays.get("format_version", 1))
    if version.size != 1 or version.dtype.kind not in "fiu" or version.item() > newest:
        raise ValueError(f"its format, {version}, needs a newer basar")


def skeleton_of(arrays: Arrays, joints: int) -> NamedSkeleton:
    parents = arrays["parents"]
    if parents.shape != (joints,):
        raise ValueError(f"parents has shape {parents.shape}, but positions has {joints} joints")
    if parents.dtype.kind not in "fiu" or not np.all(
        (np.abs(parents) < 2**31) & (parents == np.floor(parents * 1.0))
    ):
        raise ValueError("parents must be whole numbers")
    return NamedSkeleton(numbered(joints), Skeleton(parents).parents)


def _stated_shape(path: Path, key: str) -> tuple[int, ...]:
    """An array's shape from its header, before any of it is unpacked. Empty if it is damaged."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as member:
            if np.lib.format.read_magic(member) == (1, 0):
                return np.lib.format.read_array_header_1_0(member)[0]
            return np.lib.format.read_array_header_2_0(member)[0]
    except Exception:  # reading the array then names the damage
        return ()
