"""Serialised `jax.export` functions: write one, and compile one into the attack loop."""

from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from basar_jax.victim.model import Victim
from basar_victims.inputs import Inputs, Loaded, existing_file

PLATFORMS = ("cpu", "cuda")


def export_victim(
    victim: Callable[[Array], Array],
    path: str | Path,
    shape: tuple[int, ...],
    gradient: bool = True,
) -> None:
    """Write a JAX function, with its weights, as a file for `--victim=export:FILE`.

    Args:
        shape: The input's shape. Its first size is the rows per call; any number can be asked.
        gradient: Whether to store the gradient too, which `whitebox` needs.
    """
    with jax.default_matmul_precision("highest"):
        export = jax.export.export(jax.jit(lambda x: victim(x)), platforms=PLATFORMS)
        exported = export(jax.ShapeDtypeStruct(shape, jnp.float32))
        Path(path).write_bytes(exported.serialize(vjp_order=int(gradient)))


def load_export(where: str, inputs: Inputs) -> Loaded:
    """The file's function, for any number of rows."""
    path, layout = existing_file(where), inputs.input_layout
    content = bytearray(path.read_bytes())
    try:
        exported = jax.export.deserialize(content)
    except Exception as error:
        raise ValueError(f"not a jax.export file ({type(error).__name__}: {error})") from error
    if len(exported.in_avals) != 1 or len(exported.out_avals) != 1:
        raise ValueError("the exported function must take one array and return one")
    (given,) = exported.in_avals
    layout.check(given.shape, inputs.shape)
    batch = given.shape[0]

    def scores(x: Float[Array, "rows ..."]) -> Array:
        x = x.astype(given.dtype)
        if not isinstance(batch, int):
            return exported.call(x)
        filled = jnp.pad(x, [(0, -len(x) % batch)] + [(0, 0)] * (x.ndim - 1), "edge")
        answers = jax.lax.map(exported.call, filled.reshape(-1, batch, *x.shape[1:]))
        return answers.reshape(-1, *answers.shape[2:])[: len(x)]

    return Loaded(layout.feed(Victim(scores)), (path,))
