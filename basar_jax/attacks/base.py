"""The contract between an attack and the driver."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from basar_jax.answers import BEST_RIVAL, Access
from basar_jax.problem import Problem, Starts
from basar_jax.start_stage import StartRule
from basar_jax.threat import Motion

Setup = TypeVar("Setup")
State = TypeVar("State")


def setting(default: Any, words: str, low: float | None = None, high: float | None = None) -> Any:
    """A field of an attack, with its flag's help and bounds. A plain field is a flag too."""
    return eqx.field(default=default, metadata={"help": words, "low": low, "high": high})


class Start(NamedTuple):
    """Where a search begins.

    Attributes:
        motion: The nearest that has fooled the victim. If there is none, as an attack that asks
            for no starts may find, `distance` is infinite.
        queries: About how many answers the attack will get.
    """

    motion: Motion
    distance: Float[Array, ""]
    queries: Int[Array, ""]


class Reply(NamedTuple):
    """What became of a query. The fields above the attack's `needs` are None; see `Answer`.

    Attributes:
        fooled: Whether the motion met the goal. A new best that is not valid has not.
        distance: The one that is to be minimised.
        left: About how many queries are left. A vote takes several for one reply.
    """

    motion: Motion
    fooled: Bool[Array, ""]
    distance: Float[Array, ""]
    left: Int[Array, ""]
    label: Int[Array, ""]
    scores: Float[Array, "classes"] | None = None
    margin: Float[Array, ""] | None = None
    gradient: Motion | None = None


class Attack(eqx.Module, Generic[Setup, State]):
    """Settings, with pure functions for one clip. An attack proposes; it never sees the victim.

    The driver runs `prepare`, finds a start, and runs `init`. It then repeats `ask` and `tell`
    until the attack has `finished` or the budget is spent. It counts the queries, keeps the best
    motion and confirms it. Only `init`, `ask` and `tell` must be written.
    """

    project: bool = setting(True, "Keep results on the manifold.")
    start: str = setting(
        "nearest", "Which clips of other classes to start from: nearest or random."
    )

    needs: ClassVar[Access] = Access.LABELS
    distances: ClassVar[tuple[str, ...]] = ("l2",)
    """The distances that it can minimise."""
    start_rule: ClassVar[StartRule] = StartRule(candidates=8, precision=1 / 16)
    pool_every: ClassVar[int] = 0
    """The queries between two pooling stages, or 0 for none; see `lesson` and `learn`."""
    can_wait: ClassVar[bool] = False
    """Whether `refresh` is rare and ends `stale`. A GPU then runs it only once in a few steps."""
    crops: ClassVar[bool] = False
    """Whether it may be given the clips without the padding that all of them have."""
    transfers: ClassVar[bool] = False
    """Whether `prepare` makes the motion on a stand-in for the victim. See `Transfer`."""
    needs_target: ClassVar[bool] = False
    distils: ClassVar[bool] = False
    """Whether `build` is given examples that the victim has labelled, at one query each."""

    def __check_init__(self) -> None:
        if self.start not in ("nearest", "random"):
            raise ValueError(f"start must be 'nearest' or 'random', not {self.start!r}")

    @classmethod
    def build(
        cls,
        settings: dict[str, Any],
        examples: Callable[[], Starts],
        targets: Sequence[int],
        key: PRNGKeyArray,
    ) -> Self:
        """The attack for a run of the commands, outside `jit`. `settings` are its flags."""
        return cls(**settings)

    def prepare(self, problem: Problem, starts: Starts) -> Setup:
        """Whatever stays the same throughout the search. By default, the problem itself."""
        return problem  # type: ignore[return-value]

    @abc.abstractmethod
    def init(self, setup: Setup, key: PRNGKeyArray, start: Start) -> State:
        """The first state: any tree of arrays."""

    @abc.abstractmethod
    def ask(self, setup: Setup, state: State) -> Motion:
        """The next motion to try. The driver may put it to the victim more than once."""

    @abc.abstractmethod
    def tell(self, setup: Setup, state: State, reply: Reply) -> State:
        """The state after the victim's answer."""

    def finished(self, state: State) -> Bool[Array, ""]:
        return jnp.array(False)

    def stale(self, state: State) -> Bool[Array, ""]:
        """Whether `refresh` is due before the next `ask`."""
        return jnp.array(False)

    def refresh(self, setup: Setup, state: State, starts: Starts) -> State:
        """Costly work that is seldom due. On a CPU, only the clips that are `stale` pay for it."""
        return state

    def offers(self, state: State) -> Bool[Array, ""]:
        """Whether the next motion could be the result, and so is worth testing for validity."""
        return jnp.array(True)

    def aim(self, setup: Setup, state: State) -> Int[Array, ""]:
        """The class whose margin the next reply is to have."""
        return jnp.int32(BEST_RIVAL)

    def lesson(self, setup: Setup, state: State) -> Any:
        """What this clip tells the others at a pooling stage."""
        return ()

    def learn(
        self, setup: Setup, state: State, own: Any, lessons: Any, begun: Bool[Array, "clips"]
    ) -> State:
        """The state after its `own` lesson and all clips'. Only those that have `begun` count.

        It should leave the next motion as it is: against a random victim, that may be under vote.
        """
        return state

    def findings(self, setup: Setup, state: State) -> dict[str, Array]:
        """What the search has learnt of the victim, to be stored with the clip's result."""
        return {}


def norm(x: Float[Array, "..."]) -> Float[Array, ""]:
    return jnp.sqrt(jnp.sum(x * x))


def normalised(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`x` at length 1; zero stays zero."""
    return x / jnp.maximum(norm(x), 1e-30)
