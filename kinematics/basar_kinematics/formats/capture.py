"""What a motion-capture file holds, and the forward kinematics that both formats share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float


class Capture(NamedTuple):
    """World positions, in the file's own unit and axes."""

    positions: Float[np.ndarray, "frames joints 3"]
    parents: tuple[int, ...]
    joints: tuple[str, ...]
    fps: float | None


def chained(
    axes: Sequence[str], radians: Float[np.ndarray, "frames axes"]
) -> Float[np.ndarray, "frames 3 3"]:
    """The product of rotations about these axes ("x", "y", "z"), from left to right."""
    product = np.broadcast_to(np.eye(3), (len(radians), 3, 3))
    for axis, angle in zip(axes, radians.T[..., None, None], strict=True):
        cross = np.cross(np.eye(3), np.eye(3)["xyz".index(axis)])
        product = product @ (
            np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * (cross @ cross)
        )
    return product
