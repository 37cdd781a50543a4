"""ST-GCN (Yan, Xiong and Lin, AAAI 2018)."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from basar_kinematics.skeletons import NTU, OPENPOSE
from basar_victims.networks.config import Config, Network, People
from basar_victims.networks.layers import (
    Features,
    Scope,
    affine,
    batch_norm,
    gather_joints,
    pointwise,
    strided,
    temporal,
)

BLOCKS = (64, 64, 64, 64, 128, 128, 128, 256, 256, 256)
STRIDED = (4, 7)


def graph(config: Config) -> Float[np.ndarray, "3 joints joints"]:
    """Self, outward and inward edges. The published graph counts at most 2 hops from the centre."""
    hops = config.hops
    centres = {NTU.parents: 20, OPENPOSE.parents: 1}
    ring = np.minimum(hops[centres.get(config.parents, hops.sum(1).argmin())], 2)
    outward = ring[:, None] >= ring
    edges = np.stack([hops == 0, (hops == 1) & outward, (hops == 1) & ~outward])
    return (edges / (hops <= 1).sum(0)).astype("f4")


def _stem(scope: Scope, config: Config, x: People) -> Array:
    return batch_norm(scope, "data_bn", x.reshape(*x.shape[:3], -1)).reshape(x.shape)


def _graph_convolution(
    scope: Scope, config: Config, block: int, x: Features, width: int
) -> Features:
    name, joints, channels = f"st_gcn_networks.{block}", config.joints, x.shape[-1]

    def edges() -> Any:
        shape = (3, joints, joints)
        plain = scope.weight("A", shape) if "A" in scope.weights else graph(config)
        return plain * scope.weight(f"edge_importance.{block}", shape, 1.0)

    def weights() -> tuple[Any, Any]:
        matrix = scope.weight(f"{name}.gcn.conv.weight", (3 * width, channels, 1, 1))
        bias = scope.weight(f"{name}.gcn.conv.bias", (3 * width,), 0.0).reshape(3, width)
        matrix = matrix.reshape(3, width, channels).transpose(0, 2, 1).reshape(-1, width)
        return matrix, edges().sum(1).T @ bias

    # Gathering neighbours first, on the narrower side, leaves one large matrix product.
    near = gather_joints(scope.fixed(f"{name}.edges", lambda: edges().swapaxes(1, 2)), x)
    return affine(scope, f"{name}.gcn", weights, lambda matrix: near @ matrix, f"{name}.tcn.0")


def _trunk(scope: Scope, config: Config, x: Features) -> Array:
    for block, channels in enumerate(BLOCKS):
        name, width = f"st_gcn_networks.{block}", config.wide(channels)
        stride = 2 if block in STRIDED else 1
        h = jax.nn.relu(_graph_convolution(scope, config, block, x, width))
        h = temporal(scope, f"{name}.tcn.2", h, width, (9, 1), stride, norm=f"{name}.tcn.3")
        if stride > 1:
            h += pointwise(
                scope, f"{name}.residual.0", strided(x, stride), width, f"{name}.residual.1"
            )
        elif block > 0:
            h += x
        x = jax.nn.relu(h)
    return x.mean((1, 2))


def _head(scope: Scope, config: Config, features: Array) -> Array:
    return pointwise(scope, "fcn", features, config.classes)


STGCN = Network(_stem, _trunk, _head, cpu_chunk=4)
