"""NTU RGB+D 60 and 120: `.skeleton` files, and the standard splits."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from basar_experiments.data.bodies import CHOICES, JOINTS, Pose, by_motion
from basar_experiments.data.dataset import Y_UP, Dataset
from basar_experiments.data.labels import UNLABELLED
from basar_experiments.data.ntu_classes import CLIP_NAME, ntu_classes
from basar_experiments.data.options import Options, Source
from basar_experiments.data.ragged import Entry, Take, clip_names, gather
from basar_kinematics.formats.text import LARGEST, MAX_FRAMES, Lines, count_of, numbers, reading
from basar_kinematics.skeletons import NTU

FRAMES, FPS = 300, 30.0
MAX_BODIES = 100
PROTOCOLS = ("xsub", "xview", "xset")
TRAINING_PERFORMERS = {
    *(1, 2, 4, 5, 8, 9, *range(13, 20), 25, 27, 28, 31, 34, 35, 38),
    *(45, 46, 47, 49, 50, *range(52, 60), 70, 74, 78, *range(80, 87), 89, *range(91, 96)),
    *(97, 98, 100, 103),
}


def read_skeleton_files(source: Source, options: Options) -> Dataset:
    files, entries, dropped = source.files, [], {}
    for file, name in zip(files, clip_names(source), strict=True):
        named, load = CLIP_NAME.search(file.stem), partial(read_skeleton, file, options.network)
        if named is None and len(files) == 1:
            return replace(gather([Entry(name, UNLABELLED, "", load)], files), up=Y_UP)
        if named is None or int(named[5]) == 0:
            dropped[name] = "its name is not like S001C002P003R002A013, so it has no class"
            continue
        setup, camera, performer, _, action = map(int, named.groups())
        trains = {
            "xsub": performer in TRAINING_PERFORMERS,
            "xview": camera != 1,
            "xset": setup % 2 == 0,
        }
        entries.append(
            Entry(name, action - 1, "train" if trains[options.protocol] else "test", load)
        )
    count = max((int(entry.label) + 1 for entry in entries), default=0)
    data = gather(entries, files, FRAMES, ntu_classes(count), dropped)
    return replace(data, protocol=options.protocol, up=Y_UP)


def read_skeleton(path: Path, network: str = "") -> Take:
    """Two bodies in camera coordinates, chosen as that network's own script does."""
    frames = []
    with reading(path) as lines:
        count = count_of(lines.expect("the frame count"), "the frame count", MAX_FRAMES)
        for frame in range(count):
            where = f"the end of frame {frame + 1} of {count}"
            bodies = count_of(lines.expect(where), "the body count", MAX_BODIES)
            frames.append([_body(lines, where) for _ in range(bodies)])
        if next(lines, None) is not None:
            raise ValueError(f"there are more frames than the {count} that the first line states")
        if not frames:
            raise ValueError("there are no frames")
    x = CHOICES.get(network, by_motion)(frames).astype(np.float32)
    positions = x.reshape(len(x), -1, 3)
    return Take(positions, positions.any(-1, keepdims=True).repeat(3, -1), NTU, "xyz", FPS)


def _body(lines: Lines, where: str) -> tuple[str, Pose]:
    if len(about := lines.expect(where)) != 10:
        raise ValueError("a body begins with a line of 10 fields")
    if count_of(lines.expect(where), "the joint count", JOINTS) != JOINTS:
        raise ValueError(f"a body has {JOINTS} joints")
    return about[0], np.array([_joint(lines.expect(where)) for _ in range(JOINTS)])


def _joint(words: list[str]) -> tuple[float, ...]:
    if len(words) != 12:
        raise ValueError(f"a joint needs 12 fields, but has {len(words)}")
    try:  # the data set has 10⁸ of these lines, and plain floats read them several times faster
        x, y, z = float(words[0]), float(words[1]), float(words[2])
        if abs(x) + abs(y) + abs(z) < LARGEST:
            return x, y, z
    except ValueError:
        pass
    if any("nan" in word.lower() for word in words[:3]):  # the tracker lost this joint
        return 0.0, 0.0, 0.0
    return tuple(numbers(words[:3], 3, "a joint"))
