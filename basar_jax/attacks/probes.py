"""Random directions for `arc`: smooth in time, and likely to matter to a recogniser."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from basar_jax.attacks.base import normalised
from basar_jax.attacks.space import Point, Space, inner
from basar_kinematics.vectors import mix

FREQUENCIES = 30  # the cosines over time; a fixed number keeps the cost linear in frames
FALL = 1.7  # past the cut-off, amplitudes fall with this power of the frequency
FADE = 0.4
ECHOES, ECHO_WEIGHT = 2, 0.55


class Prior(NamedTuple):
    """Where a victim's sensitivity is expected to lie.

    Attributes:
        cosines: Over the clip's own frames, fading at both ends, which recognisers weigh less.
        spread: From independent draws at the joints to the point that follows them.
    """

    cosines: Float[Array, "frequencies frames"]
    spread: Float[Array, "joints joints"]


def make_prior(space: Space) -> Prior:
    body = space.body
    active = body.mask.any((1, 2))
    time, k = (
        (jnp.cumsum(active) - 0.5) / jnp.maximum(active.sum(), 1),
        jnp.arange(FREQUENCIES)[:, None],
    )
    cosines = jnp.cos(jnp.pi * k * time) * jnp.where(k == 0, 1, 2**0.5) * (k < active.sum())
    cosines *= active * (1 - FADE * jnp.cos(jnp.pi * time) ** 2)
    return Prior(cosines, jnp.linalg.solve(space.metric, space.jacobian.T))


def draw_probe(
    key: PRNGKeyArray,
    space: Space,
    prior: Prior,
    centre: Point,
    cutoff: Float[Array, ""],
    twin: Bool[Array, ""],
) -> tuple[Point, Float[Array, ""]]:
    """A direction from the prior, plus echoes of `centre`: its poses, at other times.

    What fools a recogniser is mostly one change of pose with a changing strength, so the echoes
    try the directions that are most likely to improve on what has been found.

    A key's `twin` is its probe with the slower or the faster half reversed. The two are orthogonal,
    so no query is lost, and they get the same answer if the half that they share matters more. The
    second value says which half that is: 1 for the faster, -1 for the slower, and 0 for no twin.
    """
    joints = centre.shape[1]
    # Signs serve as well as Gaussians, and one random word gives all of a joint's.
    words = jax.random.bits(key, (3 * joints + 2 * ECHOES + 1, 1), jnp.uint32)
    words, shared = words[:-1], twin * (1 - 2 * (words[-1, 0] & 1).astype(jnp.float32))
    signs = 1 - 2 * ((words >> jnp.arange(FREQUENCIES, dtype=jnp.uint32)) & 1).astype(jnp.float32)
    amplitudes = prior.cosines.any(1) / (1 + (jnp.arange(FREQUENCIES) / cutoff) ** FALL)
    # The word's spare bits share out the frequency that straddles the two halves.
    side = _side_of_median(amplitudes**2, ((words >> FREQUENCIES) + 0.5) / 2 ** (32 - FREQUENCIES))
    is_pick = np.isin(np.arange(len(words)), 3 * joints + np.arange(ECHOES))[:, None]
    signs *= jnp.where((shared * side < 0) & ~is_pick, -amplitudes, amplitudes)
    fresh = mix(prior.spread, signs[: 3 * joints].reshape(3, joints, -1))
    pick, replay = signs[3 * joints :].reshape(2, ECHOES, -1)
    echoes = centre @ (pick @ prior.cosines).T @ replay

    def unit(spectrum: Array) -> Array:
        spectrum = normalised(spectrum)
        return spectrum / jnp.sqrt(inner(spectrum, space.apply_metric(spectrum)) + 1e-30)

    return space.tangent((unit(fresh) + ECHO_WEIGHT * unit(echoes)) @ prior.cosines), shared


def _side_of_median(
    power: Float[Array, "frequencies"], within: Float[Array, "rows 1"]
) -> Float[Array, "rows frequencies"]:
    """Negative in the slower half of the power, at the share `within` of each frequency's own."""
    slower = power @ np.triu(np.ones((len(power), len(power)), "f4"), 1)
    return slower + within * power - power.sum() / 2
