"""An ONNX file as a host function, through onnxruntime."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from basar_victims.extras import require

TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}


def from_onnx(path: Path) -> tuple[Callable[[np.ndarray], Any], tuple[Any, ...]]:
    """The model's first output as a function of its one input, and that input's shape."""
    runtime = require("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # failures are raised; logged too, they would be told twice
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # JAX needs the cores
    cuda = "CUDAExecutionProvider"
    providers = [(cuda, {"use_tf32": 0})] if cuda in runtime.get_available_providers() else []
    try:
        session = runtime.InferenceSession(path, options, [*providers, "CPUExecutionProvider"])
    except Exception as error:
        raise ValueError(f"onnxruntime cannot load it: {error}") from error
    inputs = session.get_inputs()
    if len(inputs) != 1 or inputs[0].type not in TYPES:
        found = ", ".join(f"{given.name}: {given.type}" for given in inputs)
        raise ValueError(f"the model must have one floating-point input, not [{found}]")
    (given,), output = inputs, session.get_outputs()[0].name
    batch = given.shape[0] if given.shape else None

    def once(x: np.ndarray) -> np.ndarray:
        return session.run([output], {given.name: np.ascontiguousarray(x, TYPES[given.type])})[0]

    def scores(x: np.ndarray) -> np.ndarray:
        if not isinstance(batch, int):
            return once(x)
        filled = np.resize(x, (-(-len(x) // batch), batch, *x.shape[1:]))
        return np.concatenate([once(part) for part in filled])[: len(x)]

    return scores, tuple(given.shape)
