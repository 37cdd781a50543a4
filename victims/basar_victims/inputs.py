"""What every kind of victim is loaded from, and what it is loaded as."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from basar_kinematics import Skeleton
from basar_kinematics.skeletons import for_people
from basar_victims.layout import OWN, InputLayout


@dataclass(frozen=True)
class Inputs:
    """What the victim will be shown, and how to reach it.

    Attributes:
        prepared: The network whose preparation the data has already had, if any.
        layout: The order of axes that a foreign model takes.
        python: The interpreter of a `process:` victim, and `timeout` its seconds per answer.
        classes: The names of the data's classes.
        repeats: What the data holds once, and the victim must see repeated: "people", "frames".
    """

    skeleton: Skeleton
    frames: int
    channels: int
    prepared: str = ""
    layout: str = OWN
    python: str = sys.executable
    timeout: float = 600.0
    classes: tuple[str, ...] = ()
    repeats: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """The shape of a batch of one clip."""
        return 1, self.frames, len(self.skeleton), self.channels

    @property
    def input_layout(self) -> InputLayout:
        return InputLayout(self.layout, one_person(self.skeleton)[1] if "M" in self.layout else 1)


class Loaded(NamedTuple):
    """A function of `(clips, frames, joints, channels)`, and the files that it came from.

    Attributes:
        traceable: Whether it can be compiled into the loop. If not, `function` is an `OnHost`.
        classes: The names of its classes, if it knows them.
    """

    function: Callable[[Any], Any]
    traceable: bool
    files: tuple[Path, ...]
    classes: tuple[str, ...] | None = None


def one_person(skeleton: Skeleton) -> tuple[tuple[int, ...], int]:
    """The first person's parents, and the number of people. All must be alike."""
    people = len(skeleton.roots)
    first = skeleton.parents[: len(skeleton) // people]
    if skeleton.parents != for_people(first, people):
        raise ValueError("the data's people must have the same skeleton, one after another")
    return first, people


def existing_file(where: str) -> Path:
    if not Path(where).is_file():
        raise ValueError(f"there is no file {where}")
    return Path(where)
