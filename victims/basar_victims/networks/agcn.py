"""2s-AGCN (Shi, Zhang, Cheng and Lu, CVPR 2019): a joint and a bone stream, with learned graphs."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from basar_victims.networks.config import Config, Network, People
from basar_victims.networks.layers import (
    Features,
    Scope,
    batch_norm_by_person,
    pointwise,
    strided,
    temporal,
)
from basar_victims.networks.stgcn import BLOCKS, STRIDED
from basar_victims.networks.tcn import linear_head
from basar_victims.preprocessing import bone_stream

STREAMS = ("joint", "bone")


def graph(config: Config) -> Float[np.ndarray, "3 joints joints"]:
    """Self, parent-to-child and child-to-parent edges, with columns that sum to 1."""
    down = np.array(config.parents) == np.arange(config.joints)[:, None]
    edges = np.stack([np.eye(config.joints), down, down.T])
    return (edges / np.maximum(edges.sum(1, keepdims=True), 1)).astype("f4")


def _stem(scope: Scope, config: Config, x: People) -> Array:
    streams = zip(STREAMS, (x, bone_stream(x, config.parents)), strict=True)
    return jnp.concatenate([batch_norm_by_person(scope, f"{n}.data_bn", s) for n, s in streams], -1)


def _skip(scope: Scope, name: str, x: Features, width: int, stride: int = 1) -> Features:
    if stride == 1 and x.shape[-1] == width:
        return x
    return pointwise(scope, f"{name}.conv", strided(x, stride), width, f"{name}.bn")


def _adaptive_graph(scope: Scope, config: Config, name: str, x: Features, width: int) -> Features:
    rows, frames, joints, _ = x.shape
    inner = max(1, width // 4)

    def edges() -> Any:
        return graph(config) + scope.weight(f"{name}.PA", (3, joints, joints), 1e-6)

    a, b = (
        pointwise(scope, f"{name}.conv_{side}", x, 3 * inner).reshape(
            rows, frames, joints, 3, inner
        )
        for side in "ab"
    )
    attention = jax.nn.softmax(jnp.einsum("ntikc,ntjkc->nkij", a, b) / (frames * inner), axis=2)
    near = jnp.einsum("ntic,nkij->ntjkc", x, scope.fixed(f"{name}.edges", edges) + attention)
    h = pointwise(
        scope, f"{name}.conv_d", near.reshape(rows, frames, joints, -1), width, f"{name}.bn"
    )
    return jax.nn.relu(h + _skip(scope, f"{name}.down", x, width))


def _trunk(scope: Scope, config: Config, both: Features) -> Array:
    features = []
    for stream, x in zip(STREAMS, jnp.split(both, 2, -1), strict=True):
        for block, channels in enumerate(BLOCKS):
            name, width, stride = (
                f"{stream}.l{block + 1}",
                config.wide(channels),
                1 + (block in STRIDED),
            )
            h = _adaptive_graph(scope, config, f"{name}.gcn", x, width)
            h = temporal(scope, f"{name}.tcn.conv", h, width, (9, 1), stride, norm=f"{name}.tcn.bn")
            x = jax.nn.relu(h + _skip(scope, f"{name}.residual", x, width, stride) if block else h)
        features.append(x.mean((1, 2)))
    return jnp.concatenate(
        features, -1
    )  # one linear layer on both is the sum of two streams' logits


AGCN = Network(_stem, _trunk, linear_head, cpu_chunk=4)
