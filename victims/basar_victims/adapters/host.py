"""A user's function of NumPy arrays as a victim."""

from collections.abc import Callable
from typing import Any

import numpy as np

from basar_jax.victim.model import Victim, Vjp, host_victim
from basar_victims.adapters.precision import full_precision
from basar_victims.adapters.worker import class_names


def from_function(
    function: Callable[[np.ndarray], Any], classes: tuple[str, ...], vjp: Vjp | None = None
) -> Victim:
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

    return host_victim(answer, vjp)
