"""How time and memory grow with the budget and with the number of frames."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import numpy as np

import basar_jax
from basar_experiments.data.synthetic import make_dataset
from benchmarks.common import table, timed

CLIPS = 16


def main(folder: Path) -> None:
    header = (
        "attack",
        "frames",
        "queries",
        "s",
        "against the first",
        "memory, MB",
        "against the first",
    )
    table(f"{CLIPS} synthetic clips, and a victim that costs next to nothing", header, _rows())


def _rows() -> Iterator[tuple]:
    for method in ("arc", "gmw"):
        first = None
        for frames, queries in ((60, 300), (60, 3000), (600, 300)):
            seconds, memory = _measure(method, frames, queries)
            first = first or (seconds, memory)
            yield (
                f"`{method}`",
                frames,
                queries,
                f"{seconds:.2f}",
                f"{seconds / first[0]:.1f}×",
                f"{memory / 1e6:.1f}",
                f"{memory / first[1]:.1f}×",
            )


def _measure(method: str, frames: int, queries: int) -> tuple[float, int]:
    """Seconds, scaled to the whole budget, and the bytes that the compiled attack needs."""
    data = make_dataset(per_class=8, frames=frames)
    x, y = data.take(np.arange(len(data))).positions, data.labels
    poses = x.mean(1) - x.mean((1, 2))[:, None]
    means = np.stack([poses[y == label].mean(0) for label in range(len(data.classes))])

    def victim(motions: jax.Array) -> jax.Array:
        pose = motions.mean(1)
        return -(((pose - pose.mean(1, keepdims=True))[:, None] - means) ** 2).sum((2, 3))

    manifold = basar_jax.fit_manifold(data.skeleton, x)
    attack = partial(
        basar_jax.attack,
        victim,
        manifold=manifold,
        key=jax.random.key(0),
        method=method,
        queries=queries,
    )
    arguments = x[:CLIPS], y[:CLIPS], (x, y)
    compiled = jax.jit(lambda x, y, starts: attack(x, y, starts=starts)).lower(*arguments).compile()
    sizes = compiled.memory_analysis()
    seconds, result = min(
        (timed(lambda: compiled(*arguments)) for _ in range(2)), key=lambda pair: pair[0]
    )
    memory = sizes.temp_size_in_bytes + sizes.argument_size_in_bytes + sizes.output_size_in_bytes
    return seconds * queries / int(result.queries.max()), memory
