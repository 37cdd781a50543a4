"""MTS (Harford, Karim and Darabi, 2020): a generator trained against a distilled student.

A student S learns the victim's labels. For each target t, a generator G then minimises

    β · mean(G(x)²) + mean((S(x + G(x)) − r)²),

where r is S(x) with the probability of t raised to 1.5 times the largest, and normalised.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from basar_jax.attacks.transfer import Crafted, Transfer, standardisation
from basar_jax.batching import select
from basar_jax.problem import Problem, Starts
from basar_jax.victim.convolutions import channels_last

Series = Float[Array, "features frames"]

TEMPERATURE = 10  # of the student's softmax
HIDDEN = 200  # the generator's units
SMOOTHING = 0.02  # on hard labels the student gets so sure that the generator's loss has no slope
BETAS = (0.1, 0.05, 0.01, 0.005, 0.001, 5e-4, 1e-4, 1e-5)
ENOUGH = 0.9  # the largest β at which the generator fools the student this often is kept
EPOCHS = 20
BATCH = 32
LEAST_STEPS = 120


class Student(eqx.Module):
    """LeNet-5 over time."""

    convolutions: list[eqx.nn.Conv1d]
    dense: list[eqx.nn.Linear]

    def __init__(self, features: int, frames: int, classes: int, key: PRNGKeyArray) -> None:
        keys = iter(jax.random.split(key, 5))
        if (left := ((frames - 4) // 2 - 4) // 2) < 1:
            raise ValueError(f"mts needs clips of 16 frames or more, not {frames}")
        self.convolutions = [
            eqx.nn.Conv1d(a, b, 5, key=next(keys)) for a, b in ((features, 6), (6, 16))
        ]
        self.dense = [
            eqx.nn.Linear(a, b, key=next(keys))
            for a, b in ((16 * left, 120), (120, 84), (84, classes))
        ]

    def __call__(self, x: Series) -> Float[Array, "classes"]:
        for convolution in self.convolutions:
            x = jax.nn.relu(convolution(x))
            x = jnp.maximum(x[:, :-1:2], x[:, 1::2])
        x = x.ravel()
        for layer in self.dense[:-1]:
            x = jax.nn.relu(layer(x))
        # The temperature stays on afterwards: without it the softmax saturates, and has no slope.
        return self.dense[-1](x) / TEMPERATURE


class Generator(eqx.Module):
    """From a clip and the student's gradient to a change. All frames share its last layer."""

    narrow: eqx.nn.Linear
    widen: eqx.nn.Linear
    last: Float[Array, "features features"]

    def __init__(self, features: int, frames: int, key: PRNGKeyArray) -> None:
        first, second = jax.random.split(key)
        self.narrow = eqx.nn.Linear(2 * features * frames, HIDDEN, key=first)
        self.widen = eqx.nn.Linear(HIDDEN, features * frames, key=second)
        self.last = jnp.zeros((features, features))

    def __call__(self, student: Student, x: Series, target: Array) -> Series:
        slope = jax.grad(lambda x: jax.nn.softmax(student(x))[target])(x)
        h = jax.nn.relu(self.widen(jax.nn.relu(self.narrow(jnp.stack([x, slope]).ravel()))))
        return self.last @ (h.reshape(x.shape) + slope)


class MTS(Transfer):
    """A targeted attack in one forward pass. Make it with `train_mts`.

    Attributes:
        generators: One for each of `targets`, stacked.
    """

    student: Student
    generators: Generator
    targets: Int[Array, "targets"]
    mean: Float[Array, "joints channels"]
    deviation: Float[Array, "joints channels"]
    needs_target: ClassVar[bool] = True
    distils: ClassVar[bool] = True

    @classmethod
    def build(
        cls,
        settings: dict[str, Any],
        examples: Callable[[], Starts],
        targets: Sequence[int],
        key: PRNGKeyArray,
    ) -> "MTS":
        return train_mts(examples(), targets, key)

    def prepare(self, problem: Problem, starts: Starts) -> Crafted:
        body, target = problem.body, problem.goal.target
        generator = jax.tree.map(lambda a: a[jnp.argmax(self.targets == target)], self.generators)
        x = _series((body.original - self.mean) / self.deviation)
        change = (
            generator(self.student, x, target) * _series(body.mask) * jnp.isin(target, self.targets)
        )
        motion = body.original + change.T.reshape(body.original.shape) * self.deviation
        return Crafted(
            jnp.where(body.mask, motion, body.original),
            problem.goal.met(self.student(x + change).argmax()),
        )


