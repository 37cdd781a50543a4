"""The safetensors file that `basar train` writes: weights, with all that is needed to use them."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.numpy

from basar_victims.networks import NETWORKS, Config
from basar_victims.networks.layers import Weights
from basar_victims.recogniser import Logits, Motions, Recogniser
from basar_victims.repeats import with_repeats

FORMAT_VERSION = 1


class Model(NamedTuple):
    """A trained network, with the names of its classes and of one person's joints.

    Attributes:
        resampled: The number of frames that its training clips were resampled to, if they were.
        trained_on: The network whose preparation those clips had had: empty for none, and None
            if the file does not say.
        defence: How it was defended in training, if it was: the `name` and the settings.
    """

    config: Config
    weights: Weights
    classes: tuple[str, ...]
    joints: tuple[str, ...]
    resampled: int | None = None
    trained_on: str | None = None
    defence: dict[str, Any] | None = None

    def recogniser(self, prepared: str = "") -> Recogniser:
        return Recogniser(self.config, self.weights, prepared=prepared, trained_on=self.trained_on)


def model_bytes(model: Model) -> bytes:
    about = {
        "format_version": FORMAT_VERSION,
        "config": asdict(model.config),
        "classes": model.classes,
        "joints": model.joints,
        "resampled": model.resampled,
        "trained_on": model.trained_on,
        "defence": model.defence,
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
        classes, joints = tuple(about["classes"]), tuple(about["joints"])
        training = about["resampled"], about.get("trained_on"), about.get("defence")
        return Model(config, weights, classes, joints, *training)
    except (safetensors.SafetensorError, KeyError, TypeError) as error:
        raise ValueError(
            f"not a model written by basar train ({type(error).__name__}: {error})"
        ) from error


def load_model(
    path: str | Path, prepared: str = "", repeats: tuple[str, ...] = ()
) -> Callable[[Motions], Logits]:
    """A trained model as a function from motions to logits.

    With a data set's own `prepared` and `repeats`, it answers as `--victim=model:` does.

    Args:
        prepared: The network whose preparation the motions have already had, if any.
        repeats: What the motions hold once, and the model must see repeated.
    """
    model = read_model(path)
    return with_repeats(model.recogniser(prepared), repeats, model.config.joints)
