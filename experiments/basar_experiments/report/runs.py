"""The finished runs under a folder, without their motions."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from basar_experiments.messages.errors import naming
from basar_experiments.running.attack_settings import short_name
from basar_experiments.running.settings import COMMON, Settings
from basar_experiments.running.vetting import Signature
from basar_experiments.storage.files import read_json
from basar_experiments.storage.run_folder import ASSESSMENT_PLAN, FORMAT_VERSION, SEEDS, RunFolder
from basar_experiments.storage.sweep_folder import listed_cells, victim_name

Key = TypeVar("Key", bound=Hashable)
MOTIONS = ("original", "adversarial", "mask")
LIMITS_ROUNDING = 0.01  # in degrees: another machine may fit the same limits that far apart


@dataclass(frozen=True, eq=False)
class Run:
    """`data`, `victim`, `threat` and `attack` are names, which differ wherever the things do."""

    folder: RunFolder
    record: dict[str, Any]
    columns: dict[str, np.ndarray]
    data: str = ""
    victim: str = ""
    threat: str = ""
    attack: str = ""

    @property
    def settings(self) -> dict[str, Any]:
        return self.record["settings"]

    @property
    def valid(self) -> bool:
        return self.record["threat"]["valid"]

    @property
    def goal(self) -> str:
        target = self.settings["target"]
        if target in (None, "random"):
            return "untargeted" if target is None else "random targets"
        return f"to class {self.columns['classes'][self.columns['target'][0]]}"

    @property
    def split(self) -> str:
        """The splits that its clips are from. `--clips` may name some outside `--split`."""
        if "split" not in self.columns:
            return "listed" if self.settings["clips"] else self.record["clean_split"]
        return "+".join(filter(None, np.unique(self.columns["split"]).tolist())) or "all"

    @cached_property
    def limits(self) -> np.ndarray:
        """Every number of the joint limits that were used."""
        with naming(file := self.folder.path / "limits.json"):
            return np.array(_numbers(read_json(file)), float)


def holds_runs(folder: Path, assessed: bool = True) -> bool:
    """Whether any run under a folder has results. Those of assessments count only if `assessed`."""
    return any((path / "run.json").exists() for path in _begun(folder, assessed))


def require_runs(folder: Path, assessed: bool = True) -> None:
    if not holds_runs(folder, assessed):
        cause = "it holds no finished run" if folder.is_dir() else "there is no such folder"
        raise ValueError(f"{folder}: {cause}")


def _begun(folder: Path, assessed: bool) -> set[Path]:
    begun = {file.parent for name in ("plan.json", "run.json") for file in folder.rglob(name)}
    apart = set() if assessed else {file.parent for file in folder.rglob(ASSESSMENT_PLAN)}
    # A replay starts from another victim's results, so it is no attack with the access it names.
    begun = {path for path in begun if path == folder or not (path / SEEDS).exists()}
    return {path for path in begun if apart.isdisjoint(path.parents)}


def find_runs(folder: Path, assessed: bool = True) -> tuple[list[Run], list[str]]:
    """The runs that have results, at any depth, and the names of those that have none yet."""
    require_runs(folder, assessed)
    begun = _begun(folder, assessed)
    listed = {
        file.parent / name
        for file in folder.rglob("sweep.json")
        for name in listed_cells(file.parent)
    }
    every = [RunFolder(path) for path in sorted(begun | listed)]
    runs = named([read_run(run) for run in every if run.has_results])
    runs.sort(
        key=lambda run: (
            run.data,
            run.settings["target"] is not None,
            run.goal,
            not run.valid,
            run.victim,
            run.attack,
        )
    )
    return runs, [str(run.path.relative_to(folder)) for run in every if not run.has_results]


def read_run(folder: RunFolder) -> Run:
    record, results = folder.finished_record() or {}, folder.results
    with naming(folder.path / "results.npz"):
        return Run(folder, record, {key: results[key] for key in results if key not in MOTIONS})


def named(runs: Sequence[Run]) -> list[Run]:
    """Name the data, victims, threats and attacks of runs that are shown together."""
    data = _names(runs, lambda run: Path(run.settings["data"]).stem, _same_data)
    runs = [replace(run, data=name) for run, name in zip(runs, data, strict=True)]
    victims = _names(runs, lambda run: victim_name(run.settings["victim"]), _same_victim)
    threats = _names(runs, _threat_name, _same_limits, "{}, limits {}")
    attacks = _names(runs, _attack_name, lambda a, b: _attack_terms(a) == _attack_terms(b))
    return [
        replace(run, victim=victim, threat=threat, attack=attack)
        for run, victim, threat, attack in zip(runs, victims, threats, attacks, strict=True)
    ]


def _names(
    runs: Sequence[Run],
    short: Callable[[Run], str],
    same: Callable[[Run, Run], bool],
    numbered: str = "{} ({})",
) -> list[str]:
    """Each run's short name, with a number where one name stands for several things."""
    names: dict[Run, str] = {}
    for name, alike in grouped(runs, short).items():
        things: list[list[Run]] = []
        for run in alike:
            thing = next((own for own in things if all(same(run, other) for other in own)), [])
            if not thing:
                things.append(thing)
            thing.append(run)
        for number, thing in enumerate(things, 1):
            names |= dict.fromkeys(thing, numbered.format(name, number) if things[1:] else name)
    return [names[run] for run in runs]


