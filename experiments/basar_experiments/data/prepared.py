"""The large arrays that ST-GCN, MS-G3D, CTR-GCN and SGN train on. They stay on the disk."""

import pickle
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from basar_experiments.data.dataset import Clips, Dataset, Rows, class_numbers, people_present
from basar_experiments.data.pickles import read_pickle
from basar_experiments.data.ragged import crowd, tracked
from basar_experiments.messages.errors import naming
from basar_experiments.storage.files import read_json, replacing, write_json
from basar_kinematics import Skeleton
from basar_kinematics.skeletons import BY_SIZE, NTU
from basar_victims.extras import require
from basar_victims.layout import InputLayout
from basar_victims.loading import one_person

FORMAT_VERSION = 1  # of the skeleton file that `write_npy` adds
NPY_NAME = re.compile(r"(.*?)(_data(?:_joint|_bone)?)?", re.IGNORECASE)
SPLITS = {"train": "train", "val": "test", "test": "test"}


class Part(NamedTuple):
    """One array of clips, with what is known about each."""

    clips: Any
    labels: np.ndarray
    names: list[str]
    split: str


def _beside(path: Path, ending: str) -> Path:
    named = NPY_NAME.fullmatch(path.stem)
    assert named is not None
    return path.with_name(named[1] + ending)


def read_npy(path: Path) -> Dataset:
    """`(N, C, T, V, M)` with its `_label.pkl`. The other split is read too, if it is there."""
    stem, _, kind = path.stem.lower().partition("_data")
    if kind == "_bone":
        raise ValueError("it holds bones, not positions: give the _data_joint.npy file")
    other = path.with_name(("val" if stem == "train" else "train") + path.name[len(stem) :])
    files = sorted({path, other}) if stem in SPLITS and other.is_file() else [path]
    parts = [_npy_part(file) for file in files]
    channels, frames, joints, people = parts[0].clips.shape[1:]
    if parts[-1].clips.shape[1:] != parts[0].clips.shape[1:]:
        raise ValueError(f"{files[0].name} and {files[-1].name} hold clips of different shapes")

    about: dict[str, Any] = {"prepared": "msg3d" if kind == "_joint" else "stgcn"}
    sidecar = _beside(path, "_skeleton.json")
    if sidecar.is_file():
        about = read_json(sidecar)
        if not isinstance(about, dict) or about.get("format_version") != FORMAT_VERSION:
            raise ValueError(f"{sidecar} is not a skeleton file that this basar can read")
    elif joints in BY_SIZE and channels in (2, 3):
        parents, names = crowd(BY_SIZE[joints], people)
        about |= {
            "parents": parents,
            "joints": names,
            "image": channels == 2 or joints != len(NTU.joints),
            "fps": 30.0,
        }
    else:
        raise ValueError(
            f"as (N, C, T, V, M) it has {channels} channels and {joints} joints; skeletons of 17, "
            "18 and 25 joints are built in"
        )

    def convert(clip: np.ndarray) -> np.ndarray:
        return clip.transpose(1, 3, 2, 0).reshape(frames, -1, channels)

    used = [
        *files,
        *(_beside(file, "_label.pkl") for file in files),
        *([sidecar] if sidecar.is_file() else []),
    ]
    return _join(parts, convert, lambda x, _: tracked(x, bool(about["image"])), about, used)


def _npy_part(path: Path) -> Part:
    with naming(path):
        try:
            clips = np.lib.format.open_memmap(path, mode="r")
        except (ValueError, EOFError, OverflowError) as error:
            raise ValueError(f"not a whole .npy file of numbers: {error}") from error
        if clips.ndim != 5 or clips.dtype.kind != "f" or 0 in clips.shape:
            raise ValueError(f"expected floats (N, C, T, V, M), not {clips.dtype} {clips.shape}")
        if not (table := _beside(path, "_label.pkl")).is_file():
            raise ValueError(f"its labels, {table.name}, are not beside it")
    with naming(table):
        pair = read_pickle(table)
        if (
            not isinstance(pair, list | tuple)
            or len(pair) != 2
            or any(np.ndim(half) != 1 for half in pair)
        ):
            raise ValueError("expected a pair: a list of names and a list of labels")
        labels = np.asarray(pair[1])
        if len(pair[0]) != len(clips) or len(labels) != len(clips) or labels.dtype.kind not in "iu":
            raise ValueError(
                f"it has {len(pair[0])} names and {len(labels)} labels ({labels.dtype}) for "
                f"{len(clips)} clips"
            )
    names = [re.sub(r"\.(skeleton|json)$", "", str(name)) for name in pair[0]]
    return Part(clips, labels, names, SPLITS.get(path.stem.lower().partition("_data")[0], ""))


def read_ctrgcn(arrays: Mapping[str, Any], path: Path) -> Dataset:
    return _denoised(arrays, (("x_train", "y_train", "train"), ("x_test", "y_test", "test")), path)


