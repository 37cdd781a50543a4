"""MS-G3D (Liu, Zhang, Chen, Wang and Ouyang, CVPR 2020)."""

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from basar_victims.networks.config import Config, Network, People
from basar_victims.networks.layers import (
    Features,
    Scope,
    affine,
    batch_norm,
    batch_norm_by_person,
    gather_joints,
    pointwise,
    strided,
    temporal,
    windows,
)
from basar_victims.networks.tcn import linear_head

STAGES = ((96, 96, 1), (96, 192, 2), (192, 384, 2))  # inner width, output width, stride
BRANCHES = 6


def graph(config: Config, window: int, scales: int) -> Float[np.ndarray, "scales nodes nodes"]:
    """For each scale k, the normalised edges between nodes k hops apart in a window of frames."""
    hops: Int[np.ndarray, "nodes nodes"] = np.tile(np.maximum(config.hops, 1), (window, window))
    np.fill_diagonal(hops, 0)
    edges = (hops == np.arange(scales)[:, None, None]) | (hops == 0)
    degree = edges.sum(2)
    return (edges / np.sqrt(degree[:, :, None] * degree[:, None, :])).astype("f4")


def _graph_convolution(
    scope: Scope, config: Config, name: str, x: Features, width: int, window: int
) -> Features:
    scales, nodes = config.scales[window > 1], x.shape[2]

    def edges() -> Any:
        learned = scope.weight(f"{name}.A_res", (scales * nodes, nodes), 0.0)
        return graph(config, window, scales) + learned.reshape(scales, nodes, nodes)

    near = gather_joints(scope.fixed(f"{name}.edges", edges), x)
    return jax.nn.relu(
        pointwise(scope, f"{name}.mlp.layers.0", near, width, f"{name}.mlp.layers.1")
    )


def _multi_temporal(scope: Scope, name: str, x: Features, width: int, stride: int = 1) -> Features:
    """Six branches over time and a residual, before the last ReLU."""
    part, branches = width // BRANCHES, []
    for j in range(BRANCHES):
        at = f"{name}.branches.{j}"
        h = pointwise(scope, f"{at}.0", strided(x, stride) if j == 5 else x, part, f"{at}.1")
        if j < 4:
            h = temporal(
                scope, f"{at}.3.conv", jax.nn.relu(h), part, (3, 1), stride, j + 1, f"{at}.3.bn"
            )
        elif j == 4:  # after a ReLU, padding with zeros cannot win the maximum
            h = batch_norm(
                scope, f"{at}.4", reduce(jnp.maximum, windows(jax.nn.relu(h), 3, stride))
            )
        branches.append(h)
    if stride > 1 or x.shape[-1] != width:
        x = pointwise(
            scope, f"{name}.residual.conv", strided(x, stride), width, f"{name}.residual.bn"
        )
    return jnp.concatenate(branches, -1) + x


def _g3d(
    scope: Scope, config: Config, name: str, x: Features, stage: tuple[int, int, int], window: int
) -> Features:
    inner, width, stride = stage
    slots = jnp.concatenate(windows(x, window, stride), 2)
    h = _graph_convolution(scope, config, f"{name}.gcn3d.1", slots, inner, window)
    h = jnp.concatenate(jnp.split(h, window, 2), -1)

    def weights() -> tuple[Any, Any]:
        matrix = scope.weight(f"{name}.out_conv.weight", (width, inner, 1, window, 1))
        bias = scope.weight(f"{name}.out_conv.bias", (width,), 0.0)
        return matrix.reshape(width, inner, window).T.reshape(-1, width), bias

    return affine(scope, f"{name}.out_conv", weights, lambda matrix: h @ matrix, f"{name}.out_bn")


def _stem(scope: Scope, config: Config, x: People) -> Array:
    return batch_norm_by_person(scope, "data_bn", x)


def _trunk(scope: Scope, config: Config, x: Features) -> Array:
    for b, (inner, width, stride) in enumerate(STAGES, 1):
        inner, width = config.wide(inner, BRANCHES), config.wide(width, BRANCHES)
        h = _graph_convolution(scope, config, f"sgcn{b}.0", x, inner, 1)
        h = jax.nn.relu(_multi_temporal(scope, f"sgcn{b}.1", h, width, stride))
        h = _multi_temporal(scope, f"sgcn{b}.2", h, width)
        for i, window in enumerate((3, 5)):
            h += _g3d(scope, config, f"gcn3d{b}.gcn3d.{i}", x, (inner, width, stride), window)
        x = jax.nn.relu(_multi_temporal(scope, f"tcn{b}", jax.nn.relu(h), width))
    return x.mean((1, 2))


MSG3D = Network(_stem, _trunk, linear_head, cpu_chunk=2)
