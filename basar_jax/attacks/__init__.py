"""The attacks, by name."""

from collections.abc import Callable

from basar_jax.attacks.arc import Arc
from basar_jax.attacks.base import Attack, Reply
from basar_jax.attacks.boundary import Boundary
from basar_jax.attacks.gmw import GMW
from basar_jax.attacks.hopskipjump import HopSkipJump
from basar_jax.attacks.whitebox import WhiteBox

ATTACKS: dict[str, Callable[..., Attack]] = {
    "arc": Arc,
    "gmw": GMW,
    "boundary": Boundary,
    "hopskipjump": HopSkipJump,
    "whitebox": WhiteBox,
}
DEFAULT_ATTACK = "arc"

__all__ = [
    "ATTACKS",
    "DEFAULT_ATTACK",
    "GMW",
    "Arc",
    "Attack",
    "Boundary",
    "HopSkipJump",
    "Reply",
    "WhiteBox",
]
