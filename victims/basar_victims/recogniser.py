"""A network with its weights, ready to answer queries in the project's motion layout."""

import copy
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from basar_kinematics.platforms import on_cpu
from basar_victims import preprocessing
from basar_victims.networks import NETWORKS, Config, sgn
from basar_victims.networks.config import People
from basar_victims.networks.layers import Scope, Weights
from basar_victims.preparations import check_prepared, prepare

Motions = Float[Array, "clips frames joints channels"]
Logits = Float[Array, "clips classes"]

SGN_DRAWS = 5


def blank_input(config: Config, frames: int) -> jax.ShapeDtypeStruct:
    shape = (1, config.people, frames, config.joints, config.channels)
    if config.network == "sgn":
        shape = (1, 1, sgn.FRAMES, *shape[3:])
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def fold(config: Config, weights: Weights) -> Weights:
    """The arrays that inference needs, with batch norm folded in. Every weight is checked."""
    scope = Scope(weights, folded={})
    jax.eval_shape(lambda x: NETWORKS[config.network](scope, config, x), blank_input(config, 8))
    unused = [
        key for key in weights if key not in scope.used and not key.endswith("num_batches_tracked")
    ]
    if unused:
        raise ValueError(f"the weight {unused[0]!r} has no place in {config.network}")
    return jax.tree.map(jnp.asarray, scope.folded)


def split_people(config: Config, motions: Motions) -> People:
    """One person per row. People whom the network expects and the data lacks are absent."""
    clips, frames, joints, channels = motions.shape
    people, left = divmod(joints, config.joints)
    if left or not 0 < people <= config.people or channels != config.channels:
        raise ValueError(
            f"the model takes up to {config.people} people of {config.joints} joints and "
            f"{config.channels} channels, but the data has {joints} joints and {channels} channels"
        )
    x = motions.reshape(clips, frames, people, config.joints, channels).swapaxes(1, 2)
    return jnp.pad(x, ((0, 0), (0, config.people - people), (0, 0), (0, 0), (0, 0)))


class Recogniser(eqx.Module):
    """A function from motions to logits, with the network's preprocessing inside.

    Attributes:
        bones: Whether the network was trained on bones instead of joints.
        prepared: The network whose preparation the data has already had, if any.
        trained_on: The same of its training data; None if that is not known.
        draws: SGN's frame draws. They are fixed, so that its answers are.
        absent: The features of each person's slot when it is empty, from `for_frames`.
    """

    row_wise: ClassVar[bool] = True  # a clip's answer does not depend on the rest of its batch

    config: Config = eqx.field(static=True)
    folded: Weights
    draws: Float[Array, "draws picks"]
    bones: bool = eqx.field(static=True)
    prepared: str = eqx.field(static=True)
    trained_on: str | None = eqx.field(static=True)
    absent: dict[int, Float[Array, "people features"]]

    def __init__(
        self,
        config: Config,
        weights: Weights,
        bones: bool = False,
        prepared: str = "",
        seed: int = 0,
        trained_on: str | None = None,
    ) -> None:
        check_prepared(config, prepared, trained_on)
        self.config, self.bones = config, bones
        self.prepared, self.trained_on = prepared, trained_on
        self.folded, self.absent = fold(config, weights), {}
        self.draws = jnp.asarray(
            np.random.RandomState(seed).rand(SGN_DRAWS, sgn.FRAMES), jnp.float32
        )

    @property
    def cpu_chunk(self) -> int:
        """Rows per call. A narrow network needs more, or the calls cost more than the work."""
        return max(1, int(NETWORKS[self.config.network].cpu_chunk / self.config.width**0.5))

    def for_prepared(self, prepared: str) -> "Recogniser":
        """This recogniser, for data that has had that network's preparation."""
        check_prepared(self.config, prepared, self.trained_on)
        changed = copy.copy(self)
        object.__setattr__(changed, "prepared", prepared)  # `tree_at` cannot reach a static field
        return changed

    def for_frames(self, frames: int) -> "Recogniser":
        """This recogniser, with absent people worked out once for clips of this length."""
        if self.config.people == 1 or self.config.network == "sgn":
            return self
        empty = jnp.zeros(blank_input(self.config, frames).shape)
        absent = self.absent | {frames: self._features(empty)[0]}
        return eqx.tree_at(lambda recogniser: recogniser.absent, self, absent)

    @eqx.filter_jit
    def __call__(self, motions: Motions) -> Logits:
        config = self.config
        with jax.default_matmul_precision("highest"):
            draws = jnp.broadcast_to(self.draws, (len(motions), *self.draws.shape))
            x = prepare(
                config, split_people(config, motions), draws, self.prepared, self.trained_on
            )
            return self.network(preprocessing.bone_stream(x, config.parents) if self.bones else x)

    def network(self, x: People) -> Logits:
        """The network alone, with no preprocessing."""
        with jax.default_matmul_precision("highest"):
            known = x.shape[2] in self.absent and on_cpu()  # a GPU would wait at each branch
            features = self._present_features(x) if known else self._features(x)
            return NETWORKS[self.config.network].head(self._scope, self.config, features.mean(1))

    @property
    def _scope(self) -> Scope:
        return Scope({}, self.folded)

    @eqx.filter_jit
    def _features(self, x: People) -> Float[Array, "clips people features"]:
        with jax.default_matmul_precision("highest"):
            return NETWORKS[self.config.network].features(self._scope, self.config, x)

    def _present_features(self, x: People) -> Float[Array, "clips people features"]:
        """Sort the bodies that are there to the front, and skip the groups behind them."""
        network, (clips, people, frames) = NETWORKS[self.config.network], x.shape[:3]
        absent, present = self.absent[frames], jnp.any(x != 0, (2, 3, 4))
        order = jnp.argsort(~present.ravel(), stable=True)
        rows = jax.lax.collapse(network.stem(self._scope, self.config, x), 0, 2)

        def group(index: Array) -> Any:
            return jax.lax.cond(
                present.ravel()[index[0]],
                lambda: network.trunk(self._scope, self.config, rows[index]),
                lambda: jnp.zeros((clips, absent.shape[1])),
            )

        found = jax.lax.map(group, order.reshape(people, clips)).reshape(clips * people, -1)
        return jnp.where(
            present[..., None], found[jnp.argsort(order)].reshape(clips, people, -1), absent
        )


class Ensemble(eqx.Module):
    """The sum of several recognisers' logits, as of a joint and a bone stream."""

    row_wise: ClassVar[bool] = True

    members: tuple[Recogniser, ...]

    @property
    def cpu_chunk(self) -> int:
        return self.members[0].cpu_chunk

    def __call__(self, motions: Motions) -> Logits:
        return jnp.sum(jnp.stack([member(motions) for member in self.members]), 0)
