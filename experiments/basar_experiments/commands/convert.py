"""basar convert PATH --out=FILE

Converts a data set, or a finished run's adversarial motions. The name of --out chooses the format:
FILE.npz is basar's own layout, FILE.npy is (N, C, T, V, M) with a label file beside it, FILE.bvh is
one clip, and a name with no suffix is a folder of BVH files with a sub-folder for each class."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from absl import flags

from basar_experiments.commands import data_flags
from basar_experiments.data import Dataset, write_npz
from basar_experiments.data.prepared import npy_files, write_npy
from basar_experiments.messages import terminal
from basar_experiments.messages.errors import naming
from basar_experiments.storage.files import safe_name, write_text
from basar_kinematics.formats import Capture, bvh_text
from basar_kinematics.manifold import dims_of

POSITIONAL = ("PATH",)


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("out", None, "What to write. It must not exist yet.", flag_values=values)
    data_flags.define(values)


def main(values: flags.FlagValues, path: str) -> None:
    data_flags.require(values, "out")
    out = Path(values.out)
    suffix = out.suffix.lower()
    if suffix not in (".npz", ".npy", ".bvh", ""):
        raise flags.Error(f"--out={out} must end in .npz, .npy or .bvh, or have no suffix")
    for file in npy_files(out) if suffix == ".npy" else [out]:
        if file.is_file() or (file.is_dir() and any(file.iterdir())):
            raise ValueError(f"--out: {file} exists already: choose a new name, or delete it")
    data = data_flags.read(values, path)
    out.parent.mkdir(parents=True, exist_ok=True)
    with naming(path):
        if suffix == ".bvh":
            captures = [capture for _, capture in _people(data, 0)]
            if len(data) > 1 or len(captures) != 1:
                raise ValueError("a BVH file holds one clip of one person: give --out a folder")
            write_text(out, bvh_text(captures[0]))
        else:
            {".npz": write_npz, ".npy": write_npy, "": _write_bvh_folder}[suffix](out, data)
    frames, joints, channels = data.shape
    terminal.say(
        f"Wrote {out}: {len(data)} clips, {frames} frames, {joints} joints, {channels} channels"
    )


def _write_bvh_folder(out: Path, data: Dataset) -> None:
    for row in range(len(data)):
        folder = out / safe_name(data.classes[data.labels[row]])
        folder.mkdir(parents=True, exist_ok=True)
        for person, capture in _people(data, row):
            name = safe_name(data.names[row]) + (f".person{person + 1}" if person else "")
            while (
                file := folder / f"{name}.bvh"
            ).exists():  # two names that differ only in odd characters
                name += "_"
            write_text(file, bvh_text(capture))


def _people(data: Dataset, row: int) -> Iterator[tuple[int, Capture]]:
    """Each person who is in a clip, without its padding. In 2-D, z is 0."""
    (positions,), (mask,) = data.take(np.array([row]))
    used = np.flatnonzero(mask.any((1, 2)) | positions.any((1, 2)))
    dims = dims_of(mask)
    positions = np.pad(
        positions[: used.max(initial=0) + 1, :, :dims], ((0, 0), (0, 0), (0, 3 - dims))
    )
    for person in range(len(data.skeleton.roots)):
        own = np.flatnonzero(data.skeleton.person == person)
        if positions[:, own].any():
            parents = tuple(
                -1 if (p := data.skeleton.parents[j]) < 0 else int(np.searchsorted(own, p))
                for j in own
            )
            yield (
                person,
                Capture(positions[:, own], parents, tuple(data.joints[j] for j in own), data.fps),
            )
