"""Convert motions to the order of axes that a model takes."""

import math
import re
from dataclasses import dataclass
from typing import Any

MEANING = {"N": "clips", "T": "frames", "M": "people", "V": "joints", "C": "channels"}
OWN = "NTVC"


@dataclass(frozen=True)
class InputLayout:
    """Axes by letter: N clips, C channels, T frames, V joints, M people, as in `NCTVM`.

    Brackets merge axes, as in `NT(MVC)`. Without M, V counts all people's joints.
    """

    text: str
    people: int

    def __post_init__(self) -> None:
        letters = sorted("".join(self.axes))
        well_formed = re.fullmatch(r"N([A-Z]|\([A-Z]+\))+", self.text)
        if not well_formed or letters not in (sorted(OWN), sorted(MEANING)):
            raise ValueError(
                f"the layout {self.text!r} must begin with N and name C, T, V and optionally M "
                "once each, as in NCTVM or NT(MVC)"
            )

    @property
    def axes(self) -> list[str]:
        return [axis.strip("()") for axis in re.findall(r"\(\w+\)|\w", self.text)]

    def _sizes(self, shape: tuple[int, ...]) -> dict[str, int]:
        clips, frames, joints, channels = shape
        people = self.people if "M" in self.text else 1
        return {"N": clips, "T": frames, "M": people, "V": joints // people, "C": channels}

    def shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        sizes = self._sizes(shape)
        return tuple(math.prod(sizes[letter] for letter in axis) for axis in self.axes)

    def arrange(self, motions: Any) -> Any:
        """A NumPy or JAX array `(clips, frames, joints, channels)` in this layout."""
        letters = "".join(self.axes) + ("" if "M" in self.text else "M")
        split = motions.reshape(*self._sizes(motions.shape).values())
        return split.transpose(["NTMVC".index(a) for a in letters]).reshape(
            self.shape(motions.shape)
        )

    def check(self, declared: tuple[Any, ...], shape: tuple[int, ...]) -> None:
        """Refuse data of `shape` if the model declares other sizes. Free sizes are not `int`."""
        given = self.shape(shape)
        if len(declared) != len(given):
            raise ValueError(
                f"the model takes {len(declared)} axes, {tuple(declared)}, but the layout "
                f"{self.text} has {len(given)}: set --layout"
            )
        for axis, wanted, found in list(zip(self.axes, declared, given, strict=True))[1:]:
            if isinstance(wanted, int) and wanted != found:
                what = " × ".join(MEANING[letter] for letter in axis)
                raise ValueError(
                    f"the model takes {wanted} {what}, but the data has {found} (the model's input "
                    f"is {tuple(declared)}; the data as {self.text} is {given})"
                )
