"""A PyTorch model as a host function."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from basar_victims.extras import require


def from_torch(model: Any) -> Callable[[np.ndarray], Any]:
    """Run a module, or the one that a function builds, in eval mode on its own device."""
    torch = require("torch", "torch")
    if not isinstance(model, torch.nn.Module):
        try:
            inspect.signature(model).bind()
        except TypeError as error:
            raise ValueError(
                "expected a torch.nn.Module, or a function with no arguments that builds one"
            ) from error
        try:
            model = model()
        except Exception as error:
            raise ValueError(
                f"building the model raised {type(error).__name__}: {error}"
            ) from error
    if not isinstance(model, torch.nn.Module):
        raise ValueError(f"the function built a {type(model).__name__}, not a torch.nn.Module")
    model.eval()
    tensors = (*model.parameters(), *model.buffers(), torch.zeros(0))
    like = next(tensor for tensor in tensors if tensor.is_floating_point())

    def scores(x: np.ndarray) -> Any:
        # cuDNN's convolutions use TF32 by default, which flips labels at the boundary.
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            answer = model(torch.from_numpy(np.array(x, order="C")).to(like))
        return answer.float().cpu().numpy() if torch.is_tensor(answer) else answer

    return scores