def _same_data(a: Run, b: Run) -> bool:
    def terms(run: Run) -> list[Any]:
        reading = [run.settings.get(key) for key in ("frames", "protocol", "data_layout")]
        hashes = [run.record["fingerprints"].get(key) for key in ("data", "annotation")]
        return [reading, hashes, [run.record["data"].get(key) for key in ("dims", "channels")]]

    return terms(a) == terms(b)


def _same_victim(a: Run, b: Run) -> bool:
    """The same files may load other weights, so the answers must agree too."""

    def terms(run: Run) -> list[str]:
        kind = run.settings["victim"].partition(":")[0]
        return [kind, run.settings["layout"], run.record["fingerprints"]["victim"]]

    if terms(a) != terms(b) or a.data != b.data:  # answers on other data tell nothing
        return terms(a) == terms(b)
    if a.record["signature"] and b.record["signature"]:
        return Signature(**a.record["signature"]).matches(Signature(**b.record["signature"]))
    # Format 1 has no signature, which leaves the clean answers on the clips that both have.
    _, ours, theirs = np.intersect1d(a.columns["names"], b.columns["names"], return_indices=True)
    agree = np.array_equal(a.columns["clean_label"][ours], b.columns["clean_label"][theirs])
    return agree or a.record["unsteady"] or b.record["unsteady"]


def _threat_name(run: Run) -> str:
    threat, version = run.record["threat"], run.record["format_version"]
    parts = [threat["distance"], "valid" if run.valid else "free"]
    if threat["radius"]:
        parts.append("radius " + " ".join(map(str, sorted(threat["radius"]))))
    if threat["reject"] is not None:
        parts.append(f"reject {threat['reject']}")
    if version < FORMAT_VERSION:  # its attacks were weaker, under the same names
        parts.append(f"format {version}")
    return ", ".join(parts)


def _same_limits(a: Run, b: Run) -> bool:
    return a.data != b.data or limits_agree(a, b)


def limits_agree(a: Run, b: Run) -> bool:
    return a.limits.shape == b.limits.shape and np.allclose(
        a.limits, b.limits, atol=LIMITS_ROUNDING, equal_nan=True
    )


def _numbers(value: Any) -> list[float]:
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [number for part in parts for number in _numbers(part)]
    return [value] if isinstance(value, int | float) else []


def _attack_name(run: Run) -> str:
    """With each setting that is not at its default, as its flag."""
    settings, words = run.settings, [short_name(run.settings["attack"])]
    if settings["surrogate"]:
        words.append(f"from {victim_name(settings['surrogate'])}")
    for name, default in (run.record["attack"]["defaults"] | {"votes": Settings.votes}).items():
        if (text := _flag(name, settings[name])) != _flag(name, default):
            words.append(text)
    return " ".join(words)


def _flag(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no{name}"
    return f"--{name}={','.join(map(str, value)) if isinstance(value, list | tuple) else value}"


def _attack_terms(run: Run) -> list[Any]:
    own = [_flag(key, run.settings[key]) for key in sorted(set(run.settings) - set(COMMON))]
    return [own, *(run.record["fingerprints"].get(key) for key in ("attack", "surrogate"))]


def grouped(things: Iterable[Any], key: Callable[[Any], Key]) -> dict[Key, list[Any]]:
    groups = defaultdict(list)
    for thing in things:
        groups[key(thing)].append(thing)
    return dict(groups)
