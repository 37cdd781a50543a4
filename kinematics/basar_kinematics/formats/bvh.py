"""Read BVH. Rotations are intrinsic, in the channels' order; position channels replace OFFSET."""

import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from basar_kinematics.formats.capture import Capture, chained
from basar_kinematics.formats.text import Lines, count_of, most_frames, numbers, reading
from basar_kinematics.skeleton import MAX_JOINTS

MAX_DEPTH = 256
CHANNELS = {f"{axis}{kind}" for axis in "xyz" for kind in ("position", "rotation")}
END_SITE = -2


@dataclass
class _Joint:
    name: str
    parent: int
    offset: np.ndarray | None = None
    channels: list[str] = field(default_factory=list)
    first: int = 0  # its first column in a frame


def read_bvh(path: str | Path, warn: Callable[[str], object] = warnings.warn) -> Capture:
    """The joints of a BVH file, without its End Sites. `warn` is told of rows that are left out."""
    with reading(path) as lines:
        joints = _hierarchy(lines)
        frames = count_of(_field(lines, "frames"), "the frame count", most_frames(len(joints)))
        if frames == 0:
            raise ValueError("there are no frames")
        (seconds,) = numbers(_field(lines, "frame time"), 1, "Frame Time")
        width = sum(len(joint.channels) for joint in joints)
        rows = [
            numbers(lines.expect(f"frame {i + 1} of {frames}"), width, "a frame")
            for i in range(frames)
        ]
        if next(lines, None) is not None:
            line, extra = lines.number, 1 + sum(1 for _ in lines)
            warn(
                f"{path}, line {line}: the header states {frames} frames, but there are "
                f"{frames + extra} rows; from row {frames + 1} on they are left out"
            )
    parents, names = tuple(joint.parent for joint in joints), tuple(joint.name for joint in joints)
    return Capture(
        _positions(joints, np.array(rows)),
        parents,
        names,
        float(1 / seconds) if seconds > 1e-9 else None,
    )


def _field(lines: Lines, name: str) -> list[str]:
    key, colon, value = " ".join(lines.expect(f"its {name}")).partition(":")
    if key.strip().lower() != name or not colon:
        raise ValueError(f"expected '{name.title()}:'")
    return value.split()


def _hierarchy(lines: Lines) -> list[_Joint]:
    """Read up to MOTION. A statement's words are on one line, but a line may hold several."""
    words = deque(lines.expect("HIERARCHY"))
    if words.popleft().upper() != "HIERARCHY":
        raise ValueError("a BVH file begins with HIERARCHY")
    joints: list[_Joint] = []
    inside: list[int] = []
    named, columns = None, 0  # a joint or End Site that awaits its brace

    def take(count: int) -> list[str]:
        return [words.popleft() for _ in range(min(count, len(words)))]

    while True:
        if not words:
            words.extend(lines.expect("MOTION"))
        word = words.popleft()
        key, here = word.upper(), inside[-1] if inside else -1
        if named is not None:
            if key != "{":
                raise ValueError(f"expected '{{', not {word[:40]!r}")
            inside.append(named)
            named = None
            if len(inside) > MAX_DEPTH:
                raise ValueError(f"joints are nested deeper than the limit, {MAX_DEPTH}")
        elif key == ("JOINT" if inside else "ROOT") and here != END_SITE:
            if len(joints) == MAX_JOINTS:
                raise ValueError(f"there are more joints than the limit, {MAX_JOINTS}")
            named = len(joints)
            joints.append(_Joint(_name(words), here))
        elif key == "END" and here >= 0:
            _name(words)
            named = END_SITE
        elif key == "OFFSET" and inside:
            offset = numbers(take(3), 3, "OFFSET")
            if here >= 0:
                joints[here].offset = offset
        elif key == "CHANNELS" and here >= 0 and not joints[here].channels:
            count = count_of(take(1), "the channel count", len(CHANNELS))
            channels = [name.lower() for name in take(count)]
            if len(CHANNELS.intersection(channels)) != count:
                raise ValueError(
                    f"expected {count} different channels such as Xposition and Zrotation"
                )
            joints[here].channels, joints[here].first, columns = channels, columns, columns + count
        elif key == "}" and inside:
            if inside.pop() >= 0 and joints[here].offset is None:
                raise ValueError(f"the joint {joints[here].name!r} has no OFFSET")
        elif key == "MOTION" and joints and not inside and not words:
            return joints
        else:
            raise ValueError(f"{word[:40]!r} does not belong here")


def _name(words: deque[str]) -> str:
    """The rest of the line, up to a brace. Names may have spaces."""
    name = []
    while words and words[0] != "{":
        name.append(words.popleft())
        if name[-1].endswith("{"):
            name[-1] = name[-1][:-1]
            words.appendleft("{")
    return " ".join(name)


def _positions(joints: list[_Joint], values: np.ndarray) -> np.ndarray:
    positions = np.empty((len(values), len(joints), 3))
    turned = {-1: np.eye(3)}
    last_child = {joint.parent: j for j, joint in enumerate(joints)}
    for j, joint in enumerate(joints):
        own = dict(zip(joint.channels, values.T[joint.first :], strict=False))
        offset = np.tile(np.asarray(joint.offset), (len(values), 1))
        for i, axis in enumerate("xyz"):
            offset[:, i] = own.pop(f"{axis}position", offset[:, i])
        above = turned.pop(joint.parent) if last_child[joint.parent] == j else turned[joint.parent]
        positions[:, j] = (above @ offset[..., None])[..., 0]
        if joint.parent >= 0:
            positions[:, j] += positions[:, joint.parent]
        if j in last_child:
            angles = np.radians(list(own.values())).reshape(len(own), len(values)).T
            turned[j] = above @ chained([channel[0] for channel in own], angles)
    return positions
