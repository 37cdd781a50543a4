"""Show a victim the repeats that its training arrays had, while the attack moves each value once.

CTR-GCN's NTU-120 script stores a lone actor in both slots ("people"). MS-G3D's script loops each
body to fill the clip ("frames"). The data sets hold zeros in place of those copies.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace, device, is_torch_array
from jaxtyping import Array, Float

from basar_jax.victim.model import Function, Victim

REPEATS = ("people", "frames")

Motions = Float[Array | np.ndarray, "clips frames joints channels"]


def repeat(motions: Motions, repeats: tuple[str, ...], joints: int) -> Any:
    """NumPy or JAX motions with their copies filled in. One person has `joints` joints."""
    return motions[_sources(motions, repeats, joints)] if repeats else motions


def _sources(motions: Motions, repeats: tuple[str, ...], joints: int) -> tuple[Any, Any, Any]:
    """The clip, frame and joint that each joint of each frame is copied from."""
    xp = array_namespace(motions)
    count = partial(xp.arange, device=device(motions))
    clips, frames, width, _ = motions.shape
    people = width // joints
    clip, frame = count(clips)[:, None, None], count(frames)[None, :, None]
    filled = xp.any(motions.reshape(clips, frames, people, -1) != 0, axis=-1)
    lengths = xp.max(xp.where(filled, frame + 1, 0), axis=1, keepdims=True)  # (clips, 1, people)
    person, joint = count(width) // joints, count(width) % joints
    if "people" in repeats:
        person = xp.where(lengths[..., person] > 0, person, 0)
    if "frames" in repeats:
        frame = frame % xp.clip(lengths[clip, 0, person], min=1)
    return clip, frame, person * joints + joint


class Repeats(NamedTuple):
    """The conversion that fills in the copies."""

    kinds: tuple[str, ...]
    joints: int

    def convert(self, motions: Motions) -> Any:
        return repeat(motions, *self)

    def back(self, motions: Motions, gradient: Any) -> Any:
        """A value's gradient is the sum over its copies."""
        sources = _sources(motions, *self)
        if is_torch_array(gradient):
            total: Any = gradient.new_zeros(gradient.shape)
            return total.index_put_(sources, gradient, accumulate=True)
        total = np.zeros_like(gradient)
        np.add.at(total, sources, gradient)
        return total


def with_repeats(victim: Function, repeats: tuple[str, ...], joints: int) -> Function:
    """Any victim, with the copies filled in on the way to it."""
    if unknown := [name for name in repeats if name not in REPEATS]:
        raise ValueError(f"repeats are of {' or '.join(REPEATS)}, not {unknown[0]!r}")
    return Victim.of(victim).behind(Repeats(tuple(repeats), joints)) if repeats else victim
