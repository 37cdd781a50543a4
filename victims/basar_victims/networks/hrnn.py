"""HRNN (Du, Wang and Wang, CVPR 2015): recurrent nets over body parts, joined level by level."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from basar_kinematics import Skeleton
from basar_victims.networks.config import Config, Network, People
from basar_victims.networks.layers import Features, Scope, batch_norm
from basar_victims.networks.tcn import linear_head

UNITS = (32, 64, 128, 128)
SMOOTHING = np.array([-3, 12, 17, 12, -3]) / 35  # Savitzky-Golay, five frames
LEAST_FRAMES = 15  # frames are thinned out, down to about this many
INPUT_NOISE = 0.1


def body_parts(skeleton: Skeleton) -> list[Int[np.ndarray, "_"]]:
    """The trunk, then the four largest branches off it, in the order in which they leave it."""
    below, depth = skeleton.ancestry.T, skeleton.ancestry.sum(1)
    branches = np.flatnonzero(~skeleton.trunk & skeleton.trunk[skeleton.tails])
    if len(branches) < 4:
        raise ValueError(f"hrnn needs four limbs, but this skeleton has {len(branches)}")
    largest = sorted(branches, key=lambda joint: -below[joint].sum())[:4]
    limbs = below[sorted(largest, key=lambda joint: depth[joint])]
    return [np.flatnonzero(part) for part in (~limbs.any(0), *limbs)]


def _stem(scope: Scope, config: Config, x: People) -> Array:
    frames = x.shape[2]
    x = x - x[..., Skeleton(config.parents).trunk, :].mean(3, keepdims=True)
    padded = jnp.pad(x, ((0, 0), (0, 0), (2, 2), (0, 0), (0, 0)), "edge")
    smooth = jnp.stack(
        [weight * padded[:, :, i : i + frames] for i, weight in enumerate(SMOOTHING.tolist())]
    ).sum(0)
    x = smooth[:, :, :: max(1, frames // LEAST_FRAMES)]
    x = batch_norm(scope, "data_bn", x.reshape(*x.shape[:3], -1)).reshape(x.shape)
    return x + INPUT_NOISE * jax.random.normal(scope.draw(), x.shape) if scope.training else x


def _level(
    scope: Scope,
    name: str,
    x: Float[Array, "parts frames rows inputs"],
    units: int,
    lstm: bool = False,
) -> Float[Array, "parts frames rows outputs"]:
    """One bidirectional network for each part, all in a single scan."""
    nets, outputs = 2 * len(x), units * (4 if lstm else 1)

    def weights() -> tuple[Any, ...]:
        # He's variance is meant for ReLUs, and would saturate these cells.
        given, own = (
            0.5
            * scope.weight(f"{name}.{key}", (nets * outputs, size))
            .reshape(nets, outputs, size)
            .swapaxes(1, 2)
            for key, size in (("input", x.shape[-1]), ("recurrent", units))
        )
        return (
            given,
            own,
            scope.weight(f"{name}.bias", (nets * outputs,), 0.0).reshape(nets, 1, outputs),
        )

    given, own, bias = scope.fixed(name, weights)

    def step(state: tuple[Array, Array], drive: Array) -> tuple[tuple[Array, Array], Array]:
        h, cell = state
        z = drive + h @ own
        if lstm:
            enter, keep, leave = jnp.split(jax.nn.sigmoid(z[..., units:]), 3, -1)
            cell = keep * cell + enter * jnp.tanh(z[..., :units])
        h = leave * jnp.tanh(cell) if lstm else jnp.tanh(z)
        return (h, cell), h

    drives = jnp.einsum("ptri,pio->tpro", jnp.concatenate([x, x[:, ::-1]]), given) + bias
    zero = jnp.zeros((nets, x.shape[2], units))
    forwards, backwards = jnp.split(jax.lax.scan(step, (zero, zero), drives)[1].swapaxes(0, 1), 2)
    return jnp.concatenate([forwards, backwards[:, ::-1]], -1)


def _trunk(scope: Scope, config: Config, x: Features) -> Array:
    parts, units = body_parts(Skeleton(config.parents)), [config.wide(n) for n in UNITS]
    widest = max(map(len, parts))
    x = jnp.stack(
        [
            jnp.pad(x[:, :, part], ((0, 0), (0, 0), (0, widest - len(part)), (0, 0)))
            for part in parts
        ]
    )
    h = _level(scope, "parts", x.reshape(*x.shape[:3], -1).swapaxes(1, 2), units[0])
    h = _level(
        scope, "limbs", jnp.concatenate([h[1:], jnp.broadcast_to(h[:1], h[1:].shape)], -1), units[1]
    )
    h = _level(scope, "halves", jnp.concatenate([h[::2], h[1::2]], -1), units[2])
    return _level(scope, "body", jnp.concatenate([h[:1], h[1:]], -1), units[3], lstm=True)[0].mean(
        0
    )


HRNN = Network(_stem, _trunk, linear_head, cpu_chunk=32)
