"""Clips made ready to be shown: trimmed, upright, centred and small."""

import base64
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from basar_experiments.messages.errors import naming
from basar_experiments.report.runs import Run
from basar_kinematics import Skeleton
from basar_kinematics.manifold import presence_in
from basar_kinematics.rig import Layout

MOST_FRAMES = 150
DEFAULT_FPS = 30.0
ROOM = 1.12  # a clip is framed by its original, with this much room for the change
UPRIGHT_FROM = 32  # clips
MISSING = -32768


class Scene(NamedTuple):
    """A clip before and after, with y up and the original in the unit ball. In 2-D, z is 0."""

    motions: Float[np.ndarray, "2 frames joints 3"]
    present: Bool[np.ndarray, "frames joints"]
    parents: tuple[int, ...]
    flat: bool
    fps: float


def scenes_of(run: Run, rows: Sequence[int]) -> list[Scene]:
    """These rows' scenes. Which way is up is always judged on the run's first clips."""
    results, dims = run.folder.results, run.record["data"]["dims"]
    with naming(run.folder.path / "results.npz"):
        chosen = [*rows, *range(min(UPRIGHT_FROM, len(run.columns["names"])))]
        before, after, mask = (
            results[key][chosen][..., :dims] for key in ("original", "adversarial", "mask")
        )
    skeleton = Skeleton(run.columns["parents"])
    present = np.asarray(presence_in(Layout(skeleton, dims), before, mask))
    motions = np.pad(np.stack([before, after], 1), [(0, 0)] * 4 + [(0, 3 - dims)])
    motions = (
        motions[: len(rows)]
        @ upright(motions[len(rows) :, 0], present[len(rows) :], skeleton, dims).T
    )
    scenes = []
    for pair, there in zip(motions, present, strict=False):
        used = np.flatnonzero(there.any(1)) if there.any() else np.zeros(1, int)
        stride = -(-(used[-1] + 1 - used[0]) // MOST_FRAMES)
        frames = slice(used[0], used[-1] + 1, stride)
        pair, there = pair[:, frames], there[frames]
        points = pair[0, there] if there.any() else np.zeros((1, 3))
        centre = (points.min(0) + points.max(0)) / 2
        pair = (pair - centre) / (ROOM * np.linalg.norm(points - centre, axis=1).max() or 1)
        fps = (run.record["data"]["fps"] or DEFAULT_FPS) / stride
        scenes.append(Scene(pair, there, skeleton.parents, dims == 2, float(fps)))
    return scenes


def upright(
    motions: Float[np.ndarray, "clips frames joints 3"],
    present: Bool[np.ndarray, "clips frames joints"],
    skeleton: Skeleton,
    dims: int,
) -> Float[np.ndarray, "3 3"]:
    """The rotation that stands people up, found from their shape alone.

    People are longest from head to foot. The feet are the end whose joints are far apart along
    the bones.
    """
    seen = (present & (skeleton.person == skeleton.person[present.sum((0, 1)).argmax()]))[..., None]
    centred = motions - np.sum(motions * seen, 2, keepdims=True) / np.maximum(
        seen.sum(2, keepdims=True), 1
    )
    counts = np.maximum(seen.sum((0, 1)), 1)
    pose, known = np.sum(centred * seen, (0, 1)) / counts, seen.any((0, 1))[:, 0]
    if not known.any():
        return np.eye(3)
    axis = 1 if dims == 2 else int(np.argmax(np.mean(pose[known] ** 2, 0)))
    whole = seen & seen[:, :, skeleton.tails]
    lengths = np.sum(
        np.linalg.norm(motions - motions[:, :, skeleton.tails], axis=-1) * whole[..., 0], (0, 1)
    )
    paths = skeleton.ancestry * (lengths / np.maximum(whole[..., 0].sum((0, 1)), 1))
    apart = paths.sum(1)[:, None] + paths.sum(1) - 2 * paths @ skeleton.ancestry.T

    def spread(height: np.ndarray) -> float:
        end = known & (height <= height[known].min() + 0.2 * np.ptp(height[known]))
        return apart[np.ix_(end, end)].max()

    up = np.eye(3)[axis] * (1 if spread(pose[:, axis]) >= spread(-pose[:, axis]) else -1)
    across = np.eye(3)[0 if axis else 2]
    return np.stack([across, up, np.cross(across, up)])


def in_view(scene: Scene) -> Scene:
    """Zoom out, if a large change leaves the unit ball."""
    reach = np.linalg.norm(scene.motions[:, scene.present], axis=-1).max(initial=1)
    return scene._replace(motions=scene.motions / reach)


def for_player(scene: Scene) -> dict[str, Any]:
    """A scene as `player.js` reads it: each motion as 16-bit integers."""
    scaled = np.rint(in_view(scene).motions * 32767)
    numbers = np.where(scene.present[..., None], scaled, MISSING).astype("<i2")
    return {
        "motions": [base64.b64encode(motion.tobytes()).decode() for motion in numbers],
        "parents": scene.parents,
        "flat": scene.flat,
        "fps": scene.fps,
    }
