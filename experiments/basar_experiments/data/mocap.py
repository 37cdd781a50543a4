"""Folders of BVH or AMC files as data sets."""

import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np

from basar_experiments.data.dataset import Dataset
from basar_experiments.data.ragged import UNLABELLED, Entry, Take, clip_names, gather
from basar_kinematics.formats import Capture, read_amc, read_asf, read_bvh

HDM05_NAME = re.compile(r"HDM_([a-z]{2})_([a-z].*)_\d+_(\d+)", re.IGNORECASE)
HDM05_TEST_ACTORS = ("mm", "tr")
SPLIT_FOLDERS = {"train": "train", "test": "test", "val": "val"}


def read_bvh_files(files: Sequence[Path], root: Path) -> Dataset:
    return _by_folder(files, root, read_bvh, ())


def read_amc_files(files: Sequence[Path], root: Path, skeletons: Sequence[Path]) -> Dataset:
    asf = cache(read_asf)

    def read(file: Path) -> Capture:
        named = HDM05_NAME.fullmatch(file.stem)
        capture = read_amc(file, asf(_skeleton_of(file, skeletons)))
        return capture._replace(fps=float(named[3]) or None) if named else capture

    return _by_folder(files, root, read, skeletons)


def _skeleton_of(file: Path, skeletons: Sequence[Path]) -> Path:
    """The ASF file whose name begins the AMC file's, or else the only one beside it."""
    beside = [asf for asf in skeletons if asf.parent == file.parent]
    named = [
        asf
        for asf in skeletons
        if re.match(rf"{re.escape(asf.stem)}([\W_]|$)", file.stem, re.IGNORECASE)
    ]
    if named:
        return max(named, key=lambda asf: (asf in beside, len(asf.stem)))
    # One actor's skeleton would fit another's motion, silently and with the wrong lengths.
    if len(beside) == 1 and not HDM05_NAME.fullmatch(file.stem) and not beside[0].stem.isdecimal():
        return beside[0]
    raise ValueError(
        f"{file}: no ASF file belongs to it (its name must begin with that file's, as 11_01.amc "
        "with 11.asf)"
    )


def _by_folder(
    files: Sequence[Path], root: Path, read: Callable[[Path], Capture], others: Sequence[Path]
) -> Dataset:
    """Classes come from HDM05's names, or else from sub-folders, perhaps of train/ and test/."""

    def load(file: Path) -> Take:
        positions, parents, joints, fps = read(file)
        return Take(
            positions.astype(np.float32),
            np.broadcast_to(True, positions.shape),
            parents,
            joints,
            fps,
        )

    entries = []
    for file, name in zip(files, clip_names(files, root), strict=True):
        folders = file.relative_to(root).parts[:-1]
        split = SPLIT_FOLDERS.get(folders[0].lower(), "") if folders else ""
        label = (*folders[bool(split) :], UNLABELLED)[0]
        if named := HDM05_NAME.fullmatch(file.stem):
            label = named[2]
            split = split or ("test" if named[1].lower() in HDM05_TEST_ACTORS else "train")
        entries.append(Entry(name, label, split, partial(load, file)))
    labelled = [entry for entry in entries if entry.label != UNLABELLED] or entries
    strays = {entry.name for entry in entries} - {entry.name for entry in labelled}
    return gather(
        labelled,
        (*files, *others),
        dropped=dict.fromkeys(sorted(strays), "it is in no class's folder"),
    )
