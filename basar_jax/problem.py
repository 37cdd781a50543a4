"""One clip's problem: what an attack has to achieve, and where it may start."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from basar_jax.goal import Goal
from basar_jax.threat import Motion, Planted, Threat
from basar_kinematics import Body
from basar_kinematics.manifold import full_mask, presence

MAX_STARTS = 64  # a clip has no start if this many candidates fail
SEED = -1  # the number of the candidate that is the clip's seed


class Starts(NamedTuple):
    """Labelled motions that searches may start from, usually the training set."""

    motions: Float[Array, "starts frames joints channels"]
    labels: Int[Array, "starts"]
    mask: Bool[Array, "starts frames joints channels"] | None = None


class Problem(NamedTuple):
    """All that is given about one clip.

    Attributes:
        planted: The joints that stand on the floor.
        seed: A motion to try first, if the clip is `seeded`.
        candidates: Rows of the `Starts` to try, in order. The first `usable` meet the goal.
        spent: The queries that an earlier search used to find the seed.
    """

    body: Body
    goal: Goal
    threat: Threat
    planted: Planted
    seed: Motion
    seeded: Bool[Array, ""]
    candidates: Int[Array, "candidates"]
    usable: Int[Array, ""]
    spent: Int[Array, ""]

    def distance(self, motion: Motion) -> Float[Array, ""]:
        """The distance that is to be minimised."""
        return self.threat.measure(self.body, self.planted, motion)

    def candidate(
        self, starts: Starts, number: Int[Array, ""]
    ) -> tuple[Motion, Bool[Array, "joints frames"]]:
        """A start, stretched over the clip's own frames, and the joints that it has.

        Where it lacks a joint or the clip is frozen, it holds the original.
        """
        body, row = self.body, self.candidates[jnp.maximum(number, 0)]
        motion, mask = starts.motions[row], None if starts.mask is None else starts.mask[row]
        has = presence(body.layout, motion, full_mask(body.layout, motion, mask))
        theirs = has.any(0)
        ours = body.present.any(0)
        (frames,) = jnp.nonzero(theirs, size=len(theirs))
        last = jnp.maximum(theirs.sum() - 1, 0)
        time = jnp.maximum(jnp.cumsum(ours) - 1, 0) * last / jnp.maximum(ours.sum() - 1, 1)
        before = frames[jnp.floor(time).astype(int)]
        after = frames[jnp.minimum(jnp.ceil(time).astype(int), last)]
        motion = motion[before] + (time % 1)[:, None, None] * (motion[after] - motion[before])
        has = has[:, before] & has[:, after]
        motion = jnp.where(body.mask & has.T[..., None], motion, body.original)
        is_seed = number == SEED
        return jnp.where(is_seed, self.seed, motion).astype(jnp.float32), has | is_seed


def order_starts(
    body: Body, goal: Goal, starts: Starts, key: PRNGKeyArray, nearest: bool
) -> tuple[Int[Array, "candidates"], Int[Array, ""]]:
    """The rows to try, and how many meet the goal.

    They come at random, or the nearest of each class first, then the second nearest, and so on.
    """
    admissible = goal.met(starts.labels)
    if nearest:
        # One start at a time, so that memory does not grow with their number.
        shown = starts.motions[:, : len(body.original)]  # the clip may have been cropped further
        far = jax.lax.map(lambda m: jnp.sum(((m - body.original) * body.mask) ** 2), shown)
        by_class = jnp.lexsort((far, starts.labels))
        classes = starts.labels[by_class]
        place = jnp.arange(len(far)) - jnp.searchsorted(classes, classes)
        order = by_class[jnp.lexsort((far[by_class], place, ~admissible[by_class]))]
    else:
        order = jnp.lexsort((jax.random.uniform(key, admissible.shape), ~admissible))
    return order[:MAX_STARTS], jnp.minimum(admissible.sum(), MAX_STARTS)
