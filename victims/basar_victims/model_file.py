"""The safetensors file that `basar train` writes: weights, with all that is needed to use them."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import safetensors
import safetensors.numpy

from basar_victims.networks import NETWORKS, Config
from basar_victims.networks.layers import Weights
from basar_victims.recogniser import Recogniser

FORMAT_VERSION = 1


class Model(NamedTuple):
    """A trained network, with the names of its classes and of one person's joints.

    `resampled` is the number of frames that its training clips were resampled to, if they were.
    """

    config: Config
    weights: Weights
    classes: tuple[str, ...]
    joints: tuple[str, ...]
    resampled: int | None = None


def model_bytes(model: Model) -> bytes:
    about = {
        "format_version": FORMAT_VERSION,
        "config": asdict(model.config),
        "classes": model.classes,
        "joints": model.joints,
        "resampled": model.resampled,
    }
    return safetensors.numpy.save(model.weights, {"basar": json.dumps(about)})


def read_model(path: str | Path) -> Model:
    try:
        with safetensors.safe_open(path, "np") as file:
            about = json.loads((file.metadata() or {})["basar"])
            weights = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (no dict)
        if about["format_version"] > FORMAT_VERSION:
            raise ValueError(f"its format, {about['format_version']}, needs a newer basar")
        sizes = about["config"]
        config = Config(**sizes | {key: tuple(sizes[key]) for key in ("parents", "scales")})
        if config.network not in NETWORKS:
            raise ValueError(f"its network, {config.network!r}, is unknown")
        return Model(
            config, weights, tuple(about["classes"]), tuple(about["joints"]), about["resampled"]
        )
    except (safetensors.SafetensorError, KeyError, TypeError) as error:
        raise ValueError(
            f"not a model written by basar train ({type(error).__name__}: {error})"
        ) from error


def load_model(path: str | Path) -> Recogniser:
    """A trained model as a function from motions to logits."""
    model = read_model(path)
    return Recogniser(model.config, model.weights)
