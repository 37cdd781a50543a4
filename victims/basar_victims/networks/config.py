"""What a network needs to know, besides its weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Array, Float, Int

from basar_kinematics import Skeleton
from basar_victims.networks.layers import Scope

People = Float[Array, "clips people frames joints channels"]


@dataclass(frozen=True)
class Config:
    """A network's sizes.

    Attributes:
        parents: One person's skeleton.
        width: A factor on every layer's channels; 1 is the published size.
        scales: MS-G3D's numbers of spatial and of window scales.
    """

    network: str
    parents: tuple[int, ...]
    people: int
    channels: int
    classes: int
    width: float = 1.0
    scales: tuple[int, int] = (13, 6)

    @property
    def joints(self) -> int:
        return len(self.parents)

    def wide(self, channels: int, multiple: int = 1) -> int:
        return max(1, round(channels * self.width / multiple)) * multiple

    @cached_property
    def hops(self) -> Int[np.ndarray, "joints joints"]:
        """The number of bones between any two joints."""
        paths = Skeleton(self.parents).ancestry.astype(int)
        depth = paths.sum(1)
        return depth[:, None] + depth - 2 * paths @ paths.T


@dataclass(frozen=True)
class Network:
    """A network in three steps, so that the costly middle one can skip absent people.

    Attributes:
        stem: From the network's input to one row per person.
        trunk: From rows to one feature vector each. Rows do not interact, except in training.
        head: From the mean feature vector of each clip's rows to logits.
        cpu_chunk: The clips per call that a CPU answers fastest.
    """

    stem: Callable[[Scope, Config, People], Array]
    trunk: Callable[[Scope, Config, Array], Float[Array, "rows features"]]
    head: Callable[[Scope, Config, Array], Float[Array, "clips classes"]]
    cpu_chunk: int

    def __call__(self, scope: Scope, config: Config, x: People) -> Float[Array, "clips classes"]:
        return self.head(scope, config, self.features(scope, config, x).mean(1))

    def features(
        self, scope: Scope, config: Config, x: People
    ) -> Float[Array, "clips rows features"]:
        rows = self.stem(scope, config, x)
        features = self.trunk(scope, config, rows.reshape(-1, *rows.shape[2:]))
        return features.reshape(*rows.shape[:2], -1)
