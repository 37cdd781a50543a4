"""What an attacker may do, and how the size of a change is measured."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from basar_kinematics import Body, moves
from basar_kinematics.vectors import to_vectors

Motion = Float[Array, "frames joints channels"]
Shifts = Float[Array, "3 joints frames"]
Planted = Bool[Array, "joints frames-1"]

DEFAULT_FPS = 30.0
# The perceptual distance's weights as times, in seconds: at 30 frames a second, a = 98, b = 992.
SMOOTHING_TIME, FOOTING_TIME = 0.105, 1.05


class Threat(eqx.Module):
    """The referee ranks and admits motions by this.

    Attributes:
        distance: One of `DISTANCES`.
        valid: Whether a result must lie on the manifold.
        radius: A clip's search ends once it is fooled within this distance.
        fps: Frames a second.
        up: The direction away from the floor, or zero.
    """

    distance: str = eqx.field(static=True)
    valid: bool = eqx.field(static=True)
    radius: Float[Array, ""]
    fps: Float[Array, ""]
    up: Float[Array, "3"]

    def measure(self, body: Body, planted: Planted, motion: Motion) -> Float[Array, ""]:
        """A motion's distance from the original, in the data's unit."""
        return DISTANCES[self.distance](self, body, planted, motion - body.original)

    def scale(
        self,
        body: Body,
        motion: Motion,
        factor: Float[Array, ""],
        has: Bool[Array, "joints frames"] | None = None,
    ) -> Motion:
        """The original, changed by `factor` times a motion's change: along the manifold, if valid.

        `has` says which joints that motion has, if it lacks any.
        """
        if self.valid:
            return moves.decode(body, factor * moves.encode(body, motion, has))
        further = motion + (factor - 1) * (motion - body.original)
        return jnp.where(body.mask, further, body.original)

    def perceptual_square(self, body: Body, planted: Planted, shifts: Shifts) -> Float[Array, ""]:
        """‖δ‖² + a‖δ̈‖² + b‖δ̇ at planted joints‖²."""
        moving, velocity = body.mask[..., 0].T, jnp.diff(shifts)
        inner = moving[:, 2:] & moving[:, 1:-1] & moving[:, :-2]
        a, b = self.perceptual_weights
        return (
            jnp.sum(shifts**2)
            + a * jnp.sum(jnp.diff(velocity) ** 2 * inner)
            + b * jnp.sum(velocity**2 * planted)
        )

    @property
    def perceptual_weights(self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """a and b, for differences from frame to frame."""
        return (SMOOTHING_TIME * self.fps) ** 4, (FOOTING_TIME * self.fps) ** 2


def frame_count(body: Body) -> Array:
    """T: the frames in which anything may move, and at least 1."""
    return jnp.maximum(body.mask.any((1, 2)).sum(), 1)


def joint_count(body: Body) -> Array:
    """V: the joints that may move in any frame, and at least 1."""
    return jnp.maximum(body.mask.any((0, 2)).sum(), 1)


def _l2(threat: Threat, body: Body, planted: Planted, change: Motion) -> Array:
    return jnp.sqrt(jnp.sum(change**2) / (frame_count(body) * joint_count(body)))


def _linf(threat: Threat, body: Body, planted: Planted, change: Motion) -> Array:
    return jnp.abs(change).max()


def _perceptual(threat: Threat, body: Body, planted: Planted, change: Motion) -> Array:
    square = threat.perceptual_square(body, planted, to_vectors(change, body.layout.dims))
    return jnp.sqrt(square / (frame_count(body) * joint_count(body)))


DISTANCES: dict[str, Callable[[Threat, Body, Planted, Motion], Array]] = {
    "l2": _l2,
    "linf": _linf,
    "perceptual": _perceptual,
}
