"""The flags that `attack` and `sweep` share, and the settings that they give."""

import dataclasses
import itertools
import math
from functools import partial
from typing import Any

from absl import flags

from basar_experiments.commands import data_flags
from basar_experiments.running.settings import Options, Settings, own_settings
from basar_jax import ATTACKS, GMW
from basar_jax.referee import MAX_QUERIES, MIN_QUERIES
from basar_victims import Inputs

AXES = ("data", "victim", "attack", "surrogate", "target", "seed")  # what a sweep may repeat
WALK_ONLY = ("iterations", "epsilon", "trunk_weight", "weights", "w")


def define(values: flags.FlagValues) -> None:
    def flag(kind: Any, name: str, words: str, *args: Any, **options: Any) -> None:
        kind(name, getattr(Settings, name, None), *args, help=words, flag_values=values, **options)

    def axis(kind: Any, name: str, words: str, *args: Any) -> None:
        default = getattr(Settings, name, None)
        kind(name, None if default is None else [default], *args, help=words, flag_values=values)

    text, texts = partial(flag, flags.DEFINE_string), partial(axis, flags.DEFINE_multi_string)
    count = partial(flag, flags.DEFINE_integer, lower_bound=1)
    amount = partial(flag, flags.DEFINE_float, lower_bound=0)
    texts("data", "The data set: a file or a folder.")
    texts("victim", "The recogniser, as KIND:WHERE, such as jax:FILE.py:NAME or host:FILE.py:NAME.")
    data_flags.define(values)
    text("out", "The folder for the results.")
    axis(flags.DEFINE_multi_enum, "attack", "The attack.", list(ATTACKS))
    count("queries", "The budget for each clip.", lower_bound=MIN_QUERIES, upper_bound=MAX_QUERIES)
    texts("surrogate", "smart: the model to attack in the victim's place, as KIND:WHERE.")
    texts("target", "The class to reach: a name, a number, random or none.")
    flag(flags.DEFINE_list, "clips", "The names of the clips to attack.")
    count("limit", "Attack a seeded sample of this many clips.")
    text("split", "The split to attack, or all.")
    count("batch", "Clips attacked at once. Memory grows with it.")
    count("chunk", "Rows per call of a JAX victim. By default, what suits the device.")
    axis(flags.DEFINE_multi_integer, "seed", "The random seed.")
    flag(flags.DEFINE_bool, "project", "Keep results on the manifold.")
    flag(
        flags.DEFINE_enum,
        "start",
        "Which clips of other classes to start from.",
        ["nearest", "random"],
    )
    count("votes", "The size of a vote, if the victim's answers change.")
    text("limits", "A file of joint limits. By default they are fitted to the training split.")
    text("layout", "The axes of the victim's input, such as NCTVM.")
    text("python", "The interpreter of a process: victim.")
    count("iterations", "gmw: the most iterations.")
    amount("epsilon", "gmw: stop once l is below this.")
    amount("trunk_weight", f"gmw: W on the trunk's joints ({GMW.trunk_weight}).")
    flag(flags.DEFINE_list, "weights", "gmw: W for each joint.")
    amount("w", f"gmw: the weight of acceleration in the projection ({GMW.w}).", upper_bound=1000)
    amount(
        "expect_accuracy", "Stop unless the clean accuracy is within 0.01 of this.", upper_bound=1
    )
    flags.DEFINE_float(
        "timeout",
        Inputs.timeout,
        "Seconds that a process: victim may take to answer.",
        0.001,
        flag_values=values,
    )
    text("shard", "I/N: do share I, from 0 to N-1, of the work in a folder that others share.")


def cells(values: flags.FlagValues) -> list[Settings]:
    """The settings for each combination of the repeated flags."""
    data_flags.require(values, "data", "victim", "out")
    given: dict[str, Any] = {
        field.name: values[field.name].value for field in dataclasses.fields(Settings)
    }
    for name, value in given.items():
        if isinstance(value, float) and not math.isfinite(value):
            raise flags.Error(f"--{name} must be finite")
    if values.clips is not None:
        given["clips"] = tuple(name for name in values.clips if name)
        if not given["clips"] or values.limit is not None:
            raise flags.Error("--clips needs at least one name, and cannot go with --limit")
    if values.weights is not None:
        given["weights"] = _weights(values.weights)
    given["target"] = [None if target == "none" else target for target in values.target or [None]]
    if ("smart" in values.attack) != bool(values.surrogate):
        raise flags.Error("--attack=smart and --surrogate go together")
    if "mts" in values.attack and not any(given["target"]):
        raise flags.Error("--attack=mts needs a --target")
    given["surrogate"] = values.surrogate or [None]
    for name in WALK_ONLY:
        if given[name] is not None and not any(name in own_settings(a) for a in values.attack):
            raise flags.Error(f"--{name} is a setting of --attack=gmw")

    found = []
    for chosen in itertools.product(*(dict.fromkeys(given[name]) for name in AXES)):
        cell: dict[str, Any] = given | dict(zip(AXES, chosen, strict=True))
        cell |= {
            name: None
            for name in (*WALK_ONLY, "surrogate")
            if name not in own_settings(cell["attack"])
        }
        cell["project"] &= "project" in own_settings(cell["attack"])
        if cell["attack"] != "mts" or cell["target"] is not None:
            found.append(Settings(**cell))
    return list(dict.fromkeys(found))


def shared(values: flags.FlagValues) -> dict[str, Any]:
    """The settings that every cell of a sweep has in common."""
    return {
        f.name: values[f.name].value for f in dataclasses.fields(Settings) if f.name not in AXES
    }


def options(values: flags.FlagValues) -> Options:
    part, _, parts = (values.shard or "0/1").partition("/")
    if not (part.isdecimal() and parts.isdecimal() and int(part) < int(parts)):
        raise flags.Error(f"--shard={values.shard} must be I/N, with I from 0 to N-1")
    return Options(values.expect_accuracy, values.timeout, (int(part), int(parts)))


def _weights(words: list[str]) -> tuple[float, ...]:
    try:
        weights = tuple(map(float, words))
    except ValueError:
        weights = ()
    if not weights or not all(0 <= weight < math.inf for weight in weights):
        raise flags.Error("--weights must be numbers, 0 or more, with commas between them")
    return weights
