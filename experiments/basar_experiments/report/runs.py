"""The finished runs under a folder, without their motions."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from basar_experiments.messages.errors import naming
from basar_experiments.running.attack_settings import short_name
from basar_experiments.storage.run_folder import RunFolder
from basar_experiments.storage.sweep_folder import listed_cells, victim_name

Key = TypeVar("Key", bound=Hashable)
MOTIONS = ("original", "adversarial", "mask")


@dataclass(frozen=True, eq=False)
class Run:
    """`data` and `victim` are short names, made longer where two would be alike."""

    folder: RunFolder
    record: dict[str, Any]
    columns: dict[str, np.ndarray]
    data: str
    victim: str

    @property
    def settings(self) -> dict[str, Any]:
        return self.record["settings"]

    @property
    def valid(self) -> bool:
        return self.settings["project"]

    @property
    def white_box(self) -> bool:
        return self.record["attack"]["access"] != "labels"

    @property
    def attack(self) -> str:
        name = short_name(self.settings["attack"])
        if self.settings["surrogate"]:
            return f"{name} from {victim_name(self.settings['surrogate'])}"
        projects = "project" in self.record["attack"]["defaults"]
        return name + (" --noproject" if projects and not self.valid else "")

    @property
    def goal(self) -> str:
        target = self.settings["target"]
        if target in (None, "random"):
            return "untargeted" if target is None else "random targets"
        return f"to class {self.columns['classes'][self.columns['target'][0]]}"

    @property
    def protocol(self) -> tuple:
        """What must be equal for two runs to differ only in victim, data, goal or seed."""
        apart = (
            "data",
            "victim",
            "target",
            "seed",
            "clips",
            "limit",
            "split",
            "batch",
            "chunk",
            "layout",
            "python",
            "limits",
        )
        return tuple((key, str(value)) for key, value in self.settings.items() if key not in apart)


def require_runs(folder: Path) -> None:
    if not any(folder.rglob("run.json")):
        cause = "it holds no finished run" if folder.is_dir() else "there is no such folder"
        raise ValueError(f"{folder}: {cause}")


def find_runs(folder: Path) -> tuple[list[Run], list[str]]:
    """The finished runs, and the names of the unfinished ones."""
    require_runs(folder)
    begun = {file.parent for name in ("plan.json", "run.json") for file in folder.rglob(name)}
    listed = {
        file.parent / name
        for file in folder.rglob("sweep.json")
        for name in listed_cells(file.parent)
    }
    every = [RunFolder(path) for path in ([folder] if folder in begun else sorted(begun | listed))]
    finished = [run for run in every if run.has_results]
    if not finished:
        raise ValueError(f"{folder}: its run is not finished")
    records = [run.finished_record() or {} for run in finished]
    data = _names(records, "data", lambda path: Path(path).stem, ("frames", "protocol"))
    victims = _names(records, "victim", victim_name, ("layout",))
    runs = []
    for run, record, *names in zip(finished, records, data, victims, strict=True):
        results = run.results
        with naming(run.path / "results.npz"):
            runs.append(
                Run(
                    run,
                    record,
                    {key: results[key] for key in results if key not in MOTIONS},
                    *names,
                )
            )
    runs.sort(
        key=lambda run: (
            run.data,
            run.settings["target"] is not None,
            run.goal,
            run.victim,
            run.attack,
        )
    )
    return runs, [str(run.path.relative_to(folder)) for run in every if run not in finished]


def _names(
    records: list[dict[str, Any]], what: str, short: Callable[[str], str], also: tuple[str, ...]
) -> list[str]:
    """A name for each record's data or victim, which differs wherever the thing does."""

    def identity(record: dict[str, Any]) -> tuple:
        settings = record["settings"]
        kind = settings[what].partition(":")[0] if what == "victim" else ""
        return (
            short(settings[what]),
            kind,
            record["fingerprints"][what],
            *(settings[key] for key in also),
        )

    things = list(dict.fromkeys(map(identity, records)))
    names: dict[tuple, str] = {}
    for name, alike in grouped(things, lambda thing: thing[0]).items():
        names |= {
            thing: name if len(alike) == 1 else f"{name} ({i + 1})" for i, thing in enumerate(alike)
        }
    return [names[identity(record)] for record in records]


def grouped(things: Iterable[Any], key: Callable[[Any], Key]) -> dict[Key, list[Any]]:
    groups = defaultdict(list)
    for thing in things:
        groups[key(thing)].append(thing)
    return dict(groups)


def pooled(runs: Iterable[Run], column: str) -> np.ndarray:
    return np.concatenate([run.columns[column] for run in runs])
