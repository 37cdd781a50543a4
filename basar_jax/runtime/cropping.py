"""Keep the search off padding: the last frames and people that no clip of the batch has.

The victim still sees whole motions. Only what is frozen and zero is cut, so nothing is lost.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from array_api_compat import array_namespace, device

from basar_jax.problem import Starts
from basar_jax.runtime.driver import Batch, Shared
from basar_jax.runtime.result import Result
from basar_jax.victim.model import Victim
from basar_kinematics import Skeleton
from basar_kinematics.people import first_people

# Few lengths, since each is compiled anew: 32, 48, 64, 96 and so on.
LENGTHS = np.outer(2 ** np.arange(20), [32, 48]).ravel()
WORTHWHILE = 0.8  # the most of the frames that a cut may keep


class Crop(NamedTuple):
    """The first frames and joints of a motion."""

    frames: int
    joints: int

    def of(self, motions: Any) -> Any:
        return motions[:, : self.frames, : self.joints]

    def back(self, motions: Any, gradient: Any) -> Any:
        return Crop(*motions.shape[1:3]).of(gradient)

    def convert(self, motions: Any) -> Any:
        """Motions of any array library, padded with zeros to this size."""
        xp = array_namespace(motions)
        for axis, size in enumerate(self, 1):
            shape = list(motions.shape)
            shape[axis] = size - shape[axis]
            zeros = xp.zeros(tuple(shape), dtype=motions.dtype, device=device(motions))
            motions = xp.concat([motions, zeros], axis=axis) if shape[axis] else motions
        return motions


def cropped(
    shared: Shared, victim: Victim, batch: Batch
) -> tuple[Shared, Victim, Batch, Callable[[Result], Result]]:
    """The same search on less padding, and the way back for its result. Not traceable."""
    whole, skeleton = Crop(*batch.motions.shape[1:3]), shared.manifold.skeleton
    crop = _holding(skeleton, batch.motions, batch.mask) if shared.method.crops else whole
    if crop == whole:
        return shared, victim, batch, lambda result: result
    motions, labels, mask = shared.starts
    longer = crop._replace(frames=max(crop.frames, _holding(skeleton, motions, mask).frames))
    manifold = first_people(shared.manifold, int(skeleton.person[crop.joints - 1]) + 1)
    starts = Starts(longer.of(motions), labels, longer.of(mask))
    shared = Shared(shared.method, shared.threat, shared.rules, manifold, starts)
    batch = batch._replace(
        motions=crop.of(batch.motions), mask=crop.of(batch.mask), seeds=crop.of(batch.seeds)
    )

    def restore(result: Result) -> Result:
        def by_joint(values: jax.Array, fill: float) -> jax.Array:
            return jnp.pad(values, ((0, 0), (0, whole.joints - crop.joints)), constant_values=fill)

        shifts = by_joint(result.metrics.shift_by_joint, np.nan)
        return result._replace(
            adversarial=whole.convert(result.adversarial),
            witness=whole.convert(result.witness),
            metrics=result.metrics._replace(shift_by_joint=shifts),
            findings={
                name: by_joint(values, 0) if name.endswith("_joints") else values
                for name, values in result.findings.items()
            },
        )

    return shared, victim.behind(whole), batch, restore


def _holding(skeleton: Skeleton, motions: Any, mask: Any) -> Crop:
    """The least crop that holds all that is there."""
    used: Any = (np.asarray(mask).any(0) | np.asarray(motions).view(np.int32).any(0)).any(-1)
    frames, joints = (int(np.max(places, initial=0)) + 1 for places in np.nonzero(used))
    frames = int(LENGTHS[np.searchsorted(LENGTHS, frames)])
    ends = np.cumsum(np.bincount(skeleton.person))
    in_turn = (np.diff(skeleton.person) >= 0).all()
    return Crop(
        frames=frames if frames <= WORTHWHILE * len(used) else len(used),
        joints=int(ends[np.searchsorted(ends, joints)]) if in_turn else len(skeleton),
    )
