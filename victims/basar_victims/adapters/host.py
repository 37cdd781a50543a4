"""Victims that run outside JAX: NumPy in, NumPy out, and gradients where there are any."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Array, Float

from basar_victims.adapters.precision import full_precision
from basar_victims.adapters.worker import class_names

Scores = Float[np.ndarray, "clips classes"]
Pullback = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class OnHost:
    """A function from NumPy motions to labels or scores, called from Python.

    Attributes:
        vjp: `jax.vjp` in NumPy: from motions to their scores and a pullback, which takes a
            cotangent `(clips, classes)` to a gradient of the motions' shape. None if it has none.
        borrow: For one that takes another library's arrays too, and then gives its gradient as
            one. From JAX's motions to such an array, and the way back for that gradient.
    """

    on_host: ClassVar[bool] = True

    function: Callable[[np.ndarray], Any]
    vjp: Callable[[np.ndarray], tuple[Scores, Pullback]] | None = None
    borrow: Callable[[Array], tuple[Any, Callable[[Any], Any]]] | None = None

    def __call__(self, motions: Float[np.ndarray, "clips frames joints channels"]) -> Any:
        return self.function(motions if self.borrow else np.asarray(motions))


def behind(step: Callable[[np.ndarray], tuple[np.ndarray, Pullback]], victim: OnHost) -> OnHost:
    """`victim` after `step`, which returns what the victim is shown, and its own pullback."""

    def vjp(motions: np.ndarray) -> tuple[Scores, Pullback]:
        assert victim.vjp is not None
        shown, back = step(motions)
        scores, pullback = victim.vjp(shown)
        return scores, lambda cotangent: back(pullback(cotangent))

    return OnHost(
        lambda motions: victim(step(motions)[0]), vjp if victim.vjp else None, victim.borrow
    )


def from_function(function: Callable[[np.ndarray], Any], classes: tuple[str, ...]) -> OnHost:
    """A user's function. Class names in its answer become their numbers among `classes`."""
    numbers = {name: number for number, name in enumerate(classes)}

    def answer(motions: np.ndarray) -> Any:
        with full_precision():
            said = function(np.array(motions, order="C"))  # a copy, since feeders work in place
        if (names := class_names(said)) is None:
            return said
        if unknown := [name for name in names.tolist() if name not in numbers]:
            listed = ", ".join(classes[:10]) + (", …" if len(classes) > 10 else "")
            raise ValueError(
                f"it answered {unknown[0]!r}, which is none of the data's classes "
                f"({listed or 'they have no names'}): name them with --classes, or return numbers"
            )
        return np.array([numbers[name] for name in names.tolist()])

    return OnHost(answer)
