"""One clip's ledger: its queries, its best motion, and whether that motion is to be believed.

A clip goes from the clean check through the search to the confirmation. A few times during the
search, the best motion is asked about again. If any answer changes, the victim is *unsteady*:
from then on a motion only counts after a vote.
"""

import enum
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from basar_jax.attacks.base import Motion
from basar_jax.goal import Goal
from basar_jax.routines import aimed_probing
from basar_jax.victim import NO_LABEL

CLEAN, SEARCH, AUDIT, CONFIRM, DONE = range(5)

MIN_QUERIES, MAX_QUERIES = 10, 10**9
EARLY_AUDITS = (16, 64)
STEADY_VOTES = 3
# The best motion lies on the decision boundary, so the result is this much further out. A steady
# victim gets the first two margins in turn, an unsteady one the rest.
MARGINS = (0.001, 0.0, 0.03, 0.1, 0.2, 0.4)
FIRST_WIDE_MARGIN = 2


class Status(enum.IntEnum):
    """How a clip's attack ended."""

    FOOLED = 0
    MISCLASSIFIED = 1
    """The victim had the wrong label before any change."""
    ALREADY_TARGET = 2
    """The clip belongs to the target class."""
    NO_START = 3
    """Nothing that was tried met the goal."""
    UNCONFIRMED = 4
    """The best motion did not fool the victim when it was asked again."""
    VICTIM_ERROR = 5
    """The victim answered NaN, or a label that is no class number."""
    NO_TRANSFER = 6
    """A transfer attack's one motion did not fool the victim."""


