"""An attack of your own. Run it with `basar attack --attack=examples/own_attack.py:Jiggle …`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

import basar_jax


class State(NamedTuple):
    best: jax.Array
    distance: jax.Array
    key: jax.Array


class Jiggle(basar_jax.Attack):
    """Shift each joint of the best motion a little, come in a little, and keep what works."""

    size: float = basar_jax.setting(0.1, "A shift's size, as a share of the change so far.", low=0)
    distances = ("l2", "linf", "perceptual")

    def init(self, problem: basar_jax.Problem, key: jax.Array, start: basar_jax.Start) -> State:
        return State(start.motion, start.distance, key)

    def ask(self, problem: basar_jax.Problem, state: State) -> jax.Array:
        typical = jnp.sqrt(jnp.mean((state.best - problem.body.original) ** 2))
        shift = self.size * typical * jax.random.normal(state.key, state.best.shape[1:])
        return problem.threat.scale(problem.body, state.best + shift, 1 - self.size**2)

    def tell(self, problem: basar_jax.Problem, state: State, reply: basar_jax.Reply) -> State:
        better = reply.fooled & (reply.distance < state.distance)
        return State(
            best=jnp.where(better, reply.motion, state.best),
            distance=jnp.where(better, reply.distance, state.distance),
            key=jax.random.split(state.key)[0],
        )
