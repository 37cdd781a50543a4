"""Keep convolutions fast inside compiled loops, on a CPU.

XLA has a fast kernel for one order of axes only: channels last. It converts other orders at a
program's top level, but not in a loop, where they run over ten times slower. Every gradient of a
convolution has another order, and so has a model that was ported from PyTorch.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun
from jaxtyping import Array

from basar_kinematics.platforms import on_cpu


def channels_last(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, with each convolution in the fast order."""
    if not on_cpu():
        return function(*arguments)
    program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    results = jaxpr_as_fun(_rewritten(program))(*jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _rewritten(part: Any) -> Any:
    """A program, or a setting of one of its steps, which may hold programs."""
    if isinstance(part, Jaxpr):
        return part.replace(eqns=[_step(equation) for equation in part.eqns])
    if isinstance(part, ClosedJaxpr):  # before JAX 0.11, a program with constants is a wrapper
        return part.map_jaxpr(_rewritten)
    return tuple(map(_rewritten, part)) if type(part) is tuple else part


def _step(equation: JaxprEqn) -> JaxprEqn:
    if equation.primitive is not jax.lax.conv_general_dilated_p:
        return equation.replace(params={k: _rewritten(v) for k, v in equation.params.items()})
    convolve = jax.jit(partial(_convolve, equation.params))
    (call,) = jax.make_jaxpr(convolve)(*(given.aval for given in equation.invars)).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _convolve(settings: dict[str, Any], x: Array, kernel: Array) -> Array:
    """Each order of axes lists the batch or the outputs, then the channels, then space."""
    given, rank = settings["dimension_numbers"], x.ndim
    last = (0, rank - 1, *range(1, rank - 1))
    fast = jax.lax.ConvDimensionNumbers(last, (rank - 1, rank - 2, *range(rank - 2)), last)

    def moved(array: Array, source: Sequence[int], target: Sequence[int]) -> Array:
        return jax.lax.transpose(array, np.array(source)[np.argsort(target)].tolist())

    y = jax.lax.conv_general_dilated_p.bind(
        moved(x, given.lhs_spec, fast.lhs_spec),
        moved(kernel, given.rhs_spec, fast.rhs_spec),
        **settings | {"dimension_numbers": fast},
    )
    return moved(y, fast.out_spec, given.out_spec)
