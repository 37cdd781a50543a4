"""Which answers count as fooling the victim."""

from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Bool, Int

UNTARGETED = -1
DECLINED = -1  # the label of a victim that will not say
ANY_NUMBER = 2**24  # of classes: float32 holds every label below this


class Goal(NamedTuple):
    """A clip's true label, and what the victim should say instead.

    Attributes:
        target: The class wanted, or `UNTARGETED` for any other.
        classes: With a class from this number on, the victim declines. By default there is none.
        reject: A class with which the victim declines, too.
    """

    label: Int[Array, "*clips"]
    target: Int[Array, "*clips"]
    classes: Int[Array, "*clips"] | int = ANY_NUMBER
    reject: Int[Array, "*clips"] | int = DECLINED

    def met(self, answer: Any) -> Bool[Array, "..."]:
        """The one test of success. To decline is not to be fooled."""
        wanted = (self.target == UNTARGETED) | (answer == self.target)
        return wanted & (answer >= 0) & (answer != self.label) & ~self.declined(answer)

    def declined(self, answer: Any) -> Bool[Array, "..."]:
        refusal = (answer == DECLINED) | (answer >= self.classes) | (answer == self.reject)
        return refusal & (answer != self.label)

    def met_by_each(self, answers: Any) -> Bool[Array, "*clips answers"]:
        columns = jax.tree.map(lambda a: a if isinstance(a, int) else a[..., None], self)
        return columns.met(answers)
