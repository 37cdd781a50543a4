"""Convert motions to the order of axes that a model takes."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from basar_jax.victim.model import Victim

MEANING = {"N": "clips", "T": "frames", "M": "people", "V": "joints", "C": "channels"}
OWN = "NTVC"


def axes_of(layout: str) -> list[str]:
    """The letters that each axis holds: `N1T(VC)` gives N, none, T and VC."""
    axes = [axis.strip("()1") for axis in re.findall(r"\(\w+\)|\w", layout.upper())]
    letters = "".join(axes)
    well_formed = re.fullmatch(r"([NTMVC1]|\([NTMVC]+\))+", layout.upper())
    if not (well_formed and len(set(letters)) == len(letters) and set("TVC") <= set(letters)):
        raise ValueError(
            f"the layout {layout!r} must name T frames, V joints, C channels, and perhaps N clips "
            "and M people, once each, as in NTVC, NCTVM, NT(MVC) or N1MTVC"
        )
    return axes


@dataclass(frozen=True)
class InputLayout:
    """Axes by letter: N clips, C channels, T frames, V joints, M people, as in `NCTVM`.

    Brackets merge axes, as in `NT(MVC)`, and 1 adds an axis of size 1, as in `N1MTVC`. Without M,
    V counts all people's joints.
    """

    text: str
    people: int

    def __post_init__(self) -> None:
        if self.axes[0] != "N":
            raise ValueError(f"a model's layout must begin with N, as in NCTVM, not {self.text!r}")

    @property
    def axes(self) -> list[str]:
        return axes_of(self.text)

    @property
    def _order(self) -> list[int]:
        """Where each of this layout's letters stands in NTMVC."""
        letters = "".join(self.axes) + ("" if "M" in self.text.upper() else "M")
        return ["NTMVC".index(letter) for letter in letters]

    def _sizes(self, shape: tuple[int, ...]) -> dict[str, int]:
        clips, frames, joints, channels = shape
        people = self.people if "M" in self.text.upper() else 1
        if people < 1 or joints % people:
            raise ValueError(f"{joints} joints cannot be shared among {people} people")
        return {"N": clips, "T": frames, "M": people, "V": joints // people, "C": channels}

    def shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        sizes = self._sizes(shape)
        return tuple(math.prod(sizes[letter] for letter in axis) for axis in self.axes)

    def convert(self, motions: Any) -> Any:
        """An array of any library `(clips, frames, joints, channels)` in this layout."""
        split = motions.reshape(*self._sizes(motions.shape).values())
        ordered = array_namespace(motions).permute_dims(split, tuple(self._order))
        return ordered.reshape(self.shape(motions.shape))

    def restore(self, arranged: Any, shape: tuple[int, ...]) -> Any:
        """The inverse of `convert`, for any number of clips of the same size as `shape`."""
        shape = (len(arranged), *shape[1:])
        if arranged.shape != self.shape(shape):
            raise ValueError(
                f"the batch has shape {arranged.shape}, but the data as {self.text} would have "
                f"{self.shape(shape)}"
            )
        sizes = list(self._sizes(shape).values())
        split = arranged.reshape([sizes[axis] for axis in self._order])
        back = tuple(np.argsort(self._order).tolist())
        return array_namespace(arranged).permute_dims(split, back).reshape(shape)

    def back(self, motions: Any, gradient: Any) -> Any:
        return self.restore(gradient, motions.shape)

    def feed(self, victim: Victim) -> Victim:
        """A victim that takes this layout, as one that takes motions."""
        return victim if self.text == OWN else victim.behind(self)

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
                what = " × ".join(MEANING[letter] for letter in axis) or "along an added axis"
                raise ValueError(
                    f"the model takes {wanted} {what}, but the data has {found} (the model's input "
                    f"is {tuple(declared)}; the data as {self.text} is {given})"
                )
