"""The contract between an attack and the driver."""

import abc
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from basar_jax.goal import Clip, Starts

Motion = Float[Array, "frames joints channels"]


class Reply(NamedTuple):
    """What became of a query.

    Attributes:
        fooled: Whether the motion met the goal. An offer that fails the manifold test has not.
        margin: For white-box attacks, the goal's score less its rival's; positive when fooled.
        gradient: For white-box attacks, the margin's gradient.
    """

    motion: Motion
    fooled: Bool[Array, ""]
    margin: Float[Array, ""] | None = None
    gradient: Motion | None = None


class Attack(eqx.Module):
    """Settings, with pure functions for one clip. An attack proposes; it never sees the victim.

    The driver runs `prepare` and `init`, then repeats `work` (if `pending`), `ask` and `tell` until
    the attack is `done` or the budget is spent.
    """

    project: eqx.AbstractVar[bool]
    """Whether results must lie on the manifold."""
    start: eqx.AbstractVar[str]
    """How starts are ordered: "nearest" or "random"."""
    white_box: ClassVar[bool] = False
    """Whether each reply must have the victim's margin and gradient."""
    transfers: ClassVar[bool] = False
    """Whether `prepare` makes the motion on a stand-in for the victim. See `Transfer`."""

    def __check_init__(self) -> None:
        if self.start not in ("nearest", "random"):
            raise ValueError(f"start must be 'nearest' or 'random', not {self.start!r}")

    def prepare(self, clip: Clip, starts: Starts, budget: int) -> Any:
        """Whatever stays the same throughout the search. It is passed on as `problem`.

        `budget` is the number of answers that the attack can expect.
        """
        return clip

    @abc.abstractmethod
    def init(self, problem: Any, key: PRNGKeyArray) -> Any:
        """The first state. It has boolean fields `pending` and `done`."""

    @abc.abstractmethod
    def work(self, problem: Any, state: Any, starts: Starts) -> Any:
        """Do the rare or costly thing that is `pending`, and clear that flag."""

    @abc.abstractmethod
    def ask(self, problem: Any, state: Any) -> Motion:
        """The next motion to try. The driver may ask about it more than once."""

    def hold(self, state: Any, motion: Motion) -> Any:
        """A state in which, after `work`, `ask` gives this nearly valid motion, made valid.

        The driver adds a result's margin this way, so only attacks that `project` need it.
        """
        raise NotImplementedError

    def offers(self, state: Any) -> Bool[Array, ""]:
        """Whether that motion could be the result, and so is worth testing for validity."""
        return jnp.array(True)

    @abc.abstractmethod
    def tell(self, problem: Any, state: Any, reply: Reply) -> Any:
        """The state after the victim's answer."""


def norm(x: Float[Array, "..."]) -> Float[Array, ""]:
    return jnp.sqrt(jnp.sum(x * x))


def normalised(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`x` at length 1; zero stays zero."""
    return x / jnp.maximum(norm(x), 1e-30)