def read_sgn(path: Path) -> Dataset:
    try:
        file = require("h5py", "h5").File(path, "r")
    except OSError as error:
        raise ValueError(f"not a whole HDF5 file: {error}") from error
    # SGN holds out 5% of its training set as valid_x, and merges it back to train.
    return _denoised(
        file,
        (("x", "y", "train"), ("valid_x", "valid_y", "train"), ("test_x", "test_y", "test")),
        path,
    )


def _denoised(
    arrays: Mapping[str, Any], keys: Sequence[tuple[str, str, str]], path: Path
) -> Dataset:
    """NTU as `(N, T, 150)` with one-hot labels. The files name no clips, so they are numbered."""
    parts: list[Part] = []
    for x, y, split in (key for key in keys if key[0] in arrays):
        if y not in arrays:
            raise ValueError(f"the key {y!r} is missing")
        clips, hot = arrays[x], np.asarray(arrays[y])
        if (
            len(clips.shape) != 3
            or clips.shape[2] != 150
            or hot.ndim != 2
            or len(hot) != len(clips)
        ):
            raise ValueError(
                f"expected {x} (N, T, 150) and {y} (N, classes), not {clips.shape} and {hot.shape}"
            )
        if parts and clips.shape[1] != parts[0].clips.shape[1]:
            raise ValueError(
                f"{x} has {clips.shape[1]} frames, but the other clips have "
                f"{parts[0].clips.shape[1]}"
            )
        prefix = x.replace("x", "").strip("_") or "train"
        parts.append(Part(clips, hot.argmax(1), [f"{prefix}_{i}" for i in range(len(hot))], split))
    if not any(len(part.labels) for part in parts):
        raise ValueError(f"it has no clips under {', '.join(key[0] for key in keys)}")
    parents, joints = crowd(NTU, 2)
    # These clips are translated: a joint at the origin is the spine, not a missing one.
    about = {"parents": parents, "joints": joints, "prepared": "sgn", "fps": 30.0}
    return _join(
        [p for p in parts if len(p.labels)],
        lambda clip: clip.reshape(len(clip), -1, 3),
        people_present,
        about,
        [path],
    )


def _join(
    parts: Sequence[Part],
    convert: Callable[[np.ndarray], np.ndarray],
    mask: Callable[[np.ndarray, Skeleton], np.ndarray],
    about: Mapping[str, Any],
    files: Sequence[Path],
) -> Dataset:
    skeleton, shape = Skeleton(about["parents"]), convert(parts[0].clips[0]).shape
    starts = np.cumsum([0] + [len(part.labels) for part in parts])

    def read(rows: Rows) -> Clips:
        positions = np.empty((len(rows), *shape), np.float32)
        for i, (row, part) in enumerate(
            zip(rows, np.searchsorted(starts, rows, "right") - 1, strict=True)
        ):
            positions[i] = convert(parts[part].clips[row - starts[part]])
        return Clips(positions, mask(positions, skeleton))

    labels = np.concatenate([part.labels for part in parts])
    return Dataset(
        read=read,
        shape=(shape[0], shape[1], shape[2]),
        skeleton=skeleton,
        classes=tuple(about.get("classes") or class_numbers(labels)),
        labels=labels.astype(np.int32),
        names=np.array([name for part in parts for name in part.names]),
        split=np.repeat([part.split for part in parts], np.diff(starts)),
        joints=tuple(about["joints"]),
        files=tuple(files),
        fps=about["fps"],
        prepared=about["prepared"],
    )


def npy_files(path: Path) -> list[Path]:
    return [path, _beside(path, "_label.pkl"), _beside(path, "_skeleton.json")]


def write_npy(path: Path, data: Dataset) -> None:
    """`(N, C, T, V, M)` with its labels, as ST-GCN's feeder reads them, and the skeleton."""
    layout = InputLayout("NCTVM", one_person(data.skeleton)[1])
    _, labels, sidecar = npy_files(path)
    third_moves = False
    with replacing(path) as file:
        header = {
            "descr": "<f4",
            "fortran_order": False,
            "shape": layout.shape((len(data), *data.shape)),
        }
        np.lib.format.write_array_header_1_0(file, header)
        for row in range(len(data)):
            positions, mask = data.take(np.array([row]))
            third_moves |= bool(mask[..., 2:].any())
            file.write(layout.arrange(positions).astype("<f4").tobytes())
    with replacing(labels) as file:
        pickle.dump((data.names.tolist(), data.labels.tolist()), file, protocol=2)
    about = {"parents": data.skeleton.parents, "joints": data.joints, "classes": data.classes}
    write_json(
        sidecar,
        {
            "format_version": FORMAT_VERSION,
            **about,
            "image": not third_moves,
            "fps": data.fps,
            "prepared": data.prepared,
        },
    )
