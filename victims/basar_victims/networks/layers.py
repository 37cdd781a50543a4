"""Layers over a flat dictionary of weights that has PyTorch's names and shapes.

A network is written once, as a function of a `Scope`, which decides whether that function creates
weights, trains them, or runs with batch norm folded in. Activations are `(rows, frames, joints,
channels)`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from basar_kinematics.platforms import on_cpu
from basar_victims.networks import fourier

Features = Float[Array, "rows frames joints channels"]
Weights = dict[str, Any]

EPSILON, MOMENTUM = 1e-5, 0.1


@dataclass
class Scope:
    """Where a network's layers get their weights.

    Attributes:
        weights: By their PyTorch names. With `rng`, missing ones are created.
        folded: Arrays that depend on the weights alone. Filled on first use; None while training.
        statistics: While training, the batch norms' new running means and variances.
        key: While training, for dropout and sampling.
    """

    weights: Weights
    folded: Weights | None = None
    rng: np.random.Generator | None = None
    key: PRNGKeyArray | None = None
    statistics: Weights = field(default_factory=dict)
    used: set[str] = field(default_factory=set)

    @property
    def training(self) -> bool:
        return self.folded is None

    def weight(self, name: str, shape: tuple[int, ...], fill: float | None = None) -> Any:
        """A weight. A new one is `fill`, or else random with He's variance."""
        self.used.add(name)
        if name not in self.weights:
            if self.rng is None:
                raise ValueError(f"the weight {name!r} is missing")
            noise = self.rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)
            self.weights[name] = (noise if fill is None else np.full(shape, fill)).astype("f4")
        if (found := tuple(self.weights[name].shape)) != shape:
            raise ValueError(f"the weight {name!r} has shape {found}, not {shape}")
        return self.weights[name]

    def fixed(self, name: str, compute: Callable[[], Any]) -> Any:
        """`compute()`, done once unless training. It must work on NumPy and JAX arrays alike."""
        if self.folded is None:
            return compute()
        if name not in self.folded:
            self.folded[name] = compute()
        return self.folded[name]

    def draw(self) -> PRNGKeyArray:
        assert self.key is not None
        self.key, key = jax.random.split(self.key)
        return key

    def dropout(self, x: Array, rate: float, shape: tuple[int, ...]) -> Array:
        if not self.training:
            return x
        return x * jax.random.bernoulli(self.draw(), 1 - rate, shape) / (1 - rate)


def _norm_weights(scope: Scope, name: str, size: int) -> list[Any]:
    fills = {"weight": 1.0, "bias": 0.0, "running_mean": 0.0, "running_var": 1.0}
    return [scope.weight(f"{name}.{part}", (size,), fill) for part, fill in fills.items()]


def _norm_as_affine(scope: Scope, name: str, size: int) -> tuple[Any, Any]:
    gain, bias, mean, variance = _norm_weights(scope, name, size)
    scale = gain / (variance + EPSILON) ** 0.5
    return scale, bias - mean * scale


def batch_norm(scope: Scope, name: str, x: Float[Array, "*batch channels"]) -> Array:
    size = x.shape[-1]
    if not scope.training:
        scale, shift = scope.fixed(name, lambda: _norm_as_affine(scope, name, size))
        return x * scale + shift
    gain, bias, running_mean, running_variance = _norm_weights(scope, name, size)
    rows = x.reshape(-1, size)
    mean, variance = rows.mean(0), rows.var(0)
    scope.statistics[f"{name}.running_mean"] = running_mean + MOMENTUM * (mean - running_mean)
    scope.statistics[f"{name}.running_var"] = running_variance + MOMENTUM * (
        variance - running_variance
    )
    return (x - mean) * (gain * jax.lax.rsqrt(variance + EPSILON)) + bias


def affine(
    scope: Scope,
    name: str,
    weights: Callable[[], tuple[Any, Any]],
    apply: Callable[[Any], Array],
    norm: str | None = None,
) -> Array:
    """`apply(matrix) + bias`, then the batch norm `norm`. Output channels come last in both."""

    def fold() -> tuple[Any, Any]:
        matrix, bias = weights()
        if norm is None or scope.training:
            return matrix, bias
        scale, shift = _norm_as_affine(scope, norm, matrix.shape[-1])
        return matrix * scale, bias * scale + shift

    matrix, bias = scope.fixed(name, fold)
    y = apply(matrix) + bias
    return batch_norm(scope, norm, y) if norm and scope.training else y


