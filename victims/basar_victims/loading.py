"""Turn a `KIND:WHERE` text into a victim for one data set."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from basar_kinematics import Skeleton
from basar_kinematics.skeletons import NTU, OPENPOSE, for_people
from basar_victims.adapters import source
from basar_victims.adapters.exported import from_export
from basar_victims.adapters.host import from_function
from basar_victims.adapters.onnx_model import from_onnx
from basar_victims.adapters.process import Process
from basar_victims.adapters.pytorch import built, torch_victim
from basar_victims.checkpoints import read_checkpoint
from basar_victims.extras import require
from basar_victims.layout import OWN, InputLayout
from basar_victims.model_file import read_model
from basar_victims.networks import Config
from basar_victims.recogniser import Ensemble, Recogniser

IN_PYTHON = ("jax", "host", "torch", "process")  # these name a function: KIND:FILE.py:NAME
FOREIGN = (*IN_PYTHON, "onnx", "export")
KINDS = (*FOREIGN, "model", "stgcn", "msg3d", "msg3d-bone", "sgn")


@dataclass(frozen=True)
class Inputs:
    """What the victim will be shown, and how to reach it.

    Attributes:
        prepared: The network whose preparation the data has already had, if any.
        layout: The order of axes that a foreign model takes.
        python: The interpreter of a `process:` victim, and `timeout` its seconds per answer.
    """

    skeleton: Skeleton
    frames: int
    channels: int
    prepared: str = ""
    layout: str = OWN
    python: str = sys.executable
    timeout: float = 600.0
    classes: tuple[str, ...] = ()


class Loaded(NamedTuple):
    """A function of `(clips, frames, joints, channels)`, and the files that it came from.

    Attributes:
        traceable: Whether it can be compiled into the loop, or must be called from Python.
        classes: The names of its classes, if it knows them.
    """

    function: Callable[[Any], Any]
    traceable: bool
    files: tuple[Path, ...]
    classes: tuple[str, ...] | None = None


def kind_and_function(text: str) -> tuple[str, str]:
    """The kind of a `KIND:WHERE`, and the function that it names, if that kind names one."""
    kind, _, where = text.partition(":")
    return kind, where.rpartition(":")[2] if kind in IN_PYTHON else ""


def load_victim(text: str, inputs: Inputs) -> Loaded:
    kind, _, where = text.partition(":")
    if kind not in KINDS or not where:
        raise ValueError(f"expected KIND:WHERE, where the kind is one of {', '.join(KINDS)}")
    if kind in FOREIGN:
        return _foreign(kind, where, inputs)
    parents, people = one_person(inputs.skeleton)
    if kind == "model":
        model = read_model(_file(where))
        _check(model.config, parents, people, inputs.channels)
        if model.resampled not in (None, inputs.frames):
            raise ValueError(
                f"the model was trained with --frames={model.resampled}, but the data has "
                f"{inputs.frames}"
            )
        recogniser = Recogniser(model.config, model.weights, prepared=inputs.prepared)
        return Loaded(recogniser.for_frames(inputs.frames), True, (Path(where),), model.classes)

    two_streams = kind == "msg3d" and "," in where and not Path(where).exists()
    files = tuple(map(_file, where.split(",", 1) if two_streams else [where]))
    members = []
    for stream, file in enumerate(files):
        config, weights = read_checkpoint(kind.removesuffix("-bone"), file, parents, people)
        if kind == "stgcn" and parents in (
            NTU.parents,
            OPENPOSE.parents,
        ):  # trained with two, and an empty one counts
            config = replace(config, people=max(2, people))
        _check(config, parents, people, inputs.channels)
        bones = stream == 1 or kind == "msg3d-bone"
        members.append(
            Recogniser(config, weights, bones, inputs.prepared).for_frames(inputs.frames)
        )
    return Loaded(Ensemble(tuple(members)) if two_streams else members[0], True, files)


def one_person(skeleton: Skeleton) -> tuple[tuple[int, ...], int]:
    """The first person's parents, and the number of people. All must be alike."""
    people = len(skeleton.roots)
    first = skeleton.parents[: len(skeleton) // people]
    if skeleton.parents != for_people(first, people):
        raise ValueError("the data's people must have the same skeleton, one after another")
    return first, people


def _foreign(kind: str, where: str, inputs: Inputs) -> Loaded:
    people = one_person(inputs.skeleton)[1] if "M" in inputs.layout else 1
    layout = InputLayout(inputs.layout, people)
    file: Path | None
    if kind in ("onnx", "export"):
        file = _file(where)
        function, declared = (from_onnx if kind == "onnx" else from_export)(file)
        layout.check(declared, (1, inputs.frames, len(inputs.skeleton), inputs.channels))
    elif kind == "process":
        function = Process(where, inputs.python, inputs.timeout)
        file = function.file
    else:
        if kind == "torch":
            require("torch", "torch")
        function, file = source.find(where)
    files = (file,) if file else ()
    if kind == "torch":
        return Loaded(torch_victim(built(function), inputs.layout, people), False, files)
    if kind not in ("jax", "export"):
        return Loaded(layout.feed(from_function(function, inputs.classes)), False, files)

    def arranged(motions: Any) -> Any:
        return function(layout.arrange(motions))

    plain = layout.text == OWN
    return Loaded(function if plain else arranged, True, files)


def _check(config: Config, parents: tuple[int, ...], people: int, channels: int) -> None:
    sizes = {
        "joints a person": (config.joints, len(parents)),
        "channels": (config.channels, channels),
    }
    if people > config.people:
        sizes["people"] = (config.people, people)
    for what, (wanted, found) in sizes.items():
        if wanted != found:
            raise ValueError(f"the model takes {wanted} {what}, but the data has {found}")
    if config.parents != parents:
        raise ValueError(f"the model's parents are {config.parents}, but the data's are {parents}")


def _file(where: str) -> Path:
    if not Path(where).is_file():
        raise ValueError(f"there is no file {where}")
    return Path(where)
