"""basar train --data=PATH --model=NAME --out=FILE

Trains a recogniser on the training split, and writes it as one safetensors file. Attack it with
--victim=model:FILE."""

from pathlib import Path

import equinox as eqx
import numpy as np
from absl import flags

import basar_jax
from basar_experiments.commands import data_flags
from basar_experiments.data import Dataset
from basar_experiments.data.repeats import repeated
from basar_experiments.messages import terminal
from basar_experiments.messages.errors import naming
from basar_experiments.storage.files import replacing
from basar_victims import Config, Recipe, Recogniser, train
from basar_victims.loading import one_person
from basar_victims.model_file import Model, model_bytes
from basar_victims.networks import NETWORKS

POSITIONAL = ()


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("data", None, "The data set: a file or a folder.", flag_values=values)
    data_flags.define(values)
    flags.DEFINE_enum("model", "tcn", list(NETWORKS), "The network.", flag_values=values)
    flags.DEFINE_string("out", None, "The file to write.", flag_values=values)
    flags.DEFINE_float(
        "width",
        1.0,
        "A factor on every layer's channels; 0.25 suits a CPU.",
        0.01,
        8,
        flag_values=values,
    )
    flags.DEFINE_integer("epochs", Recipe.epochs, "Passes over the data.", 1, flag_values=values)
    flags.DEFINE_integer("batch", Recipe.batch, "Clips per step.", 2, flag_values=values)
    flags.DEFINE_float(
        "learning_rate", Recipe.learning_rate, "AdamW's peak rate.", 0, flag_values=values
    )
    flags.DEFINE_integer("seed", Recipe.seed, "The random seed.", 0, 2**31 - 1, flag_values=values)


def main(values: flags.FlagValues) -> None:
    data_flags.require(values, "data", "out")
    out = Path(values.out)
    if out.exists():
        raise ValueError(f"--out: {out} exists already: choose a new name, or delete it")
    data = data_flags.read(values, values.data)
    out.parent.mkdir(parents=True, exist_ok=True)
    recipe = Recipe(values.epochs, values.batch, values.learning_rate, seed=values.seed)
    with naming(values.data):
        train_and_save(data, values.model, values.width, recipe, out, values.frames)
    terminal.say(f"Attack it with --victim=model:{out}")


def train_and_save(
    data: Dataset,
    network: str,
    width: float,
    recipe: Recipe,
    out: Path,
    resampled: int | None = None,
) -> None:
    parents, people = one_person(data.skeleton)
    config = Config(network, parents, people, data.shape[2], len(data.classes), width)
    rows = data.training_rows
    if len(set(data.labels[rows].tolist())) < 2:
        raise ValueError("training needs clips of two classes or more")
    # The file is opened first, so that a folder that cannot be written costs no training.
    with replacing(out) as file:
        with terminal.progress_bar(f"training {network}", recipe.steps(len(rows))) as update:
            weights = train(
                config,
                lambda part: repeated(data, rows[part]),
                data.labels[rows],
                recipe,
                update,
                data.prepared,
            )
        file.write(
            model_bytes(
                Model(
                    config,
                    weights,
                    data.classes,
                    data.joints[: len(parents)],
                    resampled,
                    data.prepared,
                )
            )
        )

    tested = np.flatnonzero(data.split == "test") if "train" in data.split else rows[:0]
    name, tested = ("Test", tested) if len(tested) else ("No test split. Training", rows)
    model, predict = (
        Recogniser(config, weights, prepared=data.prepared),
        eqx.filter_jit(basar_jax.predict),
    )
    right = 0
    for at in range(0, len(tested), recipe.batch):
        part = tested[at : at + recipe.batch]
        labels = predict(model, repeated(data, np.resize(part, recipe.batch)))
        right += int((np.asarray(labels)[: len(part)] == data.labels[part]).sum())
    terminal.say(f"{name} accuracy: {right / len(tested):.1%} of {len(tested)} clips")
