"""`arc`, with no setting changed, on the same problem in other units, lengths and shapes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import basar_jax
from basar_experiments.data import read_dataset
from basar_kinematics.skeletons import for_people
from benchmarks.common import EASY, Bench, load, table

QUERIES = 500


class Condition(NamedTuple):
    """A form of the data. `restore` gives the victim back its 60 frames in metres."""

    positions: np.ndarray
    restore: Callable[[jax.Array], jax.Array] = lambda x: x
    mask: np.ndarray | None = None
    unit: float = 1.0
    people: int = 1
    method: str = "arc"


def main(folder: Path) -> None:
    own = {name: _conditions(folder / file) for name, file in EASY.items()}
    table(
        f"Untargeted, {QUERIES} queries: l × 1000 at 60 frames in metres (valid, of attacked)",
        ("data", *(f"`{name}`" for name in EASY)),
        _rows(folder, own),
    )


def _conditions(file: Path) -> dict[str, Condition]:
    def at(frames: int | None) -> np.ndarray:
        data = read_dataset(str(file), frames)
        return data.take(np.arange(len(data))).positions

    def to_60(x: jax.Array) -> jax.Array:
        return jax.image.resize(x, (len(x), 60, *x.shape[2:]), "linear")

    x = at(None)
    joints = x.shape[2]
    padding = (0, 0), (0, 240), (0, joints), (0, 0)
    # The four lowest joints are the feet; the benchmark's data has y up.
    free = np.broadcast_to((x[..., 1].mean((0, 1)).argsort().argsort() >= 4)[:, None], x.shape)
    return {
        "as it is": Condition(x),
        "millimetres": Condition(x * 1000, lambda x: x / 1000, unit=1000),
        "pixels, 400 a metre, about 960": Condition(
            x * 400 + 960, lambda x: (x - 960) / 400, unit=400
        ),
        "20 frames": Condition(at(20), to_60),
        "20 frames, by `whitebox`": Condition(at(20), to_60, method="whitebox"),
        "300 frames": Condition(at(300), to_60),
        "padded to 300 frames, with an absent second person": Condition(
            np.pad(x, padding),
            lambda x: x[:, :60, :joints],
            np.pad(np.ones_like(x, bool), padding),
            people=2,
        ),
        "feet frozen": Condition(x, mask=free),
        "feet frozen, by `whitebox`": Condition(x, mask=free, method="whitebox"),
    }


def _rows(folder: Path, own: dict[str, dict[str, Condition]]) -> Iterator[list[str]]:
    for title in next(iter(own.values())):
        yield [title, *(_measure(load(folder, name), own[name][title]) for name in EASY)]


def _measure(bench: Bench, condition: Condition) -> str:
    x, mask = condition.positions, condition.mask
    skeleton = basar_jax.Skeleton(for_people(bench.manifold.skeleton.parents, condition.people))
    masks = [None if mask is None else mask[rows] for rows in (bench.training, bench.listed)]
    result = replace(
        bench,
        victim=lambda motions: bench.victim(condition.restore(motions)),
        data=bench.data | {"positions": x},
        manifold=basar_jax.fit_manifold(skeleton, x[bench.training], masks[0]),
    ).run(
        bench.listed,
        starts=(x[bench.training], bench.data["labels"][bench.training], masks[0]),
        mask=masks[1],
        method=condition.method,
        queries=QUERIES,
    )
    frames = x.shape[1] if mask is None else mask[0].any((1, 2)).sum()
    # The same shift of each joint in more frames gives a smaller l, by their square root.
    distance = result.metrics.l[result.success] / condition.unit * (frames / 60) ** 0.5
    attacked = (result.status != basar_jax.Status.MISCLASSIFIED).sum()
    valid = (result.success & result.metrics.on_manifold).sum()
    return f"{jnp.exp(jnp.log(distance).mean()) * 1e3:.1f} ({valid} of {attacked})"
