"""SGN (Zhang, Lan, Zeng, Xing, Xue and Zheng, CVPR 2020).

It sees 20 sampled frames of one body. Several draws of one clip stand where people do in the
other networks: the head is linear, so the mean of their features gives the mean of their logits.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from basar_victims.networks.config import Config, Network, People
from basar_victims.networks.layers import Features, Scope, affine, batch_norm, pointwise, temporal
from basar_victims.networks.tcn import linear_head

FRAMES = 20


def _embed(scope: Scope, names: tuple[str, str], x: Array, widths: tuple[int, int]) -> Array:
    for name, width in zip(names, widths, strict=True):
        x = jax.nn.relu(pointwise(scope, name, x, width))
    return x


def _embed_joints(scope: Scope, name: str, x: Features, width: int) -> Features:
    by_axis = x.swapaxes(2, 3)  # this batch norm counts joints fastest
    normed = batch_norm(scope, f"{name}.cnn.0.bn", by_axis.reshape(*x.shape[:2], -1))
    x = normed.reshape(by_axis.shape).swapaxes(2, 3)
    return _embed(scope, (f"{name}.cnn.1.cnn", f"{name}.cnn.3.cnn"), x, (width, width))


def _embed_index(scope: Scope, name: str, count: int, widths: tuple[int, int]) -> Array:
    return _embed(scope, (f"{name}.cnn.0.cnn", f"{name}.cnn.2.cnn"), jnp.eye(count), widths)


def _graph_layer(scope: Scope, name: str, graph: Array, h: Features, width: int) -> Features:
    shape, near = (width, h.shape[-1], 1, 1), graph @ h

    def weights() -> tuple[Any, Any]:
        own, other = (
            scope.weight(f"{name}.w1.cnn.weight", shape),
            scope.weight(f"{name}.w.cnn.weight", shape, 0.0),
        )
        both = own.__array_namespace__().stack([own[..., 0, 0].T, other[..., 0, 0].T])
        return both, scope.weight(f"{name}.w1.cnn.bias", (width,), 0.0)

    return jax.nn.relu(affine(scope, name, weights, lambda m: h @ m[0] + near @ m[1], f"{name}.bn"))


def _stem(scope: Scope, config: Config, x: People) -> Array:
    return x


def _trunk(scope: Scope, config: Config, x: Features) -> Array:
    narrow, middle, wide, widest = (config.wide(n) for n in (64, 128, 256, 512))
    velocity = x - jnp.concatenate([x[:, :1], x[:, :-1]], 1)
    h = _embed_joints(scope, "joint_embed", x, narrow) + _embed_joints(
        scope, "dif_embed", velocity, narrow
    )
    joint_code = _embed_index(scope, "spa_embed", config.joints, (narrow, narrow))
    h = jnp.concatenate([h, jnp.broadcast_to(joint_code, h.shape)], -1)

    a, b = (pointwise(scope, f"compute_g1.g{i}.cnn", h, wide) for i in (1, 2))
    graph = jax.nn.softmax(a @ b.swapaxes(2, 3))
    for i, width in enumerate((middle, wide, wide), 1):
        h = _graph_layer(scope, f"gcn{i}", graph, h, width)

    h = h.max(2, keepdims=True) + _embed_index(scope, "tem_embed", FRAMES, (narrow, wide))[:, None]
    h = jax.nn.relu(temporal(scope, "cnn.cnn1", h, wide, (1, 3), norm="cnn.bn1"))
    h = scope.dropout(h, 0.2, (len(h), 1, 1, wide))
    return jax.nn.relu(pointwise(scope, "cnn.cnn2", h, widest, "cnn.bn2")).max((1, 2))


SGN = Network(_stem, _trunk, linear_head, cpu_chunk=2)
