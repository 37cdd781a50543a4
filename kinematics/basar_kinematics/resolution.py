"""Whether float32 is fine enough to keep a clip's bone lengths."""

import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from basar_kinematics.manifold import dims_of, length_slack
from basar_kinematics.masks import mask_for
from basar_kinematics.skeleton import Skeleton


def require_resolution(
    motions: Float[ArrayLike, "clips frames joints channels"],
    skeleton: Skeleton,
    mask: Bool[ArrayLike, "..."] | None = None,
) -> None:
    """Refuse clips so far from the origin that rounding alone could change a bone's length.

    Call it outside `jit`.
    """
    x = np.asarray(motions, np.float32)
    moves = np.asarray(mask_for(skeleton, x, mask))
    dims, tails = dims_of(moves), skeleton.tails
    for clip, entries in zip(x[..., :dims], moves[..., :dims], strict=True):
        free = entries.all(-1)
        there = free | clip.any(-1)
        lengths = np.linalg.norm(clip - clip[:, tails], axis=-1) * (there & there[:, tails])
        # Each end that moves is rounded by up to half of float32's step in every coordinate.
        rounding = np.linalg.norm(np.spacing(clip), axis=-1) / 2 * free
        error, slack = rounding + rounding[:, tails], length_slack(lengths.T).T
        if (unresolved := (error > slack) & (lengths > 0)).any():
            frame, joint = np.unravel_index(np.argmax(error * unresolved), error.shape)
            raise ValueError(
                f"a clip lies {np.linalg.norm(clip[frame, joint]):.3g} from the origin, where "
                f"float32 rounds a bone of length {lengths[frame, joint]:.3g} by up to "
                f"{error[frame, joint]:.2g}, and it must be kept to {slack[frame, joint]:.2g}: "
                "subtract each clip's first position from it before it is stored as float32, and "
                "add it back inside the victim if the model needs it"
            )
