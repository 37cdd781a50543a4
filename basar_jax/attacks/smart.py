"""SMART (Wang et al., CVPR 2021): gradient steps on a surrogate, under a perceptual loss."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from basar_jax.attacks.base import Motion
from basar_jax.attacks.transfer import Crafted, Transfer, standardisation
from basar_jax.goal import UNTARGETED, Clip, Starts
from basar_jax.victim import SurrogateError, Victim, VictimError, call, read_labels
from basar_kinematics import Body, bone_lengths

RATE, CLASS_WEIGHT = 0.01, 0.6
FPS = 30


def perceptual_loss(
    body: Body, motion: Motion, deviation: Float[Array, "joints channels"]
) -> Float[Array, ""]:
    """The change in positions, bone lengths and accelerations, in standard deviations."""
    layout = body.layout
    change = (motion - body.original) / deviation
    weights = jnp.where(layout.skeleton.trunk, 0.04, 0.02)[:, None]
    stretch = (
        bone_lengths(layout.skeleton, motion[..., : layout.dims]) - body.lengths.T
    ) / deviation.mean()
    bones = jnp.sum(stretch**2 * (body.angles.lengths.T > 0))
    smooth = body.mask[2:] & body.mask[1:-1] & body.mask[:-2]
    acceleration = jnp.sum(((change[2:] - 2 * change[1:-1] + change[:-2]) * FPS**2) ** 2 * smooth)
    return 0.4 * jnp.sum(weights * change**2) + 0.6 * (0.7 * bones + 0.3 * acceleration)


class Smart(Transfer):
    """Steps until the surrogate is fooled, then asks the victim once.

    Attributes:
        surrogate: A differentiable function from motions to scores.
        steps: The most gradient steps.
    """

    surrogate: Victim
    steps: int = 3000

    def prepare(self, clip: Clip, starts: Starts, budget: int) -> Crafted:
        body, goal, (_, deviation) = clip.body, clip.goal, standardisation(starts)
        untargeted = goal.target == UNTARGETED

        def class_loss(motion: Motion) -> tuple[Array, Array]:
            # The log-odds have the cross-entropy's direction, and do not underflow when it is sure.
            scores, label = self._scores(motion)
            own = jnp.arange(len(scores)) == jnp.where(untargeted, goal.label, goal.target)
            odds = jnp.where(own, scores, 0).sum() - jax.nn.logsumexp(scores, where=~own)
            return jnp.where(untargeted, odds, -odds), goal.met(label)

        def per_frame(gradient: Motion) -> Motion:
            standard = gradient * deviation * body.mask
            return standard / (jnp.sqrt(jnp.sum(standard**2, (1, 2), keepdims=True)) + 1e-18)

        def step(state: tuple[Array, Motion, Array]) -> tuple[Array, Motion, Array]:
            count, motion, _ = state
            fooling, fooled = jax.grad(class_loss, has_aux=True)(motion)
            seeming = jax.grad(perceptual_loss, 1)(body, motion, deviation)
            direction = CLASS_WEIGHT * per_frame(fooling) + (1 - CLASS_WEIGHT) * per_frame(seeming)
            moves = body.mask & ~fooled & (count < self.steps)
            return (
                count + 1,
                jnp.where(moves, motion - RATE * deviation * direction, motion),
                fooled,
            )

        first = jnp.int32(0), body.original, jnp.array(False)
        _, motion, fooled = jax.lax.while_loop(lambda s: (s[0] <= self.steps) & ~s[2], step, first)
        return Crafted(motion, fooled)

    def _scores(self, motion: Motion) -> tuple[Float[Array, "classes"], Array]:
        try:
            scores = call(self.surrogate, motion[None])
            label = read_labels(scores, 1)[0]
        except VictimError as error:
            raise SurrogateError(str(error)) from error
        if jnp.ndim(scores) != 2:
            raise SurrogateError("returned labels, but a surrogate must give differentiable scores")
        return scores[0], label
