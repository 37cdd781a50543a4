"""A PyTorch module's scores and gradients. On a GPU, motions and gradients stay there."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

from basar_victims.adapters.host import Pullback, Scores
from basar_victims.adapters.precision import full_precision
from basar_victims.adapters.torch_calls import AnyBatch

Motions = np.ndarray | jax.Array

CUT_OFF = (
    "its scores are cut off from its input, so it has no gradients: look for detach(), no_grad(), "
    "NumPy, or labels in place of scores"
)
# Their backward passes need what only a forward pass in training mode keeps.
FUSED_RNNS = ("CudnnRnnBackward", "MiopenRnnBackward")


class TorchModule:
    """Runs a module in eval mode on its own device, and leaves it as it was."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.module, self.forward = module, AnyBatch(module)
        self.inspected = False
        self.fused_rnn = False

    def scores(self, x: Motions) -> np.ndarray:
        with full_precision(), evaluating(self.module), torch.no_grad():
            return _to_numpy(self.forward(self._to_torch(x)))

    def vjp(self, x: Motions) -> tuple[Scores, Pullback]:
        with self._recording(), evaluating(self.module):
            given = self._to_torch(x).requires_grad_()
            try:
                scores = self.forward(given)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                self.scores(x)  # if this fails too, gradients are not the cause
                raise ValueError(f"{CUT_OFF} ({error})") from error
        if not self.inspected:
            steps = _backward_steps(scores)
            if not any(getattr(step, "variable", None) is given for step in steps):
                raise ValueError(CUT_OFF)
            self.inspected = True
            self.fused_rnn = any(step.name().startswith(FUSED_RNNS) for step in steps)
            if self.fused_rnn:
                return self.vjp(x)

        def pullback(cotangent: np.ndarray) -> Any:
            with self._recording(), evaluating(self.module):
                weights = torch.from_numpy(np.array(cotangent)).to(scores)
                try:  # unlike `backward`, this leaves the parameters' `.grad` alone
                    (gradient,) = torch.autograd.grad(scores, given, weights, retain_graph=True)
                except RuntimeError as error:
                    raise ValueError(f"PyTorch cannot differentiate it: {error}") from error
            if _beside(x, gradient):
                return jnp.from_dlpack(gradient.float().contiguous())
            return _to_numpy(gradient).astype(x.dtype)

        return _to_numpy(scores), pullback

    @contextmanager
    def _recording(self) -> Iterator[None]:
        """Autograd is on, whatever the caller has switched off."""
        cudnn = torch.backends.cudnn.enabled
        with full_precision(), torch.inference_mode(False), torch.enable_grad():
            torch.backends.cudnn.enabled = cudnn and not self.fused_rnn
            try:
                yield
            finally:
                torch.backends.cudnn.enabled = cudnn

    def _to_torch(self, x: Motions) -> torch.Tensor:
        tensors = chain(self.module.parameters(), self.module.buffers(), [torch.zeros(0)])
        like = next(tensor for tensor in tensors if tensor.is_floating_point())
        if _beside(x, like):
            return torch.from_dlpack(x).to(like)
        return torch.from_numpy(np.array(x, order="C")).to(like)


def _beside(x: Any, tensor: torch.Tensor) -> bool:
    """Whether `x` is a JAX array on the tensor's kind of device, so that they can share memory."""
    in_jax: bool = isinstance(x, jax.Array)
    return in_jax and x.__dlpack_device__()[0] == tensor.__dlpack_device__()[0]


@contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Eval mode, and afterwards the mode that each part was in."""
    modes = {part: getattr(part, "training", False) for part in module.modules()}
    if not any(modes.values()):
        yield
        return
    set_mode(module, False)
    try:
        yield
    finally:
        set_mode(module, modes[module])
        for part, training in modes.items():
            part.training = training


def set_mode(module: torch.nn.Module, training: bool) -> None:
    try:
        module.train(training)
    except NotImplementedError:  # it is, or holds, an exported graph, which has one mode built in
        module.training = training
        for child in module.children():
            set_mode(child, training)


def _backward_steps(scores: torch.Tensor) -> set[Any]:
    """Every node of the autograd graph behind `scores`."""
    found: set[Any] = set()
    waiting: list[Any] = [scores.grad_fn]
    while waiting:
        if (step := waiting.pop()) is not None and step not in found:
            found.add(step)
            waiting += [earlier for earlier, _ in step.next_functions]
    return found


def _to_numpy(tensor: torch.Tensor) -> np.ndarray:
    half = tensor.dtype in (torch.float16, torch.bfloat16)
    return (tensor.float() if half else tensor).detach().cpu().numpy().copy()
