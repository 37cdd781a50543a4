"""The flags that `attack` and `sweep` share, and the settings that they give."""

import itertools
import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import jax
from absl import flags

from basar_experiments.commands import attack_flags, data_flags
from basar_experiments.running.attack_settings import find_attack, takes_surrogate
from basar_experiments.running.settings import COMMON, Options, Settings
from basar_experiments.running.sources import load_data
from basar_experiments.storage.run_folder import RunFolder
from basar_jax import ATTACKS
from basar_jax.memory import batch_for, memory_of
from basar_jax.rules import MAX_QUERIES, MIN_QUERIES
from basar_jax.threat import DISTANCES
from basar_victims import Inputs

AXES = ("data", "victim", "attack", "surrogate", "target", "seed")  # what a sweep may repeat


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
    texts("attack", f"The attack: {', '.join(ATTACKS)}, or your own as FILE.py:NAME.")
    flag(flags.DEFINE_enum, "distance", "What to minimise.", list(DISTANCES))
    flag(
        flags.DEFINE_list,
        "radius",
        "Give robust accuracy at these distances, and stop at the least.",
    )
    text("reject", "The class with which the victim declines to answer: a name or a number.")
    count("queries", "The budget for each clip.", lower_bound=MIN_QUERIES, upper_bound=MAX_QUERIES)
    texts(
        "surrogate", "The model that a transfer attack uses in the victim's place, as KIND:WHERE."
    )
    texts("target", "The class to reach: a name, a number, random or none.")
    flag(flags.DEFINE_list, "clips", "The names of the clips to attack.")
    count("limit", "Attack a seeded sample of this many clips.")
    text("split", "The split to attack, or all.")
    count("batch", "Clips attacked at once. On a GPU, the default is as many as suit its memory.")
    count("chunk", "Rows per call of the victim. By default, what suits the device.")
    axis(flags.DEFINE_multi_integer, "seed", "The random seed.")
    count(
        "votes", "If the victim is random, a result needs the evidence of this many agreeing draws."
    )
    text("limits", "A file of joint limits. By default they are fitted to the training split.")
    text("layout", "The axes of the victim's input, such as NCTVM.")
    text("python", "The interpreter of a process: victim.")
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
    attack_flags.define(values, ATTACKS)


def cells(values: flags.FlagValues) -> list[Settings]:
    """The settings for each combination of the repeated flags."""
    data_flags.require(values, "data", "victim", "out")
    given: dict[str, Any] = {name: values[name].value for name in COMMON}
    given |= {"clips": clips(values), "radius": radii(values.radius)}
    given["target"] = [None if target == "none" else target for target in values.target or [None]]
    given["surrogate"] = values.surrogate or [None]
    kinds = {name: find_attack(name).kind for name in values.attack}
    own = attack_flags.given(values, kinds)
    if values.surrogate and not any(map(takes_surrogate, kinds.values())):
        able = " or ".join(name for name, kind in ATTACKS.items() if takes_surrogate(kind))
        raise flags.Error(f"--surrogate goes with --attack={able}")
    for name, kind in kinds.items():
        if takes_surrogate(kind) and not values.surrogate:
            raise flags.Error(f"--attack={name} needs a --surrogate")
        if kind.needs_target and not any(given["target"]):
            raise flags.Error(f"--attack={name} needs a --target")

    found = []
    for chosen in itertools.product(*(dict.fromkeys(given[name]) for name in AXES)):
        cell: dict[str, Any] = given | dict(zip(AXES, chosen, strict=True))
        kind = kinds[cell["attack"]]
        cell["surrogate"] = cell["surrogate"] if takes_surrogate(kind) else None
        if cell["target"] is not None or not kind.needs_target:
            found.append(Settings(**cell, own=own[cell["attack"]]))
    return list(dict.fromkeys(found))


def settle_batch(values: flags.FlagValues, folders: Iterable[RunFolder], here: bool = True) -> None:
    """Without --batch: that of the runs in these folders, or one for the devices `here`."""
    if values["batch"].present:
        return
    if record := next(filter(None, (folder.record() for folder in folders)), None):
        values["batch"].value = record["settings"]["batch"]
    elif here and (memory := memory_of()):
        by_data = {cell.data: cell for cell in cells(values)}
        each = min(batch_for(load_data(cell).shape, memory) for cell in by_data.values())
        values["batch"].value = each * jax.local_device_count()


def shared(values: flags.FlagValues) -> dict[str, Any]:
    """The settings that every cell of a sweep has in common."""
    common = {name: values[name].value for name in COMMON if name not in AXES}
    return common | {"radius": radii(values.radius)} | attack_flags.shared(values)


def options(values: flags.FlagValues) -> Options:
    part, _, parts = (values.shard or "0/1").partition("/")
    if not (part.isdecimal() and parts.isdecimal() and int(part) < int(parts)):
        raise flags.Error(f"--shard={values.shard} must be I/N, with I from 0 to N-1")
    return Options(
        expect_accuracy=values.expect_accuracy,
        timeout=values.timeout,
        python=values.python,
        chunk=values.chunk,
        share=(int(part), int(parts)),
    )


def clips(values: flags.FlagValues) -> tuple[str, ...] | None:
    if values.clips is None:
        return None
    if not any(values.clips) or values.limit is not None:
        raise flags.Error("--clips needs at least one name, and cannot go with --limit")
    return tuple(name for name in values.clips if name)


def define_ray(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "ray", None, "Run on Ray: local, or a cluster's address.", flag_values=values
    )


def ray(values: flags.FlagValues) -> str | None:
    if values.ray and values.shard:
        raise flags.Error("--ray shares out the work itself, so it cannot go with --shard")
    return values.ray


def radii(words: list[str] | None) -> tuple[float, ...] | None:
    if words is None:
        return None
    try:
        found = sorted(set(map(float, words)))
    except ValueError:
        found = []
    if not found or not all(0 < radius < math.inf for radius in found):
        raise flags.Error("--radius must be numbers above 0, with commas between them")
    return tuple(found)
