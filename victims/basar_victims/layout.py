"""Convert motions to the order of axes that a model takes."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from basar_victims.adapters.host import OnHost, Pullback, behind

MEANING = {"N": "clips", "T": "frames", "M": "people", "V": "joints", "C": "channels"}
OWN = "NTVC"


@dataclass(frozen=True)
class InputLayout:
    """Axes by letter: N clips, C channels, T frames, V joints, M people, as in `NCTVM`.

    Brackets merge axes, as in `NT(MVC)`, and 1 adds an axis of size 1, as in `N1MTVC`. Without M,
    V counts all people's joints.
    """

    text: str
    people: int

    def __post_init__(self) -> None:
        letters = sorted("".join(self.axes).replace("1", ""))
        well_formed = re.fullmatch(r"N([A-Z1]|\([A-Z]+\))+", self.text)
        if not well_formed or letters not in (sorted(OWN), sorted(MEANING)):
            raise ValueError(
                f"the layout {self.text!r} must begin with N and name C, T, V and optionally M "
                "once each, as in NCTVM, NT(MVC) or N1MTVC"
            )

    @property
    def axes(self) -> list[str]:
        return [axis.strip("()") for axis in re.findall(r"\(\w+\)|\w", self.text)]

    @property
    def _order(self) -> list[int]:
        """Where each of this layout's letters stands in NTMVC."""
        letters = "".join(self.axes).replace("1", "") + ("" if "M" in self.text else "M")
        return ["NTMVC".index(letter) for letter in letters]

    def _sizes(self, shape: tuple[int, ...]) -> dict[str, int]:
        clips, frames, joints, channels = shape
        people = self.people if "M" in self.text else 1
        if people < 1 or joints % people:
            raise ValueError(f"{joints} joints cannot be shared among {people} people")
        return {"N": clips, "T": frames, "M": people, "V": joints // people, "C": channels}

    def shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        sizes = self._sizes(shape) | {"1": 1}
        return tuple(math.prod(sizes[letter] for letter in axis) for axis in self.axes)

    def arrange(self, motions: Any) -> Any:
        """An array of any library `(clips, frames, joints, channels)` in this layout."""
        split = motions.reshape(*self._sizes(motions.shape).values())
        ordered = array_namespace(motions).permute_dims(split, tuple(self._order))
        return ordered.reshape(self.shape(motions.shape))

    def restore(self, arranged: Any, shape: tuple[int, ...]) -> Any:
        """The inverse of `arrange`, for any number of clips of the same size as `shape`."""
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

    def feed_traced(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """A JAX function that takes this layout, as one that takes motions."""
        return function if self.text == OWN else lambda motions: function(self.arrange(motions))

    def feed(self, victim: OnHost) -> OnHost:
        """The same for a victim outside JAX, whose gradients must be carried back by hand."""

        def step(motions: np.ndarray) -> tuple[np.ndarray, Pullback]:
            return self.arrange(motions), lambda gradient: self.restore(gradient, motions.shape)

        return victim if self.text == OWN else behind(step, victim)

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
                what = " × ".join(MEANING.get(letter, "along an added axis") for letter in axis)
                raise ValueError(
                    f"the model takes {wanted} {what}, but the data has {found} (the model's input "
                    f"is {tuple(declared)}; the data as {self.text} is {given})"
                )