@dataclass(frozen=True)
class Rules:
    """The query budget per clip, and the most queries in one vote."""

    budget: int
    votes: int

    def __post_init__(self) -> None:
        if not MIN_QUERIES <= self.budget <= MAX_QUERIES:
            raise ValueError(f"queries must be from {MIN_QUERIES} to 10^9, not {self.budget}")
        if self.votes < 1:
            raise ValueError(f"votes must be 1 or more, not {self.votes}")

    @property
    def majority(self) -> int:
        return self.votes // 2 + 1

    @property
    def dissent(self) -> int:
        """A vote is lost with more answers against than this: a bare majority is often luck."""
        return self.votes // 4

    @property
    def reserve(self) -> int:
        """The queries kept back to confirm an unsteady victim's result."""
        votes = len(MARGINS) - FIRST_WIDE_MARGIN
        return min(votes * (self.majority + self.dissent), self.budget // 2)

    @property
    def search_budget(self) -> int:
        """The queries that an attack itself gets from a steady victim."""
        return self.budget - 1 - len(self.audits) - (STEADY_VOTES + 1)

    @cached_property
    def audits(self) -> tuple[int, ...]:
        """The query counts at which the best motion is asked about again."""
        last = self.budget - self.reserve
        return (*(n for n in EARLY_AUDITS if n < last - 2), last - 2, last - 1)

    @cached_property
    def checkpoints(self) -> Int[np.ndarray, "points"]:
        """The query counts at which the curve is recorded: nine in each decade, and the budget."""
        marks = np.outer(10 ** np.arange(9), [10, 15, 20, 25, 30, 40, 50, 60, 80]).ravel()
        return np.append(marks[marks < self.budget], self.budget).astype(np.int32)


class Ledger(NamedTuple):
    """What the driver knows about one clip.

    Attributes:
        best: The nearest motion that met the goal, or else the original; `answer` is its label.
        margin: Which of the `MARGINS` is being tried.
        heard: The label given to the last query.
        yes: Answers for the motion under vote; `no`, against it.
    """

    phase: Int[Array, ""]
    status: Int[Array, ""]
    queries: Int[Array, ""]
    best: Motion
    distance: Float[Array, ""]
    answer: Int[Array, ""]
    curve: Float[Array, "points"]
    margin: Int[Array, ""]
    unsteady: Bool[Array, ""]
    heard: Int[Array, ""]
    yes: Int[Array, ""]
    no: Int[Array, ""]


class Ruling(NamedTuple):
    """What the attack is to be told: nothing yet, a verdict, or to begin again."""

    decided: Bool[Array, ""]
    fooled: Bool[Array, ""]
    restart: Bool[Array, ""]


def open_ledger(
    rules: Rules, original: Motion, goal: Goal, active: Bool[Array, ""], unsteady: Bool[Array, ""]
) -> Ledger:
    zero, futile = jnp.int32(0), goal.target == goal.label
    return Ledger(
        phase=jnp.where(active & ~futile, CLEAN, DONE).astype(jnp.int32),
        status=jnp.where(futile, Status.ALREADY_TARGET, Status.NO_START).astype(jnp.int32),
        queries=zero,
        best=original,
        distance=jnp.float32(jnp.inf),
        answer=goal.label,
        curve=jnp.full(len(rules.checkpoints), jnp.inf, jnp.float32),
        margin=zero,
        unsteady=unsteady,
        heard=zero,
        yes=zero,
        no=zero,
    )


def with_margin(ledger: Ledger, original: Motion) -> Motion:
    """The best motion, a little further from the original."""
    return aimed_probing(ledger.best, original, -jnp.array(MARGINS, jnp.float32)[ledger.margin])


def question(ledger: Ledger, proposal: Motion) -> Motion:
    """The motion to put to the victim. Before the search, `best` is the original."""
    widened = (ledger.phase == CONFIRM) & (ledger.margin != MARGINS.index(0))
    return jnp.where((ledger.phase == SEARCH) | widened, proposal, ledger.best)


def record(
    rules: Rules,
    ledger: Ledger,
    goal: Goal,
    motion: Motion,
    distance: Float[Array, ""],
    label: Int[Array, ""],
    counts: Bool[Array, ""],
    valid: Bool[Array, ""],
) -> tuple[Ledger, Ruling]:
    """Charge a query and take in its answer.

    Args:
        counts: Whether the motion would become the best one, if it is `valid` and wins its vote.
    """
    clean, search, audit, confirm = (ledger.phase == phase for phase in range(DONE))
    live = ledger.phase != DONE
    queries = ledger.queries + live

    voting = ledger.yes + ledger.no > 0
    changed = (voting & (label != ledger.heard)) | (audit & (label != ledger.answer))
    unsteady = ledger.unsteady | (live & changed)
    agrees = jnp.where(clean, label != goal.label, goal.met(label) & valid)
    yes, no = ledger.yes + agrees, ledger.no + ~agrees
    weighty = clean | confirm | (search & unsteady & (counts | voting))
    needed = jnp.where(unsteady, rules.majority, min(STEADY_VOTES, rules.majority))
    won = yes >= jnp.where(weighty, needed, 1)
    lost = no > jnp.where(unsteady & (voting | confirm), rules.dissent, 0)
    decided = won | lost | audit

    kept = won & (clean | confirm | (search & counts))
    # A change noticed this early is noise strong enough to have misled the search.
    restart = live & changed & audit & (queries <= min(EARLY_AUDITS[-1] + 1, rules.budget // 2))
    best_distance = jnp.where(kept & ~clean, distance, ledger.distance)
    best_distance = jnp.where(restart, jnp.inf, best_distance)
    margin = ledger.margin + (confirm & lost)
    failed = live & (label == NO_LABEL)
    ended = (clean | confirm) & won
    exhausted = confirm & (margin >= jnp.where(unsteady, len(MARGINS), FIRST_WIDE_MARGIN))
    status = jnp.select(
        [failed, ended & clean, ended, live & (best_distance < jnp.inf)],
        [Status.VICTIM_ERROR, Status.MISCLASSIFIED, Status.FOOLED, Status.UNCONFIRMED],
        ledger.status,
    )
    phase = jnp.select(
        [failed | ended | exhausted, (clean & lost) | audit], [DONE, SEARCH], ledger.phase
    )
    curve = jnp.where(live & (queries <= rules.checkpoints), best_distance, ledger.curve)
    ledger = ledger._replace(
        phase=phase,
        status=status,
        queries=queries,
        best=jnp.where(kept, motion, ledger.best),
        distance=best_distance,
        answer=jnp.where(kept, label, ledger.answer),
        curve=jnp.where(restart, jnp.inf, curve),
        margin=margin,
        unsteady=unsteady,
        heard=label,
        yes=jnp.where(decided, 0, yes),
        no=jnp.where(decided, 0, no),
    )
    return ledger, Ruling(search & decided, won, restart)


def schedule(rules: Rules, ledger: Ledger, attack_done: Bool[Array, ""]) -> Ledger:
    """Decide whether the search goes on, is audited, or gives way to the confirmation."""
    search, found = ledger.phase == SEARCH, ledger.distance < jnp.inf
    kept_back = jnp.where(ledger.unsteady, rules.reserve, STEADY_VOTES + 1)
    over = search & (attack_done | (ledger.queries >= rules.budget - kept_back))
    audit = search & found & ~ledger.unsteady & jnp.isin(ledger.queries, np.array(rules.audits))
    phase = jnp.select(
        [(ledger.queries >= rules.budget) | (over & ~found), over, audit],
        [DONE, CONFIRM, AUDIT],
        ledger.phase,
    )
    margin = jnp.where(over & ledger.unsteady, FIRST_WIDE_MARGIN, ledger.margin)
    yes, no = jnp.where(over, 0, ledger.yes), jnp.where(over, 0, ledger.no)
    return ledger._replace(phase=phase, margin=margin, yes=yes, no=no)
