"""Give every clip the same number of frames, without changing its bones."""

from dataclasses import replace

import numpy as np

from basar_experiments.data.dataset import Clips, Dataset, Rows
from basar_kinematics import Skeleton
from basar_kinematics.manifold import dims_of


def resampled(data: Dataset, frames: int) -> Dataset:
    """Each clip's own frames, without its padding, stretched to `frames`."""
    shape = (frames, *data.shape[1:])

    def read(rows: Rows) -> Clips:
        clips = Clips(
            np.empty((len(rows), *shape), np.float32), np.empty((len(rows), *shape), bool)
        )
        for i in range(len(rows)):
            (positions,), (mask,) = data.take(rows[i : i + 1])
            clips.positions[i], clips.mask[i] = _resample(positions, mask, data.skeleton, frames)
        return clips

    # Clips of different lengths end up at different rates.
    steady = data.fps and len(data) == 1 and min(frames, data.shape[0]) > 1
    fps = data.fps * (frames - 1) / (data.shape[0] - 1) if steady and data.fps else None
    return replace(data, read=read, shape=shape, fps=fps)


def _resample(
    x: np.ndarray, mask: np.ndarray, skeleton: Skeleton, frames: int
) -> tuple[np.ndarray, np.ndarray]:
    used = np.flatnonzero(mask.any((1, 2)))
    time = np.linspace(used[0], used[-1], frames) if len(used) else np.zeros(frames)
    before, after, nearest = (f(time).astype(int) for f in (np.floor, np.ceil, np.rint))
    share, dims = (time - before)[:, None, None], dims_of(mask)
    there = mask[..., :1] | (x[..., :dims].any(-1, keepdims=True))

    def between(values: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Across a gap there is nothing to blend with, so the nearest frame stands."""
        blend = values[before] + share * (values[after] - values[before])
        return np.where(known[before] & known[after], blend, values[nearest])

    # Blending positions would shorten a turning bone, so its direction and length blend apart.
    points = x[..., :dims].astype(float)
    whole = there & there[:, skeleton.tails] & ~skeleton.is_root[:, None]
    bones = points - points[:, skeleton.tails]
    lengths = between(np.linalg.norm(bones, axis=-1, keepdims=True), whole)
    blended, placed = between(bones, whole), between(points, there)
    blended = np.where(blended.any(-1, keepdims=True), blended, bones[nearest])
    blended *= lengths / np.maximum(np.linalg.norm(blended, axis=-1, keepdims=True), 1e-300)
    for joint in np.argsort(skeleton.ancestry.sum(1)):
        linked = placed[:, skeleton.tails[joint]] + blended[:, joint]
        placed[:, joint] = np.where(whole[nearest, joint], linked, placed[:, joint])
    return np.concatenate([placed, x[nearest][..., dims:]], -1), mask[nearest]
