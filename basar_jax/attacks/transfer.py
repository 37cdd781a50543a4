"""What the transfer attacks share: make one motion on a stand-in, and put it to the victim."""

import abc
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from basar_jax.attacks.base import Attack, Motion, Reply
from basar_jax.goal import Clip, Starts


class Crafted(NamedTuple):
    motion: Motion
    fools_surrogate: Bool[Array, ""]


class State(NamedTuple):
    pending: Bool[Array, ""]
    done: Bool[Array, ""]


class Transfer(Attack):
    """An attack whose whole search is `prepare`. Its positions are free."""

    project: bool = eqx.field(default=False, init=False)
    start: str = eqx.field(default="random", init=False)
    transfers: ClassVar[bool] = True

    @abc.abstractmethod
    def prepare(self, clip: Clip, starts: Starts, budget: int) -> Crafted: ...

    def init(self, problem: Crafted, key: PRNGKeyArray) -> State:
        return State(jnp.array(False), jnp.array(False))

    def work(self, problem: Crafted, state: State, starts: Starts) -> State:
        return state

    def ask(self, problem: Crafted, state: State) -> Motion:
        return problem.motion

    def tell(self, problem: Crafted, state: State, reply: Reply) -> State:
        return state._replace(done=jnp.array(True))


def standardisation(
    starts: Starts,
) -> tuple[Float[Array, "joints channels"], Float[Array, "joints channels"]]:
    """Each coordinate's mean and standard deviation, where it is not frozen."""
    mask = True if starts.mask is None else starts.mask
    mean, deviation = (
        jnp.nan_to_num(f(starts.motions, (0, 1), where=mask)) for f in (jnp.mean, jnp.std)
    )
    return mean, jnp.maximum(deviation, 0.01 * deviation.max())
