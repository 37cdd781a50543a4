"""Each published network's own preparation of a clip, in JAX, so that it is part of the victim."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from basar_kinematics import Skeleton
from basar_kinematics.vectors import safe_sqrt

Clip = Float[Array, "people frames joints channels"]


def prenormalise(x: Clip) -> Clip:
    """MS-G3D's preparation of an NTU clip: loop each body, centre on the spine, turn upright."""
    x = jax.vmap(_loop)(x)
    x = (x - x[:1, :, 1:2]) * _filled(x, -1)[..., None]
    for (tip, tail), axis in (((1, 0), 2), ((8, 4), 0)):
        x = jnp.matmul(x, _rotation(x[0, 0, tip] - x[0, 0, tail], axis).T, precision="highest")
    return x


def _filled(x: Array, axes: int | tuple[int, ...]) -> Bool[Array, "..."]:
    # The original tests a signed sum. This agrees, except where values cancel by chance: a crack
    # that an attack's thousands of queries would find, and that no other float order would repeat.
    return jnp.any(x != 0, axes)


def _loop(body: Float[Array, "frames joints channels"]) -> Array:
    filled, frames = _filled(body, (1, 2)), jnp.arange(len(body))
    order = jnp.where(filled[0], frames, jnp.argsort(~filled, stable=True))
    length = jnp.max(jnp.where(filled[order], frames + 1, 1))
    return body[order[frames % length]]


def _rotation(a: Float[Array, "3"], axis: int) -> Float[Array, "3 3"]:
    """The rotation that takes `a` to an axis; none if they are parallel or opposite."""
    normal = jnp.cross(a, jnp.eye(3)[axis])
    idle = jnp.abs(normal).sum() < 1e-6
    sine = jnp.where(idle, 1.0, safe_sqrt(normal @ normal))
    angle = jnp.where(idle, 0.0, jnp.arctan2(sine, a[axis]))
    k = jnp.cross(jnp.eye(3), normal / sine)
    return jnp.eye(3) + jnp.sin(angle) * k + (1 - jnp.cos(angle)) * (k @ k)


def bone_stream(x: Float[Array, "*batch joints channels"], parents: tuple[int, ...]) -> Array:
    """Each joint less its parent, in every channel."""
    return x - x[..., Skeleton(parents).tails, :]


def centre_image(x: Clip, flip: bool) -> Clip:
    """Kinetics: x and y about the image's centre, and 0 where the confidence is. MS-G3D flips y."""
    return (
        (x - np.array([0.5, 0.5, 0], "f4"))
        * np.array([1, -1 if flip else 1, 1], "f4")
        * (x[..., 2:] != 0)
    )


def uncentre_image(x: Clip, flip: bool) -> Clip:
    """The inverse of `centre_image`."""
    signs = np.array([1, -1 if flip else 1, 1], "f4")
    return (x * signs + np.array([0.5, 0.5, 0], "f4")) * (x[..., 2:] != 0)


def translate(x: Clip, joint: int) -> Clip:
    """SGN: put one joint of the first person, in their first frame, at the origin."""
    filled = _filled(x, (2, 3))
    return (x - x[0, jnp.argmax(filled[0]), joint]) * filled[..., None, None]


def body_rows(x: Clip) -> tuple[Float[Array, "rows joints channels"], Array]:
    """SGN: every body that is there, interleaved in time and then zeros, and how many there are."""
    rows = x.swapaxes(0, 1).reshape(-1, *x.shape[2:])
    filled = _filled(rows, (1, 2))
    return rows[jnp.argsort(~filled, stable=True)], filled.sum()


def sample_rows(
    x: Clip, draws: Float[Array, "draws picks"]
) -> Float[Array, "draws picks joints channels"]:
    """SGN: one row from each of `picks` equal stretches. `draws` in [0, 1) say which."""
    rows, count = body_rows(x)
    picks = draws.shape[1]
    stretch = jnp.maximum(count // picks, 1)
    index = jnp.arange(picks) * stretch + jnp.minimum((draws * stretch).astype(int), stretch - 1)
    return rows.at[index].get(mode="fill", fill_value=0.0)
