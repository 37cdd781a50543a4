"""The annotation pickles of pyskl and MMAction2, 2-D and 3-D."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from basar_experiments.data.dataset import MAX_CLASSES, Dataset
from basar_experiments.data.pickles import read_pickle
from basar_experiments.data.ragged import Entry, Take, from_people, gather
from basar_kinematics.formats.text import MAX_FRAMES
from basar_kinematics.skeletons import BY_SIZE

PEOPLE = 2  # the first two, as those libraries' graph networks take


def read_annotations(path: Path, protocol: str) -> Dataset:
    content = read_pickle(path)
    records = content.get("annotations") if isinstance(content, dict) else content
    if (
        not isinstance(records, list)
        or not records
        or not all(isinstance(r, dict) for r in records)
    ):
        raise ValueError(
            "expected a pyskl or MMAction2 pickle, with a list of 'annotations' (for ST-GCN's "
            "data, give the .npy file)"
        )
    splits = _splits(content.get("split") if isinstance(content, dict) else None, protocol)
    counts = [len(r["keypoint"]) for r in records if np.ndim(r.get("keypoint")) == 4]
    people = min(PEOPLE, max([1, *counts]))
    entries, dropped = [], {}
    for number, record in enumerate(records):
        name, label = (
            str(record.get("frame_dir", record.get("filename", number))),
            record.get("label"),
        )
        if isinstance(label, int) and 0 <= label < MAX_CLASSES:
            split = splits.get(name, "unlisted") if splits else ""
            entries.append(Entry(name, label, split, partial(_take, record, people)))
        else:
            dropped[name] = f"its label is {label!r}, not a class number"
    return gather(entries, (path,), dropped=dropped)


def _splits(lists: Any, protocol: str) -> dict[str, str]:
    """Each clip's split. `val` is the test set, unless there is a `test` too."""
    if not isinstance(lists, dict) or not all(
        isinstance(v, list | tuple | np.ndarray) for v in lists.values()
    ):
        return {}
    prefix = (
        f"{protocol}_"
        if any(str(key).startswith(("xsub_", "xview_", "xset_")) for key in lists)
        else ""
    )
    own = {
        str(key).removeprefix(prefix): names
        for key, names in lists.items()
        if str(key).startswith(prefix)
    }
    if lists and not own:
        raise ValueError(
            f"--protocol={protocol} is not among its splits: {', '.join(map(str, lists))}"
        )
    # UCF101 and HMDB51 number their three folds. The first is the one that is reported.
    own = {
        key.removesuffix("1"): names
        for key, names in own.items()
        if key[:-1] not in ("train", "test") or key[-1] == "1"
    }
    return {
        str(name): "test" if key == "val" and "test" not in own else key
        for key, names in own.items()
        for name in names
    }


def _take(record: dict[str, Any], people: int) -> Take:
    points, score = record.get("keypoint"), record.get("keypoint_score")
    if points is None:
        raise ValueError(
            "it has no 'keypoint' array (Kinetics-400's annotations keep theirs in other files)"
        )
    if (
        not isinstance(points, np.ndarray)
        or points.dtype.kind not in "fiu"
        or points.ndim != 4
        or points.shape[3] not in (2, 3)
    ):
        raise ValueError("its keypoint must be an array (people, frames, joints, 2 or 3)")
    if points.shape[2] not in BY_SIZE:
        raise ValueError(
            f"it has {points.shape[2]} joints; skeletons of 17, 18 and 25 are built in"
        )
    if not 0 < points.shape[1] <= MAX_FRAMES:
        raise ValueError(f"it has {points.shape[1]} frames, not 1 to {MAX_FRAMES:,}")
    image = points.shape[3] == 2
    if image and score is not None:
        if not isinstance(score, np.ndarray) or score.shape != points.shape[:3]:
            raise ValueError(f"its keypoint_score must be an array {points.shape[:3]}")
        points = np.concatenate([points, score[..., None]], -1, dtype=np.float32)
    x = np.zeros((people, *points.shape[1:]), np.float32)
    x[: len(points)] = points[:people]
    return from_people(x.swapaxes(0, 1), BY_SIZE[points.shape[2]], image, None)
