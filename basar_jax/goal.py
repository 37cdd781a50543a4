"""What an attack on one clip has to achieve, and where it may start."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from basar_kinematics import Body
from basar_kinematics.manifold import full_mask, presence

UNTARGETED = -1
MAX_STARTS = 64  # a clip has no start if this many candidates fail


class Goal(NamedTuple):
    """A clip's true label, and the class wanted instead (`UNTARGETED` for any other)."""

    label: Int[Array, "*clips"]
    target: Int[Array, "*clips"]

    def met(self, answer: Int[Array, "..."]) -> Bool[Array, "..."]:
        """The one test of success."""
        other = (answer != self.label) & (answer >= 0)
        return other & ((self.target == UNTARGETED) | (answer == self.target))


class Starts(NamedTuple):
    """Labelled motions that searches may start from, usually the training set."""

    motions: Float[Array, "starts frames joints channels"]
    labels: Int[Array, "starts"]
    mask: Bool[Array, "starts frames joints channels"] | None = None


class Clip(NamedTuple):
    """One clip's problem.

    Attributes:
        candidates: Rows of the `Starts` to try, in order. The first `usable` meet the goal.
    """

    body: Body
    goal: Goal
    candidates: Int[Array, "candidates"]
    usable: Int[Array, ""]


def pose_problem(body: Body, goal: Goal, starts: Starts, key: PRNGKeyArray, nearest: bool) -> Clip:
    """Order the starts: at random, or the nearest of each class, then the second nearest, …"""
    admissible = goal.met(starts.labels)
    if nearest:
        # One start at a time, so that memory does not grow with their number.
        far = jax.lax.map(lambda m: jnp.sum(((m - body.original) * body.mask) ** 2), starts.motions)
        by_class = jnp.lexsort((far, starts.labels))
        classes = starts.labels[by_class]
        place = jnp.arange(len(far)) - jnp.searchsorted(classes, classes)
        order = by_class[jnp.lexsort((far[by_class], place, ~admissible[by_class]))]
    else:
        order = jnp.lexsort((jax.random.uniform(key, admissible.shape), ~admissible))
    return Clip(body, goal, order[:MAX_STARTS], jnp.minimum(admissible.sum(), MAX_STARTS))


def start_motion(
    clip: Clip, starts: Starts, number: Int[Array, ""]
) -> tuple[Float[Array, "frames joints channels"], Bool[Array, "joints frames"]]:
    """Candidate `number`, stretched over the clip's own frames, and the joints that it has.

    Where it lacks a joint or the clip is frozen, it holds the original.
    """
    body, row = clip.body, clip.candidates[number]
    motion, has = starts.motions[row], jnp.ones_like(body.present)
    if starts.mask is not None:
        has = presence(body.layout, motion, full_mask(body.layout, motion, starts.mask[row]))
    theirs, ours = has.any(0), body.present.any(0)
    (frames,) = jnp.nonzero(theirs, size=len(theirs))
    last = jnp.maximum(theirs.sum() - 1, 0)
    time = jnp.maximum(jnp.cumsum(ours) - 1, 0) * last / jnp.maximum(ours.sum() - 1, 1)
    before, after = (
        frames[jnp.floor(time).astype(int)],
        frames[jnp.minimum(jnp.ceil(time).astype(int), last)],
    )
    motion = motion[before] + (time % 1)[:, None, None] * (motion[after] - motion[before])
    has = has[:, before] & has[:, after]
    return jnp.where(body.mask & has.T[..., None], motion, body.original), has
