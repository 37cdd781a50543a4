"""Prepared arrays that store a motion more than once: a lone actor in both slots, or a loop.

A data set holds the motion once, with zeros in place of the repeats. `repeated` fills them again.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float

from basar_experiments.data.dataset import Clips, Dataset, Rows, spread
from basar_victims.repeats import repeat

Bodies = Float[np.ndarray, "frames people joints channels"]

REPEATS = {
    "people": "a lone actor is stored in both slots",
    "frames": "clips are looped to fill their length",
}
SAMPLE = 64


def repeated(data: Dataset, rows: Rows) -> Float[np.ndarray, "clips frames joints channels"]:
    """These clips as they were stored, which is how a network takes them."""
    joints = len(data.skeleton) // len(data.skeleton.roots)
    return repeat(data.take(rows).positions, data.repeats, joints)


def held_once(data: Dataset, repeats: tuple[str, ...]) -> Dataset:
    """The data with these repeats taken out."""

    def read(rows: Rows) -> Clips:
        positions, mask = data.read(rows)
        keep = np.empty((*positions.shape[:3], 1), bool)
        for i, stored in enumerate(_bodies(data, x) for x in positions):
            if not _comes_back(stored, repeats):
                raise ValueError(
                    f"clip {str(data.names[rows[i]])!r} has zeros where the others have repeats"
                )
            keep[i] = _first(stored, repeats).repeat(stored.shape[2], 1)[..., None]
        return Clips(np.where(keep, positions, np.float32(0)), mask & keep)

    return replace(data, read=read, repeats=repeats) if repeats else data


def without_repeats(data: Dataset, stored: Callable[[int], Bodies]) -> Dataset:
    """Find the repeats in a sample, and take them out. `stored` gives a view of one row.

    A clip with zeros where the others repeat would reach the victim changed, so it is dropped.
    """
    if len(data.skeleton) % len(data.skeleton.roots):
        return data
    rows = spread(len(data), min(SAMPLE, max(1, 2**23 // int(np.prod(data.shape)))))
    sample = [_bodies(data, x) for x in data.take(rows).positions]
    found, warnings = [], []
    for kind, meaning in REPEATS.items():
        shown = sum(_shows(clip, kind) for clip in sample)
        against = sum(not _comes_back(clip, (kind,)) for clip in sample)
        # A motion may be periodic of itself, so loops count only where they are common.
        if shown > against and (kind == "people" or 4 * shown >= len(sample)):
            found.append(kind)
        elif shown and against:
            warnings.append(f"in a few clips only, {meaning}; their repeats are attacked apart")
    repeats, odd = tuple(found), {}
    for row in range(len(data) if repeats else 0):
        clip = _bodies(data, stored(row), lazily=True)
        if _has_gap(clip, repeats) and not _comes_back(np.nan_to_num(clip), repeats):
            odd[row] = "it has zeros where the other clips repeat a person or a loop"
    data = replace(data.without(odd), warnings=(*data.warnings, *warnings))
    return held_once(data, repeats)


def _bodies(data: Dataset, clip: np.ndarray, lazily: bool = False) -> Bodies:
    people = len(data.skeleton.roots)
    if lazily and clip.shape[1] == people:
        return clip
    return clip.reshape(len(clip), people, -1, clip.shape[-1])


def _has_gap(clip: Bodies, repeats: tuple[str, ...]) -> bool:
    """Whether a clip may have zeros to fill. A few frames tell, so no huge array is read whole."""
    first, middle, last = (clip[t].any((1, 2)) for t in (0, len(clip) // 2, -1))
    unlooped = "frames" in repeats and ((first | middle) & ~last).any()
    return bool(unlooped or ("people" in repeats and not clip[0, 1].any()))


def _shows(clip: Bodies, kind: str) -> bool:
    if kind == "people":
        return _doubled(clip)
    # A still pose is no loop, and nor is a cycle that ends on its first frame.
    return bool((clip[:, 0] != clip[0, 0]).any()) and _period(clip[:, 0]) < len(clip) - 1


def _doubled(clip: Bodies) -> bool:
    return clip.shape[1] == 2 and bool(clip.any()) and np.array_equal(clip[:, 0], clip[:, 1])


def _period(body: Float[np.ndarray, "frames joints channels"]) -> int:
    """The fewest frames that give the whole body when they are looped. The last is not empty."""
    filled = body[:-1].any((1, 2))
    for length in np.flatnonzero((body[1:] == body[0]).all((1, 2)) & filled) + 1:
        if np.array_equal(body[length:], body[:-length]):
            return int(length)
    return len(body)


def _first(clip: Bodies, repeats: tuple[str, ...]) -> Bool[np.ndarray, "frames people"]:
    """Where the motion is stored for the first time."""
    keep = np.ones(clip.shape[:2], bool)
    if "frames" in repeats:
        keep &= np.arange(len(clip))[:, None] < [_period(body) for body in clip.swapaxes(0, 1)]
    if "people" in repeats and _doubled(clip):
        keep[:, 1] = False
    return keep


def _comes_back(clip: Bodies, repeats: tuple[str, ...]) -> bool:
    """Whether a victim would be shown this very clip, once its repeats are taken out."""
    once = clip * _first(clip, repeats)[..., None, None]
    shown = repeat(once.reshape(1, len(clip), -1, clip.shape[-1]), repeats, clip.shape[2])
    return np.array_equal(shown.reshape(clip.shape), clip)
