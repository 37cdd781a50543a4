"""Which preparation each network expects, and the way there from the one that the data has had."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
from jaxtyping import Array, Float

from basar_kinematics.skeletons import NTU, OPENPOSE
from basar_victims import preprocessing
from basar_victims.networks.config import Config, People
from basar_victims.preprocessing import Clip

Draws = Float[Array, "clips draws picks"]


class Preparation(NamedTuple):
    """What a network's script does to a clip before storing it.

    Attributes:
        undo: The way back to the raw clip, if there is one.
        overrides: Other networks, whose preparation leaves no trace after this one.
    """

    apply: Callable[[Clip], Clip]
    undo: Callable[[Clip], Clip] | None = None
    overrides: tuple[str, ...] = ()


def _centred(flip: bool) -> Preparation:
    return Preparation(
        partial(preprocessing.centre_image, flip=flip),
        partial(preprocessing.uncentre_image, flip=flip),
    )


def _sgn_frames(config: Config, x: People, draws: Draws) -> People:
    if config.parents != OPENPOSE.parents:
        joint = 1 if config.parents == NTU.parents else config.parents.index(-1)
        x = jax.vmap(partial(preprocessing.translate, joint=joint))(x)
    return jax.vmap(preprocessing.sample_rows)(x, draws)


# By network and skeleton, for three channels. With no row, a network's script stores raw clips.
STORED = {
    ("msg3d", NTU.parents): Preparation(preprocessing.prenormalise, overrides=("sgn",)),
    ("sgn", NTU.parents): Preparation(partial(preprocessing.translate, joint=1)),
    ("stgcn", OPENPOSE.parents): _centred(flip=False),
    ("msg3d", OPENPOSE.parents): _centred(flip=True),
}
AT_EVERY_QUERY = {"sgn": _sgn_frames}


def prepare(
    config: Config, x: People, draws: Draws, prepared: str, trained_on: str | None = None
) -> People:
    """The network's input, from data that was `prepared` for some network, or for none.

    `trained_on` is the same of the network's training data, where that is known.
    """
    had, wanted = _stored(config, prepared), _stored(config, _wanted(config, prepared, trained_on))
    if had is not wanted:
        if had and had.undo:
            x = jax.vmap(had.undo)(x)
        if wanted:
            x = jax.vmap(wanted.apply)(x)
    if config.network in AT_EVERY_QUERY:
        x = AT_EVERY_QUERY[config.network](config, x, draws)
    return x


def check_prepared(config: Config, prepared: str, trained_on: str | None) -> None:
    """Refuse data from which the network's input cannot be recovered."""
    if not _reachable(config, prepared, _wanted(config, prepared, trained_on)):
        raise ValueError(
            f"the data was prepared for {prepared}, which cannot be undone, and this "
            f"{config.network} was trained without that: give it the raw clips, or the arrays "
            "that it was trained on"
        )


def _stored(config: Config, network: str) -> Preparation | None:
    return STORED.get((network, config.parents)) if config.channels == 3 else None


def _wanted(config: Config, prepared: str, trained_on: str | None) -> str:
    """The network's own preparation, if it has one and had it in training; else its data's."""
    source = prepared if trained_on is None else trained_on
    own = _stored(config, config.network) and _reachable(config, source, config.network)
    return config.network if own else source


def _reachable(config: Config, source: str, target: str) -> bool:
    had, wanted = _stored(config, source), _stored(config, target)
    if had is None or had is wanted or had.undo is not None:
        return True
    return wanted is not None and source in wanted.overrides
