"""Build your own search from the paper's three sub-routines, under your own `jit` and `vmap`.

This one explores, probes and projects in a single move, and keeps the move if the victim is still
fooled and it is nearer. Run it with `python examples/compose.py`.
"""

import jax
import jax.numpy as jnp
import numpy as np

import basar_jax
from basar_experiments.data.synthetic import make_dataset

data = make_dataset(per_class=6, frames=20)
motions, labels = data.take(np.arange(len(data))).positions, data.labels
manifold = basar_jax.fit_manifold(data.skeleton, motions)
weights = basar_jax.joint_weights(data.skeleton)


def pose(x: jax.Array) -> jax.Array:
    return (x - x[..., :1, :]).mean(-3)


def victim(x: jax.Array) -> jax.Array:
    """The class whose mean pose is nearest."""
    means = jnp.stack(
        [pose(motions[labels == label]).mean(0) for label in range(len(data.classes))]
    )
    return jnp.argmin(((pose(x)[:, None] - means) ** 2).sum((2, 3)), axis=1)


@jax.vmap
def move(key: jax.Array, current: jax.Array, original: jax.Array) -> jax.Array:
    explored = basar_jax.random_exploration(key, current, original, 0.1, weights)
    probed = basar_jax.aimed_probing(explored, original, 0.03)
    return basar_jax.manifold_projection(probed, original, manifold)


@jax.vmap
def measure(original: jax.Array, adversarial: jax.Array) -> basar_jax.Metrics:
    return basar_jax.evaluate(basar_jax.bind(manifold, original), adversarial)


@jax.jit
def search(key: jax.Array, originals: jax.Array, true: jax.Array, starts: jax.Array) -> jax.Array:
    def step(current: jax.Array, keys: jax.Array) -> tuple[jax.Array, None]:
        trial = move(keys, current, originals)
        metrics = measure(originals, trial)
        keep = (
            (victim(trial) != true)
            & metrics.on_manifold
            & (metrics.l < measure(originals, current).l)
        )
        return jnp.where(keep[:, None, None, None], trial, current), None

    return jax.lax.scan(step, starts, jax.random.split(key, (100, len(originals))))[0]


originals, starts = motions[:4], motions[1:5]  # each clip starts from one of the next class
found = search(jax.random.key(0), originals, labels[:4], starts)
before, after = (jax.jit(measure)(originals, x) for x in (starts, found))
print(f"l fell from {before.l.mean():.3f} to {after.l.mean():.3f}")
print(f"fooled: {(victim(found) != labels[:4]).mean():.0%}, valid: {after.on_manifold.mean():.0%}")
