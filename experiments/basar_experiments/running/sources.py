"""Turn the names in a run's settings into objects: the data, the victim and the limits."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from basar_experiments.data import Dataset, read_dataset
from basar_experiments.messages.errors import naming
from basar_experiments.running.attack_settings import find_attack
from basar_experiments.running.experiment import Experiment, inputs_for
from basar_experiments.running.settings import READING, Options, Settings
from basar_kinematics import read_limits
from basar_victims import Loaded, load_victim
from basar_victims.checkpoints import PUBLISHED

# The cells of a sweep share their data and victims, and with them their compiled code.
_dataset = lru_cache(maxsize=1)(read_dataset)
_victim = lru_cache(maxsize=2)(load_victim)


def forget() -> None:
    """Let go of what was loaded, so that files are read anew."""
    caches: tuple[Callable[..., Any], ...] = _dataset, _victim, load_experiment, find_attack
    for cache in caches:
        cache.cache_clear()  # type: ignore[attr-defined]


def load_data(settings: Settings) -> Dataset:
    """The data. A published network gets the bodies of `.skeleton` files that its script picks."""
    kind = settings.victim.partition(":")[0].removesuffix("-bone")
    options = {name: getattr(settings, name) for name in READING}
    return _dataset(settings.data, **options, network=kind if kind in PUBLISHED else "")


@lru_cache(maxsize=1)
def load_experiment(settings: Settings, options: Options) -> Experiment:
    data = load_data(settings)
    inputs = replace(
        inputs_for(data, settings.layout),
        python=options.python or sys.executable,
        timeout=options.timeout,
    )

    def model(flag: str, text: str) -> Loaded:
        with naming(f"--{flag}={text}"):
            return _victim(text, inputs)

    limits = None
    if settings.limits is not None:
        with naming(settings.limits):
            limits = read_limits(settings.limits)
    return Experiment(
        settings=settings,
        data=data,
        victim=model("victim", settings.victim),
        surrogate=model("surrogate", settings.surrogate) if settings.surrogate else None,
        limits=limits,
        chunk=options.chunk,
    )
