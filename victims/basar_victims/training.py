"""Train a network with optax."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from basar_victims.networks import NETWORKS, Config, sgn
from basar_victims.networks.layers import Scope, Weights
from basar_victims.preparations import prepare
from basar_victims.recogniser import Motions, blank_input, split_people


@dataclass(frozen=True)
class Recipe:
    """AdamW with a warm-up and a cosine decay, on cross-entropy with smoothed labels."""

    epochs: int = 30
    batch: int = 16
    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    smoothing: float = 0.1
    seed: int = 0

    def steps(self, clips: int) -> int:
        return max(2, self.epochs * math.ceil(clips / self.batch))


def new_weights(config: Config, seed: int) -> Weights:
    scope = Scope({}, folded={}, rng=np.random.default_rng(seed))
    jax.eval_shape(lambda x: NETWORKS[config.network](scope, config, x), blank_input(config, 8))
    return scope.weights


def train(
    config: Config,
    read: Callable[[Int[np.ndarray, "batch"]], Float[np.ndarray, "batch frames joints channels"]],
    labels: Int[np.ndarray, "clips"],
    recipe: Recipe,
    watch: Callable[[int], None] = lambda steps: None,
    prepared: str = "",
) -> Weights:
    """The trained weights. `read` fetches clips by number, so the data need not fit in memory."""
    batch, steps = min(recipe.batch, len(labels)), recipe.steps(len(labels))
    rate = optax.warmup_cosine_decay_schedule(0, recipe.learning_rate, math.ceil(steps / 10), steps)
    optimiser = optax.adamw(
        rate, weight_decay=recipe.weight_decay, mask=lambda p: {k: v.ndim > 1 for k, v in p.items()}
    )

    def loss(params: Weights, statistics: Weights, x: Motions, y: Array, key: PRNGKeyArray) -> Any:
        scope = Scope(params | statistics, key=key)
        draws = jax.random.uniform(scope.draw(), (len(x), 1, sgn.FRAMES))
        people = prepare(config, split_people(config, x), draws, prepared)
        logits = NETWORKS[config.network](scope, config, people)
        wanted = optax.smooth_labels(jax.nn.one_hot(y, config.classes), recipe.smoothing)
        return optax.softmax_cross_entropy(logits, wanted).mean(), scope.statistics

    @jax.jit
    def update(state: tuple[Weights, Weights, Any], x: Motions, y: Array, step: Array) -> Any:
        params, statistics, moments = state
        key = jax.random.fold_in(jax.random.key(recipe.seed), step)
        (value, statistics), gradient = jax.value_and_grad(loss, has_aux=True)(
            params, statistics, x, y, key
        )
        change, moments = optimiser.update(gradient, moments, params)
        return (optax.apply_updates(params, change), statistics, moments), value

    weights = new_weights(config, recipe.seed)
    statistics = {key: value for key, value in weights.items() if ".running_" in key}
    params = {key: value for key, value in weights.items() if key not in statistics}
    state = params, statistics, jax.jit(optimiser.init)(params)
    for step, rows in zip(range(steps), _batches(len(labels), batch, recipe.seed), strict=False):
        state, value = update(state, read(rows), labels[rows], jnp.int32(step))
        if not math.isfinite(value):
            raise ValueError(f"training diverged at step {step}: lower the learning rate")
        watch(step + 1)
    return {key: np.asarray(value) for key, value in (state[0] | state[1]).items()}


def _batches(clips: int, batch: int, seed: int) -> Iterator[Int[np.ndarray, "batch"]]:
    """Shuffled epochs without end. An epoch's last batch is filled up from its first."""
    rng = np.random.default_rng(seed)
    while True:
        yield from np.resize(rng.permutation(clips), (math.ceil(clips / batch), batch))
