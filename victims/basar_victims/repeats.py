"""Show a victim the repeats that its training arrays had, while the attack moves each value once.

CTR-GCN's NTU-120 script stores a lone actor in both slots ("people"). MS-G3D's script loops each
body to fill the clip ("frames"). The data sets hold zeros in place of those copies.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import numpy as np
from array_api_compat import array_namespace, device, is_torch_array
from jaxtyping import Array, Float

from basar_victims.adapters.host import OnHost, Pullback, behind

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


class Repeated(eqx.Module):
    """A traceable victim that is shown the copies."""

    victim: Callable[[Any], Any]
    repeats: tuple[str, ...] = eqx.field(static=True)
    joints: int = eqx.field(static=True)

    def __getattr__(self, name: str) -> Any:
        if name in ("cpu_chunk", "row_wise"):  # what the engine asks of a victim
            return getattr(self.victim, name)
        raise AttributeError(name)

    def __call__(self, motions: Motions) -> Any:
        return self.victim(repeat(motions, self.repeats, self.joints))


def with_repeats(
    victim: Callable[[Any], Any], repeats: tuple[str, ...], joints: int
) -> Callable[[Any], Any]:
    """Any victim, with the copies filled in on the way to it."""
    if unknown := [name for name in repeats if name not in REPEATS]:
        raise ValueError(f"repeats are of {' or '.join(REPEATS)}, not {unknown[0]!r}")
    if not repeats:
        return victim
    if not isinstance(victim, OnHost):
        return Repeated(victim, tuple(repeats), joints)

    def step(motions: np.ndarray) -> tuple[np.ndarray, Pullback]:
        sources = _sources(motions, repeats, joints)

        def back(gradient: Any) -> Any:
            """A value's gradient is the sum over its copies."""
            if is_torch_array(gradient):
                total: Any = gradient.new_zeros(gradient.shape)
                return total.index_put_(sources, gradient, accumulate=True)
            total = np.zeros_like(gradient)
            np.add.at(total, sources, gradient)
            return total

        return motions[sources], back

    return behind(step, victim)
