"""Kinetics-skeleton: one JSON file of OpenPose key points for each clip."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from basar_experiments.data.dataset import IMAGE_UP, Dataset
from basar_experiments.data.labels import MAX_CLASSES, split_named
from basar_experiments.data.options import Options, Source
from basar_experiments.data.ragged import Entry, Take, clip_names, from_people, gather
from basar_experiments.files import read_json
from basar_experiments.messages.errors import describe
from basar_kinematics.formats.text import LARGEST
from basar_kinematics.skeletons import OPENPOSE

FRAMES, PEOPLE, CANDIDATES, FPS = 300, 2, 5, 30.0
MAX_FRAME_INDEX = 100_000
LABELS = "_label.json"


def read_kinetics_files(source: Source, options: Options) -> Dataset:
    """Labels come from `FOLDER_label.json` beside a folder, or else from each clip's own file."""
    clips = [file for file in source.files if not file.name.lower().endswith(LABELS)]
    tables = {
        folder: folder.resolve().with_name(folder.resolve().name + LABELS)
        for folder in {file.parent for file in clips}
    }
    listed = {folder: read_json(table) for folder, table in tables.items() if table.is_file()}
    entries, dropped, names = [], {}, {}
    for file, name in zip(clips, clip_names(source._replace(files=clips)), strict=True):
        try:
            table = listed.get(file.parent)
            about = (
                table[file.stem]
                if isinstance(table, dict) and file.stem in table
                else read_json(file)
            )
            label = about.get("label_index") if isinstance(about, dict) else None
            if not _whole(label, MAX_CLASSES - 1):
                raise ValueError(
                    f"{file}: it has no class number in label_index, so it is no Kinetics-skeleton "
                    "clip"
                )
            if about.get("has_skeleton") is False:
                raise ValueError("there is nobody in it")
        except ValueError as error:
            if len(clips) == 1:
                raise
            dropped[name] = describe(error)
            continue
        label = int(about["label_index"])
        names[label] = str(about.get("label", label))
        split = split_named(file.resolve().parent.name.rpartition("_")[2]) or ""
        entries.append(Entry(name, label, split, partial(read_kinetics, file)))
    if not entries and not dropped:
        raise ValueError("it holds labels, but no clips")
    classes = [names.get(n, str(n)) for n in range(max(names, default=0) + 1)]
    files = *clips, *sorted(tables[folder] for folder in listed)
    return replace(gather(entries, files, FRAMES, classes, dropped), up=IMAGE_UP)


def read_kinetics(path: Path) -> Take:
    """Each frame's two most confident people: x and y as shares of the image, and confidence."""
    content = read_json(path)
    if not isinstance(content, dict) or not isinstance(content.get("data"), list):
        raise ValueError(f"{path}: it has no list 'data', so it is no Kinetics-skeleton clip")
    frames: dict[int, np.ndarray] = {}
    for number, entry in enumerate(content["data"]):
        try:
            index = entry["frame_index"]
            if not _whole(index, MAX_FRAME_INDEX) or index in frames:
                raise ValueError(
                    f"frame_index must be a new whole number up to {MAX_FRAME_INDEX:,}, not "
                    f"{index!r}"
                )
            frames[int(index)] = _people(entry["skeleton"])
        except KeyError as error:
            raise ValueError(
                f"{path}, entry {number} of data: the key {error} is missing"
            ) from error
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"{path}, entry {number} of data: {error}") from error
    clip = np.zeros((max(frames, default=0) + 1, PEOPLE, len(OPENPOSE.joints), 3), np.float32)
    if frames:  # all at once: frame by frame, this would take longer than parsing the file
        found = np.stack(list(frames.values()))
        found[np.isnan(found).any(-1) | (found[..., 2] == 0)] = 0
        if len(huge := np.flatnonzero(np.abs(found).max((1, 2, 3)) >= LARGEST)):
            raise ValueError(
                f"{path}, entry {huge[0]} of data: a person has a value that is infinite or too "
                "large"
            )
        order = np.argsort(-found[..., 2].sum(2), kind="stable")[:, :PEOPLE]
        clip[list(frames)] = np.take_along_axis(found, order[..., None, None], 1)
    if not clip.any() and any(entry["skeleton"] for entry in content["data"]):
        raise ValueError(f"{path}: every score is 0, so there is nobody in it")
    return from_people(clip, OPENPOSE, "xyc", FPS)


def _whole(value: Any, most: int) -> bool:
    return isinstance(value, int | float) and 0 <= value <= most and value == int(value)


def _people(skeletons: list[Any]) -> np.ndarray:
    joints = len(OPENPOSE.joints)
    found = np.zeros((CANDIDATES, joints, 3))
    for person, skeleton in zip(found, skeletons, strict=False):
        pose, score = np.array(skeleton["pose"], float), np.array(skeleton["score"], float)
        if pose.shape != (2 * joints,) or score.shape != (joints,):
            raise ValueError(f"a person needs {2 * joints} numbers in pose and {joints} in score")
        person[:, :2], person[:, 2] = pose.reshape(joints, 2), score
    return found
