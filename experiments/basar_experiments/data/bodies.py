"""Which two of the bodies in an NTU clip are kept, and in which slot.

The Kinect reports furniture as bodies too, and in no fixed order. Each published network was
trained on its own script's choice, so it gets that.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from basar_experiments.data.repeats import Bodies

Pose = Float[np.ndarray, "25 3"]
Frames = Sequence[Sequence[tuple[str, Pose]]]  # each frame's bodies, with their IDs
PEOPLE, JOINTS = 2, 25


class Track(NamedTuple):
    """One body ID through a clip."""

    frames: Int[np.ndarray, "poses"]
    poses: Float[np.ndarray, "poses 25 3"]


def in_file_order(frames: Frames, slots: int = PEOPLE) -> Bodies:
    """ST-GCN: the first bodies of each frame."""
    x = np.zeros((len(frames), slots, JOINTS, 3))
    for t, bodies in enumerate(frames):
        for slot, (_, pose) in enumerate(bodies[:slots]):
            x[t, slot] = pose
    return x


def by_energy(frames: Frames) -> Bodies:
    """MS-G3D: of four slots in file order, the two with the largest std(x) + std(y) + std(z)."""
    x = in_file_order(frames, 4)
    filled = [slot[slot.any((1, 2))] for slot in x.swapaxes(0, 1)]
    energy = [poses.std((0, 1)).sum() if len(poses) else 0.0 for poses in filled]
    return x[:, np.argsort(energy, kind="stable")[::-1][:PEOPLE]]


def denoised(frames: Frames) -> Bodies:
    """SGN: drop short tracks and wide ones, and merge the others into two actors by motion."""
    frames = [bodies for bodies in frames if bodies] or frames
    tracks = [Track(at[0] + np.arange(len(at)), poses) for at, poses in _tracks(frames)]
    tracks = [track for track in tracks if len(track.frames) > 11] or tracks
    ranked = []
    for number, track in enumerate(tracks):
        extent = np.ptp(track.poses, axis=1)
        noisy = extent[:, 0] > 0.8 * extent[:, 1]
        last_left = not ranked and number == len(tracks) - 1
        if noisy.mean() < 0.69754 or last_left:
            parts = [track.poses, *([track.poses[~noisy]] if not noisy.all() else [])]
            ranked.append((min(part.var((0, 1)).sum() for part in parts), track))
    x = np.zeros((len(frames), PEOPLE, JOINTS, 3))
    spans: dict[int, tuple[int, int]] = {}
    for _, (at, poses) in sorted(ranked, key=lambda pair: -pair[0]):
        for slot in range(PEOPLE):
            first, last = spans.get(slot, (at[0], at[-1]))
            if slot not in spans or min(last, at[-1]) <= max(first, at[0]):
                x[at, slot], spans[slot] = poses, (min(first, at[0]), max(last, at[-1]))
                break
    return x[x.any((1, 2, 3))] if x.any() else x


def by_motion(frames: Frames) -> Bodies:
    """Each body stays in one slot. Where there are more than two, those that move most are kept."""
    tracks = _tracks(frames)
    crowded = any(len(bodies) > PEOPLE for bodies in frames)
    if crowded:
        tracks.sort(key=lambda track: -_motion(track))
    x = np.zeros((len(frames), PEOPLE, JOINTS, 3))
    for at, poses in tracks:
        free = ~x[at].any((2, 3))
        if free.all(0).any():
            x[at, free.all(0).argmax()] = poses
        elif not crowded:  # IDs that come and go can block both slots, though each frame has room
            x[at, free.argmax(1)] = poses
    return x


def _motion(track: Track) -> float:
    """The sum of the joints' squared distances from their own mean places."""
    seen = track.poses.any(-1, keepdims=True)
    mean = track.poses.sum(0) / np.maximum(seen.sum(0), 1)
    return float((((track.poses - mean) * seen) ** 2).sum())


def _tracks(frames: Frames) -> list[Track]:
    """In the order in which they appear. Bodies of one frame that share an ID go by their order."""
    found: dict[tuple[str, int], dict[int, Pose]] = {}
    for t, bodies in enumerate(frames):
        counts: Counter[str] = Counter()
        for name, pose in bodies:
            found.setdefault((name, counts[name]), {})[t] = pose
            counts[name] += 1
    return [Track(np.array(list(own)), np.array(list(own.values()))) for own in found.values()]


CHOICES: dict[str, Callable[[Frames], Bodies]] = {
    "stgcn": in_file_order,
    "msg3d": by_energy,
    "sgn": denoised,
}
"""By the kind of victim. Any other gets `by_motion`."""
