"""Read Acclaim files, as HDM05 and CMU publish them: a skeleton (ASF) and its motions (AMC).

A joint is the far end of the bone of that name. Lengths are divided by the ASF's `length` unit,
which for both collections gives inches.
"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from basar_kinematics.formats.capture import Capture, chained
from basar_kinematics.formats.text import Lines, most_frames, numbers, reading
from basar_kinematics.skeleton import MAX_JOINTS, Skeleton

FREEDOMS = {"tx", "ty", "tz", "rx", "ry", "rz", "l"}


@dataclass
class Bone:
    """`axis` holds angles about x, y and z, applied in the order `order`."""

    name: str = ""
    direction: np.ndarray | None = None
    length: float | None = None
    axis: np.ndarray = field(default_factory=lambda: np.zeros(3))
    order: str = "xyz"
    freedoms: list[str] = field(default_factory=list)


@dataclass
class Asf:
    """A skeleton. The root comes first; its `direction` is its position."""

    bones: list[Bone]
    parents: tuple[int, ...] = ()
    scale: float = 1.0
    degrees: bool = True


def read_asf(path: str | Path) -> Asf:
    asf, section, parents = Asf([Bone("root", np.zeros(3), 1.0)]), "", {"root": ""}
    with reading(path, comment="#") as lines:
        for word, *rest in lines:
            key = word.lower()
            if key.startswith(":"):
                section = key
            elif section == ":units":
                _unit(asf, key, rest)
            elif section == ":root":
                _root(asf.bones[0], key, rest)
            elif section == ":bonedata":
                if key != "begin":
                    raise ValueError(f"expected 'begin', not {word[:40]!r}")
                if len(asf.bones) == MAX_JOINTS:
                    raise ValueError(f"there are more bones than the limit, {MAX_JOINTS}")
                asf.bones.append(_bone(lines, asf))
            elif section == ":hierarchy" and key == "end":
                section = ":done"
            elif section == ":hierarchy" and key != "begin":
                known = {bone.name for bone in asf.bones}
                for name in (word, *rest):
                    if name not in known:
                        raise ValueError(f"there is no bone {name[:40]!r}")
                if twice := set(rest) & set(parents):
                    raise ValueError(f"the bone {min(twice)!r} has two parents")
                parents |= dict.fromkeys(rest, word)
        places = {bone.name: i for i, bone in enumerate(asf.bones)}
        if section == ":hierarchy" or len(parents) == 1:
            raise ValueError("the file ends before the end of its :hierarchy")
        if orphans := set(places) - set(parents):
            raise ValueError(f"the bone {min(orphans)!r} is not in the :hierarchy")
        asf.parents = Skeleton(places.get(parents[name], -1) for name in places).parents
    return asf


def _unit(asf: Asf, key: str, rest: list[str]) -> None:
    if key == "length":
        (length,) = numbers(rest, 1, "the length unit")
        if length < 1e-9:
            raise ValueError("the length unit must be positive")
        asf.scale = 1 / length
    elif key == "angle":
        if " ".join(rest).lower()[:3] not in ("deg", "rad"):
            raise ValueError("the angle unit must be deg or rad")
        asf.degrees = rest[0].lower().startswith("deg")


def _root(root: Bone, key: str, rest: list[str]) -> None:
    if key == "order":
        root.freedoms = _freedoms(rest)
    elif key == "axis":
        root.order = _order(rest)
    elif key == "position":
        root.direction = numbers(rest, 3, key)
    elif key == "orientation":
        root.axis = numbers(rest, 3, key)
    else:
        raise ValueError(f"{key[:40]!r} does not belong here")


def _bone(lines: Lines, asf: Asf) -> Bone:
    bone = Bone()
    while (words := lines.expect("the end of a bone"))[0].lower() != "end":
        key, rest = words[0].lower(), words[1:]
        if key == "name" and not bone.name:
            bone.name = " ".join(rest)
        elif key == "direction":
            bone.direction = numbers(rest, 3, key)
        elif key == "length":
            (bone.length,) = numbers(rest, 1, key)
        elif key == "axis":
            bone.axis, bone.order = numbers(rest[:3], 3, key), _order(rest[3:] or ["xyz"])
        elif key == "dof":
            bone.freedoms = _freedoms(rest)
        elif key not in ("id", "limits", "bodymass", "cofmass") and not key.startswith("("):
            raise ValueError(f"{words[0][:40]!r} does not belong here")
    if not bone.name or bone.direction is None or bone.length is None:
        raise ValueError("a bone needs a name, a direction and a length")
    if any(bone.name == other.name for other in asf.bones):
        raise ValueError(f"there are two bones named {bone.name!r}")
    return bone


def _freedoms(words: list[str]) -> list[str]:
    freedoms = [word.lower() for word in words]
    if len(FREEDOMS.intersection(freedoms)) != len(freedoms):
        raise ValueError(
            f"degrees of freedom must be different ones of {', '.join(sorted(FREEDOMS))}"
        )
    return freedoms


def _order(words: list[str]) -> str:
    if sorted(order := "".join(words).lower()) != list("xyz"):
        raise ValueError("an order of axes must be X, Y and Z, once each")
    return order


def read_amc(path: str | Path, asf: Asf) -> Capture:
    """The joint positions of a motion. The format does not state a frame rate."""
    widths = {bone.name: len(bone.freedoms) for bone in asf.bones}
    values: dict[str, list[np.ndarray]] = {name: [] for name, width in widths.items() if width}
    frames, number, degrees = 0, None, asf.degrees

    def check_frame() -> None:
        for name, rows in values.items():
            if len(rows) != frames:
                raise ValueError(
                    f"frame {number} has {len(rows) - frames + 1} lines for {name!r}, not 1"
                )

    with reading(path, comment="#") as lines:
        for word, *rest in lines:
            if word.startswith(":"):
                degrees = {":degrees": True, ":radians": False}.get(word.lower(), degrees)
            elif word.isdecimal() and not rest and len(word) < 20:
                check_frame()
                if number is not None and int(word) != number + 1:
                    raise ValueError(f"frame {word} follows frame {number}")
                frames, number = frames + 1, int(word)
                if frames > most_frames(len(widths)):
                    raise ValueError(f"there are more frames than the limit, {frames - 1:,}")
            elif word not in widths or not frames:
                raise ValueError(
                    f"expected a frame number or a bone of the ASF file, not {word[:40]!r}"
                )
            elif rest or widths[word]:
                row = numbers(rest, widths[word], f"the bone {word!r}")
                values[word].append(row)
        if not frames:
            raise ValueError("there are no frames")
        check_frame()
    positions = _positions(
        asf, {name: np.array(rows) for name, rows in values.items()}, frames, degrees
    )
    return Capture(positions * asf.scale, asf.parents, tuple(widths), None)


def _positions(asf: Asf, values: dict[str, np.ndarray], frames: int, degrees: bool) -> np.ndarray:
    positions, turned = np.empty((frames, len(asf.bones), 3)), {-1: np.eye(3)}
    for j in np.argsort(Skeleton(asf.parents).ancestry.sum(1)):
        bone, parent = asf.bones[j], asf.parents[j]
        assert bone.direction is not None
        own = dict(zip(bone.freedoms, values.get(bone.name, np.empty((0, 0))).T, strict=True))
        # Rotations apply in the order listed, about the fixed axes of the bone's own frame.
        spins = [name for name in reversed(bone.freedoms) if name.startswith("r")]
        angles = np.reshape([own[name] for name in spins], (len(spins), frames)).T
        rest = bone.axis[None, ["xyz".index(axis) for axis in bone.order[::-1]]]
        frame = chained(bone.order[::-1], np.radians(rest) if asf.degrees else rest)[0]
        spin = chained([name[1] for name in spins], np.radians(angles) if degrees else angles)
        turned[j] = turned[parent] @ frame @ spin @ frame.T
        shift = np.stack([own.get(f"t{axis}", np.zeros(frames)) for axis in "xyz"], 1)
        if parent < 0:
            positions[:, j] = bone.direction + shift
        else:
            length = bone.length + own.get("l", np.zeros(frames))
            moved = (turned[parent] @ frame @ shift[..., None])[..., 0]
            positions[:, j] = (
                positions[:, parent] + moved + turned[j] @ bone.direction * length[:, None]
            )
    return positions
