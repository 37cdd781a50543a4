"""What the image attacks share: find a start, and bisect from it towards the original."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from basar_jax.attacks.base import Motion
from basar_jax.goal import Clip, Starts, start_motion
from basar_jax.routines import aimed_probing


class Bracket(NamedTuple):
    """The boundary lies between the shares `fools` and `fails` of the way from `outer` inwards.

    Until a start has fooled the victim, `found` is false and `outer` is start number `tries`.
    """

    outer: Motion
    fools: Float[Array, ""]
    fails: Float[Array, ""]
    found: Bool[Array, ""]
    tries: Int[Array, ""]


def empty_bracket(clip: Clip) -> Bracket:
    return Bracket(
        clip.body.original, jnp.float32(0), jnp.float32(1), jnp.array(False), jnp.int32(0)
    )


def load_start(clip: Clip, bracket: Bracket, starts: Starts) -> Bracket:
    return bracket._replace(outer=start_motion(clip, starts, bracket.tries)[0])


def middle(clip: Clip, bracket: Bracket) -> Motion:
    return aimed_probing(bracket.outer, clip.body.original, _share(bracket))


def inner_end(clip: Clip, bracket: Bracket) -> Motion:
    """The nearest motion known to fool the victim."""
    return aimed_probing(bracket.outer, clip.body.original, bracket.fools)


def narrow(bracket: Bracket, fooled: Bool[Array, ""]) -> Bracket:
    share = _share(bracket)
    return bracket._replace(
        fools=jnp.where(fooled, share, bracket.fools),
        fails=jnp.where(~fooled & bracket.found, share, bracket.fails),
        found=bracket.found | fooled,
        tries=bracket.tries + ~(bracket.found | fooled),
    )


def _share(bracket: Bracket) -> Float[Array, ""]:
    return jnp.where(bracket.found, (bracket.fools + bracket.fails) / 2, 0.0)
