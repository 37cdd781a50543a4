"""NTU RGB+D 60 and 120: `.skeleton` files, and the standard splits."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from basar_experiments.data.dataset import Dataset
from basar_experiments.data.ragged import Entry, Take, clip_names, from_people, gather
from basar_kinematics.formats.text import MAX_FRAMES, count_of, numbers, reading
from basar_kinematics.skeletons import NTU

NAME = re.compile(r"S(\d{3})C(\d{3})P(\d{3})R(\d{3})A(\d{3})", re.IGNORECASE)
FRAMES, PEOPLE, FPS = 300, 2, 30.0
MAX_BODIES = 100
SMALL_FILE = 4096  # bytes: a file with no body in any frame is smaller than this
PROTOCOLS = ("xsub", "xview", "xset")
TRAINING_PERFORMERS = {
    *(1, 2, 4, 5, 8, 9, *range(13, 20), 25, 27, 28, 31, 34, 35, 38),
    *(45, 46, 47, 49, 50, *range(52, 60), 70, 74, 78, *range(80, 87), 89, *range(91, 96)),
    *(97, 98, 100, 103),
}


def read_skeleton_files(files: Sequence[Path], root: Path, protocol: str) -> Dataset:
    entries, dropped = [], {}
    for file, name in zip(files, clip_names(files, root), strict=True):
        named = NAME.search(file.stem)
        if named is None and len(files) == 1:
            entries.append(Entry(name, 0, "", partial(read_skeleton, file)))
        elif named is None or int(named[5]) == 0:
            dropped[name] = "its name is not like S001C002P003R002A013, so it has no class"
        elif len(files) > 1 and file.stat().st_size < SMALL_FILE and _is_empty(file):
            dropped[name] = "there is nobody in it"
        else:
            setup, camera, performer, _, action = map(int, named.groups())
            trains = {
                "xsub": performer in TRAINING_PERFORMERS,
                "xview": camera != 1,
                "xset": setup % 2 == 0,
            }
            entries.append(
                Entry(
                    name,
                    action - 1,
                    "train" if trains[protocol] else "test",
                    partial(read_skeleton, file),
                )
            )
    count = max((int(entry.label) + 1 for entry in entries), default=0)
    return gather(entries, files, FRAMES, [f"A{n + 1:03}" for n in range(count)], dropped)


def _is_empty(file: Path) -> bool:
    return set(file.read_bytes().split()[1:]) == {b"0"}


def read_skeleton(path: Path) -> Take:
    """Each frame's first two bodies in file order, as ST-GCN takes them, in camera coordinates."""
    joints, frames = len(NTU.joints), []
    with reading(path) as lines:
        count = count_of(lines.expect("the frame count"), "the frame count", MAX_FRAMES)
        for frame in range(count):
            where = f"the end of frame {frame + 1} of {count}"
            bodies = np.zeros((PEOPLE, joints, 3), np.float32)
            for body in range(count_of(lines.expect(where), "the body count", MAX_BODIES)):
                if len(lines.expect(where)) != 10:
                    raise ValueError("a body begins with a line of 10 fields")
                if count_of(lines.expect(where), "the joint count", joints) != joints:
                    raise ValueError(f"a body has {joints} joints")
                for joint in range(joints):
                    if len(words := lines.expect(where)) != 12:
                        raise ValueError(f"a joint needs 12 fields, but has {len(words)}")
                    # The tracker writes NaN for a joint that it lost.
                    if body < PEOPLE and not any("nan" in word.lower() for word in words[:3]):
                        bodies[body, joint] = numbers(words[:3], 3, "a joint")
            frames.append(bodies)
        if next(lines, None) is not None:
            raise ValueError(f"there are more frames than the {count} that the first line states")
        if not frames:
            raise ValueError("there are no frames")
    return from_people(np.array(frames), NTU, image=False, fps=FPS)
