"""A small, fast recogniser: three temporal convolutions over the flattened pose."""

import jax
from jaxtyping import Array

from basar_victims.networks.config import Config, Network, People
from basar_victims.networks.layers import Features, Scope, batch_norm, pointwise, temporal


def _stem(scope: Scope, config: Config, x: People) -> Array:
    return batch_norm(scope, "data_bn", x.reshape(*x.shape[:3], 1, -1))


def _trunk(scope: Scope, config: Config, h: Features) -> Array:
    for i, stride in enumerate((1, 2, 2)):
        h = jax.nn.relu(
            temporal(scope, f"conv{i}", h, config.wide(64), (5, 1), stride, norm=f"bn{i}")
        )
    return h.mean((1, 2))


def linear_head(scope: Scope, config: Config, features: Array) -> Array:
    return pointwise(scope, "fc", features, config.classes, tail=())


TCN = Network(_stem, _trunk, linear_head, cpu_chunk=32)