def pointwise(
    scope: Scope,
    name: str,
    x: Float[Array, "*batch channels"],
    width: int,
    norm: str | None = None,
    tail: tuple[int, ...] = (1, 1),
) -> Float[Array, "*batch width"]:
    """A linear layer on the channels. `tail` is the stored weight's trailing shape."""

    def weights() -> tuple[Any, Any]:
        matrix = scope.weight(f"{name}.weight", (width, x.shape[-1], *tail))
        return matrix.reshape(width, -1).T, scope.weight(f"{name}.bias", (width,), 0.0)

    return affine(scope, name, weights, lambda matrix: x @ matrix, norm)


def temporal(
    scope: Scope,
    name: str,
    x: Features,
    width: int,
    kernel: tuple[int, int],
    stride: int = 1,
    dilation: int = 1,
    norm: str | None = None,
) -> Features:
    """A convolution over frames, zero-padded equally at both ends. `kernel` is as stored."""
    taps = kernel[0] * kernel[1]
    large = taps >= fourier.LEAST_TAPS and x.shape[-1] >= fourier.LEAST_CHANNELS

    def weights() -> tuple[Any, Any]:
        matrix = scope.weight(f"{name}.weight", (width, x.shape[-1], *kernel))
        return matrix.reshape(width, -1, taps).T, scope.weight(f"{name}.bias", (width,), 0.0)

    def apply(matrix: Array) -> Array:
        if large and stride == dilation == 1 and not scope.training:
            # Kept on any device, since the weights are folded before it is known where they run.
            spectrum = scope.fixed(f"{name}.spectrum", lambda: fourier.transform_kernel(matrix))
            if on_cpu():  # a GPU has cuDNN
                return fourier.convolve(x, spectrum, taps)
        reach = dilation * (taps - 1) // 2
        padding = (reach, reach), (0, 0)
        axes = "NHWC", "HWIO", "NHWC"
        return jax.lax.conv_general_dilated(
            x, matrix[:, None], (stride, 1), padding, None, (dilation, 1), axes
        )

    return affine(scope, name, weights, apply, norm)


def strided(x: Features, stride: int) -> Features:
    """Every `stride`-th frame.

    On a GPU, JAX 0.11 aborts the process when it fuses this slice into a weight's gradient.
    """
    kept = x[:, ::stride]
    return kept if on_cpu() or stride == 1 else jax.lax.optimization_barrier(kept)


def windows(x: Features, taps: int, stride: int = 1, dilation: int = 1) -> list[Features]:
    """For each tap of a centred window, the frames that it sees."""
    frames, reach = x.shape[1], dilation * (taps - 1) // 2
    padded = jnp.pad(x, ((0, 0), (reach, reach), (0, 0), (0, 0)))
    starts = range(0, taps * dilation, dilation)
    return [jax.lax.slice_in_dim(padded, at, at + frames, stride, axis=1) for at in starts]


def gather_joints(edges: Float[Array, "graphs joints joints"], x: Features) -> Features:
    """Each joint's neighbours by each graph, side by side in the channels."""
    graphs, joints, _ = edges.shape
    if x.shape[-1] < 2 * joints:
        return jnp.einsum("kwv,ntvc->ntwkc", edges, x).reshape(*x.shape[:3], -1)
    # With many channels, a copy of the graph for each frame costs less than two transposes.
    rows = edges.swapaxes(0, 1).reshape(graphs * joints, joints)
    near = jnp.matmul(jnp.broadcast_to(rows, (*x.shape[:2], *rows.shape)), x)
    return near.reshape(*x.shape[:3], -1)


def batch_norm_by_person(
    scope: Scope, name: str, x: Float[Array, "clips people frames joints channels"]
) -> Array:
    """Standardise the input, with statistics for each person, joint and channel."""
    by_frame = x.swapaxes(1, 2)
    normed = batch_norm(scope, name, by_frame.reshape(*by_frame.shape[:2], -1))
    return normed.reshape(by_frame.shape).swapaxes(1, 2)
