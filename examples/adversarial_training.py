"""A training loop of your own, on valid adversarial motions: `perturb` inside a jitted optax step.

Run it with `python examples/adversarial_training.py`.
"""

from functools import partial

import jax
import numpy as np
import optax

import basar_jax
from basar_experiments.data.synthetic import make_dataset
from basar_victims import Config, TrainState, apply, init, train_step

RADIUS, STEPS, BATCH = 0.06, 150, 24  # a joint's root-mean-square shift, in metres

data = make_dataset(per_class=16, frames=12)
motions, labels = data.take(np.arange(len(data))).positions, data.labels
training, test = data.rows_of("train"), data.rows_of("test")[:BATCH]
manifold = basar_jax.fit_manifold(data.skeleton, motions[training])
config = Config("tcn", data.skeleton.parents, people=1, channels=3, classes=6, width=0.5)
optimiser = optax.adam(0.003)


@jax.jit
def step(state: TrainState, x: jax.Array, y: jax.Array, radius: float, key: jax.Array) -> tuple:
    """The next state, and which clips the network got right once they were perturbed."""
    network = partial(apply, config, state.weights, key=key)
    x = basar_jax.perturb(network, x, y, manifold=manifold, radius=radius, steps=3)
    return train_step(config, optimiser, state, x, y, key)[0], network(x).argmax(1) == y


robust = {}
for name, radius in (("plain", 0.0), ("defended", RADIUS)):
    state, rng = TrainState.of(init(config), optimiser), np.random.default_rng(0)
    for number in range(STEPS):
        rows, key = rng.choice(training, BATCH, replace=False), jax.random.key(number)
        warm = min(3 * number / STEPS, 1.0)
        state, _ = step(state, motions[rows], labels[rows], warm * radius, key)
    clean, robust[name] = (
        step(state, motions[test], labels[test], own, key)[1].mean() for own in (0.0, RADIUS)
    )
    print(f"{name}: {clean:.0%} of the test clips right, and perturbed {robust[name]:.0%}")
assert robust["defended"] > robust["plain"] + 0.2
