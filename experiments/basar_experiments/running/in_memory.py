"""A run with no files: a model and a data set go in, and results come out."""

from typing import Any, NamedTuple

import numpy as np

from basar_experiments.data import Dataset
from basar_experiments.running import runner, shard, vetting
from basar_experiments.running.attack_settings import fields_of, find_attack
from basar_experiments.running.experiment import Experiment, inputs_for
from basar_experiments.running.settings import COMMON, READING, Settings
from basar_experiments.running.stopwatch import Stopwatch
from basar_kinematics import Manifold
from basar_victims import as_victim


class Outcome(NamedTuple):
    """What `results.npz` and `run.json` would hold."""

    results: dict[str, Any]
    record: dict[str, Any]


def experiment_of(
    model: Any,
    data: Dataset,
    surrogate: Any = None,
    limits: Manifold | None = None,
    chunk: int | None = None,
    **flags: Any,
) -> Experiment:
    """An experiment from objects, with settings under their flags' names."""
    own = fields_of(find_attack(flags.get("attack", Settings.attack)).kind)
    if unknown := sorted(set(flags) - set(own) - (set(COMMON) - {"data", "victim", *READING})):
        raise ValueError(f"{unknown[0]!r} is not a setting of this attack")
    flags = {name: _as_flag(name, value) for name, value in flags.items() if value is not None}
    settings = Settings(
        data="data",
        victim=f"model:{getattr(model, '__name__', type(model).__name__)}",
        own=tuple((name, value) for name, value in flags.items() if name in own),
        **{name: value for name, value in flags.items() if name not in own},
    )
    inputs = inputs_for(data, settings.layout)
    stand_in = None if surrogate is None else as_victim(surrogate, inputs)
    return Experiment(settings, data, as_victim(model, inputs), stand_in, limits, chunk)


def measure(model: Any, data: Dataset, **flags: Any) -> Outcome:
    """`basar attack` on objects, with no folder.

    Args:
        model: A `torch.nn.Module`, or a JAX or NumPy function.
        flags: The command's, by name. `surrogate` is a model too, and `limits` a `Manifold`.
    """
    experiment = experiment_of(model, data, **flags)
    experiment.check()
    record = runner.first_record(experiment, asked=vetting.check_gives_enough(experiment))
    parts = []
    with Stopwatch() as took:
        for number in range(experiment.shards):
            parts.append(
                shard.attack_shard(experiment, number, record, experiment.settings.queries)
            )
            record["unsteady"] |= bool(parts[-1]["unsteady"].any())
    columns = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    columns |= dict(zip(runner.TIMES, took.so_far()[:, None], strict=True))
    record = runner.last_record(experiment, record, columns)
    return Outcome(columns | runner.shared_columns(experiment), record)


def _as_flag(name: str, value: Any) -> Any:
    if name == "radius":
        return tuple(sorted(set(np.atleast_1d(value).tolist())))
    if name in ("target", "reject") and not isinstance(value, str):
        return f"#{value}"
    return tuple(value) if isinstance(value, list | np.ndarray) else value
