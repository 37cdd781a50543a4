"""Votes: asking about one motion again and again, until the answers settle whether it fools.

A random victim's vote is Wald's sequential test of "half of the time" against "85% of the time".
Its evidence is the log of their likelihood ratio,

    E = yes · ln(0.85 / 0.5) + no · ln(0.15 / 0.5).

For a motion that fools half of the time or less, E ever reaches ln(1/α) with a chance of α at most
(Ville's inequality), wherever the vote is stopped.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

YES = math.log(0.85 / 0.5)  # the evidence of one draw
NO = math.log(0.15 / 0.5)
# A vote is lost when its evidence falls below this line, so that a doubtful one cannot drag on.
HOPELESS = 1.75 * NO  # where the line begins,
IMPATIENCE = 0.14  # and how much it rises with each draw
STEADY_VOTES = 5  # agreeing draws: a fair coin gives them with a chance of 3%
LEAST_VOTES = 11  # exp(-11 · YES) is 0.3%, so that 17 votes in a row stay under 5% in all


class Verdict(NamedTuple):
    """Neither is true while a vote goes on."""

    won: Bool[Array, ""]
    lost: Bool[Array, ""]

    @property
    def decided(self) -> Bool[Array, ""]:
        return self.won | self.lost


class Vote(NamedTuple):
    """The draws so far that met the goal, and those that did not."""

    yes: Int[Array, ""]
    no: Int[Array, ""]

    @staticmethod
    def empty() -> "Vote":
        return Vote(yes=jnp.int32(0), no=jnp.int32(0))

    @property
    def draws(self) -> Int[Array, ""]:
        return self.yes + self.no

    @property
    def split(self) -> Bool[Array, ""]:
        return (self.yes > 0) & (self.no > 0)

    @property
    def evidence(self) -> Float[Array, ""]:
        return self.yes * YES + self.no * NO

    def cast(self, yes: Bool[Array, ""]) -> "Vote":
        return Vote(yes=self.yes + yes, no=self.no + ~yes)

    def unanimous(self, size: Int[Array, ""] | int) -> Verdict:
        """Won by `size` draws for it, and lost by one against."""
        return Verdict(won=(self.yes >= size) & (self.no == 0), lost=self.no > 0)

    def sequential(self, size: Int[Array, ""] | int) -> Verdict:
        """Won by as much evidence as `size` agreeing draws give."""
        won = self.short_of(size) <= 0.01  # the slack is for rounding
        return Verdict(won, ~won & (self.evidence < HOPELESS + IMPATIENCE * self.draws))

    def short_of(self, size: Int[Array, ""] | int) -> Float[Array, ""]:
        """How many more agreeing draws would win a sequential vote."""
        return size - self.evidence / YES
