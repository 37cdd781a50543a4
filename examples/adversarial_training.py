"""Call `basar_jax.attack` inside a jitted optax step, to train on valid adversarial motions.

The clips of a batch start from each other, and the step compiles once although the weights change.
Run it with `python examples/adversarial_training.py`.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import basar_jax
from basar_experiments.data.synthetic import make_dataset

data = make_dataset(per_class=16, frames=20)
motions, labels = data.take(np.arange(len(data))).positions, data.labels
manifold = basar_jax.fit_manifold(data.skeleton, motions)
optimiser = optax.adam(0.03)
traces = 0


def model(weights: jax.Array, x: jax.Array) -> jax.Array:
    pose = x - x[:, :, :1]
    return jnp.concatenate([pose.mean(1), pose.std(1)], -1).reshape(len(x), -1) @ weights


@jax.jit
def train_step(
    weights: jax.Array, state: optax.OptState, x: jax.Array, y: jax.Array, key: jax.Array
) -> tuple:
    global traces
    traces += 1
    victim = jax.tree_util.Partial(model, weights)
    result = basar_jax.attack(victim, x, y, starts=(x, y), manifold=manifold, key=key, queries=60)

    def loss(weights: jax.Array) -> jax.Array:
        logits = model(weights, jnp.concatenate([x, result.adversarial]))
        return optax.softmax_cross_entropy_with_integer_labels(logits, jnp.tile(y, 2)).mean()

    change, state = optimiser.update(jax.grad(loss)(weights), state)
    return optax.apply_updates(weights, change), state, result


weights = jnp.zeros((6 * len(data.skeleton), len(data.classes)))
state, rng = optimiser.init(weights), np.random.default_rng(0)
for step in range(1, 31):
    rows = rng.choice(len(data), 12, replace=False)
    weights, state, result = train_step(
        weights, state, motions[rows], labels[rows], jax.random.key(step)
    )
    if step % 10 == 0:
        fooled, distance = result.success.sum(), jnp.nanmean(result.metrics.l)
        print(f"step {step}: {fooled} of 12 clips fooled, mean l {distance:.4f}")
accuracy = (model(weights, motions).argmax(1) == labels).mean()
print(f"accuracy {accuracy:.0%}; the step was compiled {traces} time")
