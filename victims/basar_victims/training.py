"""Train a network with optax. `init`, `apply` and `train_step` are the parts of the loop."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from basar_victims.networks import NETWORKS, Config, sgn
from basar_victims.networks.layers import Scope, Weights
from basar_victims.preparations import prepare
from basar_victims.recogniser import Logits, Motions, blank_input, split_people

Labels = Int[Array, "clips"]
Augment = Callable[[Callable[[Motions], Logits], Any, Labels, Float[Array, ""]], Motions]
"""From the network as it stands, a batch, its labels, and the share of the training that is done,
to the motions to learn from."""

SMOOTHING = 0.1


@dataclass(frozen=True)
class Recipe:
    """AdamW with a warm-up and a cosine decay, on cross-entropy with smoothed labels."""

    epochs: int = 30
    batch: int = 16
    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    smoothing: float = SMOOTHING
    seed: int = 0

    def steps(self, clips: int) -> int:
        return max(2, self.epochs * math.ceil(clips / self.batch))

    def optimiser(self, clips: int) -> optax.GradientTransformation:
        steps = self.steps(clips)
        rate = optax.warmup_cosine_decay_schedule(0, self.learning_rate, -(-steps // 10), steps)
        return optax.adamw(
            rate,
            weight_decay=self.weight_decay,
            mask=lambda weights: {name: array.ndim > 1 for name, array in weights.items()},
        )


class TrainState(NamedTuple):
    """A network's weights, with its batch norms' running statistics, and its optimiser's state."""

    weights: Weights
    moments: Any

    @staticmethod
    def of(weights: Weights, optimiser: optax.GradientTransformation) -> "TrainState":
        return TrainState(weights, jax.jit(optimiser.init)(_learnt(weights)))


def init(config: Config, seed: int = 0) -> Weights:
    """New weights, by their PyTorch names."""
    scope = Scope({}, folded={}, rng=np.random.default_rng(seed))
    jax.eval_shape(lambda x: NETWORKS[config.network](scope, config, x), blank_input(config, 8))
    return scope.weights


def apply(
    config: Config, weights: Weights, motions: Motions, key: PRNGKeyArray, prepared: str = ""
) -> Logits:
    """The logits in eval mode, for weights that may be traced. `key` picks SGN's frames."""
    return _forward(config, Scope(weights, folded={}), motions, key, prepared)


def train_step(
    config: Config,
    optimiser: optax.GradientTransformation,
    state: TrainState,
    motions: Motions,
    labels: Labels,
    key: PRNGKeyArray,
    smoothing: float = SMOOTHING,
    prepared: str = "",
) -> tuple[TrainState, Float[Array, ""]]:
    """The state after one batch in training mode, and the batch's loss. Pure, and jittable."""

    def loss(learnt: Weights) -> tuple[Array, Weights]:
        scope = Scope(state.weights | learnt, key=jax.random.fold_in(key, 1))
        logits = _forward(config, scope, motions, key, prepared)
        wanted = optax.smooth_labels(jax.nn.one_hot(labels, config.classes), smoothing)
        return optax.softmax_cross_entropy(logits, wanted).mean(), scope.statistics

    learnt = _learnt(state.weights)
    (value, statistics), gradient = jax.value_and_grad(loss, has_aux=True)(learnt)
    change, moments = optimiser.update(gradient, state.moments, learnt)
    return TrainState(optax.apply_updates(learnt, change) | statistics, moments), value


def train(
    config: Config,
    read: Callable[[Int[np.ndarray, "batch"]], Any],
    labels: Int[np.ndarray, "clips"],
    recipe: Recipe,
    watch: Callable[[int], None] = lambda steps: None,
    prepared: str = "",
    augment: Augment = lambda network, motions, labels, progress: motions,
) -> Weights:
    """The trained weights. `read` fetches clips by number, so the data need not fit in memory.

    It returns their motions, or whatever arrays `augment` makes motions from.
    """
    clips, steps = len(labels), recipe.steps(len(labels))
    optimiser = recipe.optimiser(clips)

    @jax.jit
    def update(state: TrainState, batch: Any, y: Labels, step: Array) -> tuple[TrainState, Array]:
        key = jax.random.fold_in(jax.random.key(recipe.seed), step)
        network = partial(apply, config, state.weights, key=key, prepared=prepared)
        motions = augment(network, batch, y, step / steps)
        return train_step(config, optimiser, state, motions, y, key, recipe.smoothing, prepared)

    state = TrainState.of(init(config, recipe.seed), optimiser)
    batches = _batches(clips, min(recipe.batch, clips), recipe.seed)
    batch = read(rows := next(batches))
    for step in range(steps):
        state, value = update(state, batch, labels[rows], np.int32(step))
        batch = read(rows := next(batches))  # while the device works
        if not math.isfinite(value):
            raise ValueError(f"training diverged at step {step}: lower the learning rate")
        watch(step + 1)
    return {name: np.asarray(array) for name, array in state.weights.items()}


def _forward(
    config: Config, scope: Scope, motions: Motions, key: PRNGKeyArray, prepared: str
) -> Logits:
    # One draw of frames for the whole batch, so that a clip sees the same ones wherever it stands.
    draws = jnp.broadcast_to(jax.random.uniform(key, (sgn.FRAMES,)), (len(motions), 1, sgn.FRAMES))
    people = prepare(config, split_people(config, motions), draws, prepared)
    return NETWORKS[config.network](scope, config, people)


def _learnt(weights: Weights) -> Weights:
    return {name: array for name, array in weights.items() if ".running_" not in name}


def _batches(clips: int, batch: int, seed: int) -> Iterator[Int[np.ndarray, "batch"]]:
    """Shuffled epochs without end. An epoch's last batch is filled up from its first."""
    rng = np.random.default_rng(seed)
    while True:
        yield from np.resize(rng.permutation(clips), (math.ceil(clips / batch), batch))