def train_mts(answered: Starts, targets: Sequence[int], key: PRNGKeyArray) -> MTS:
    """Distil a student, and train a generator for each target. Call it outside `jit`.

    Args:
        answered: Motions with the labels that the victim gave them: one query each.
    """
    classes = int(max(np.max(answered.labels), *targets)) + 1
    return _train(answered, jnp.array(targets), classes, key)


@eqx.filter_jit
def _train(answered: Starts, targets: Array, classes: int, key: PRNGKeyArray) -> MTS:
    mean, deviation = standardisation(answered)
    x = jax.vmap(_series)((answered.motions - mean) / deviation)
    free = jnp.ones_like(x, bool) if answered.mask is None else jax.vmap(_series)(answered.mask)
    _, features, frames = x.shape
    student_key, generator_key, order_key = jax.random.split(key, 3)

    def distilling(student: Student, row: Array) -> Array:
        label = optax.smooth_labels(jax.nn.one_hot(answered.labels[row], classes), SMOOTHING)
        return optax.softmax_cross_entropy(student(x[row]), label)

    student = _fit(
        Student(features, frames, classes, student_key), distilling, len(x), order_key, 4
    )
    fresh = Generator(features, frames, generator_key)

    def for_target(target: Array) -> Generator:
        def changed(generator: Generator, row: Array) -> tuple[Series, Array]:
            change = generator(student, x[row], target) * free[row]
            return change, jax.nn.softmax(student(x[row] + change))

        def attempt(state: tuple[Array, Array, Generator]) -> tuple[Array, Array, Generator]:
            tried, best_rate, best = state

            def loss(generator: Generator, row: Array) -> Array:
                before = jax.nn.softmax(student(x[row]))
                change, after = changed(generator, row)
                wanted = before.at[target].set(1.5 * before.max())
                return jnp.array(BETAS)[tried] * jnp.mean(change**2) + jnp.mean(
                    (after - wanted / wanted.sum()) ** 2
                )

            generator = _fit(fresh, loss, len(x), order_key, 1)
            rate = jnp.mean(
                jax.vmap(lambda row: changed(generator, row)[1].argmax())(jnp.arange(len(x)))
                == target
            )
            return (
                tried + 1,
                jnp.maximum(rate, best_rate),
                select(rate > best_rate, generator, best),
            )

        first = jnp.int32(0), jnp.float32(-1), fresh
        return jax.lax.while_loop(lambda s: (s[0] < len(BETAS)) & (s[1] < ENOUGH), attempt, first)[
            2
        ]

    generators = jax.lax.map(for_target, targets)
    return MTS(
        student=student, generators=generators, targets=targets, mean=mean, deviation=deviation
    )


def _fit(
    model: Any, loss: Callable[[Any, Array], Array], clips: int, key: PRNGKeyArray, longer: int
) -> Any:
    """Adam at 1e-3, times 0.99 each epoch. A small data set gets longer epochs."""
    steps = max(longer * LEAST_STEPS, EPOCHS * clips // BATCH)
    optimiser = optax.adam(optax.exponential_decay(1e-3, steps // EPOCHS, 0.99))

    def step(state: tuple[Any, Any], rows: Array) -> tuple[tuple[Any, Any], None]:
        model, moments = state
        gradient = channels_last(
            jax.grad(lambda m: jax.vmap(loss, (None, 0))(m, rows).mean()), model
        )
        change, moments = optimiser.update(gradient, moments)
        return (optax.apply_updates(model, change), moments), None

    batches = jax.random.randint(key, (steps, BATCH), 0, clips)
    return jax.lax.scan(step, (model, optimiser.init(model)), batches)[0][0]


def _series(motion: Array) -> Series:
    return motion.reshape(len(motion), -1).T
