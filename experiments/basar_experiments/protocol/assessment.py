"""A finished assessment: its victims' runs, the question that they answer, and its record."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from basar_experiments.analysis import attempts, estimates
from basar_experiments.analysis.attempts import QUESTION, REPLAY, Attempts
from basar_experiments.analysis.question import Question
from basar_experiments.protocol import folder
from basar_experiments.report import wording
from basar_experiments.report.runs import named
from basar_experiments.runs.finished import Run
from basar_experiments.runs.folder import ASSESSMENT, ASSESSMENT_PLAN, ONCE, RunFolder
from basar_jax.attacks.arc.profile import PROFILE


@dataclass(frozen=True, eq=False)
class Assessed:
    """A victim of the assessment in `folder`.

    Attributes:
        entry: Its part of `assessment.json`, whose `runs` and `replays` name its run folders.
    """

    name: str
    folder: Path
    entry: Mapping[str, Any]

    @cached_property
    def runs(self) -> list[Run]:
        """Those of its levels, from the lowest, and then the replays."""
        about = {"victim": self.name, "assessment": str(self.folder), "fault": self.entry["fault"]}
        levels = [self._read(path) for path in self.entry["runs"].values()]
        replays = [
            replace(self._read(path), attack=f"replay of {name}", replay=True)
            for name, path in self.entry["replays"].items()
        ]
        return [replace(run, **about) for run in levels + replays]

    def _read(self, path: str) -> Run:
        if not (run := RunFolder(self.folder / path)).has_results:
            raise ValueError(f"{run.path} is missing: copy an assessment's whole folder")
        return named([Run.read(run)])[0]

    def results(self) -> dict[str, np.ndarray]:
        """The columns of a `results.npz`, with each clip's nearest motion from any of the runs.

        `access` says which found it, and `queries` are those of all. The profile is from labels.
        """
        parts = [run.folder.results for run in self.runs]
        winners = np.nan_to_num([part["distance"] for part in parts], nan=np.inf).argmin(0)
        merged = {k: np.array(v) for k, v in parts[0].items() if not k.startswith("curve")}
        for number in np.unique(winners):
            for key, column in merged.items():
                if column.ndim and key not in (*ONCE, *PROFILE):
                    merged[key] = np.where(winners == number, parts[number][key].T, column.T).T
        access = np.array([*self.entry["runs"], *[REPLAY] * len(self.entry["replays"])])
        return {key: column.copy() for key, column in merged.items()} | {
            "access": access[winners],
            "queries": np.sum([part["queries"] for part in parts], 0),
            "declined": np.sum([part["declined"] for part in parts], 0).clip(-1),
            "unsteady": np.any([part["unsteady"] for part in parts], 0),
        }


@dataclass(frozen=True, eq=False)
class Assessment:
    """Victims under one protocol, on the same clips. Robust accuracy is shown at `radii`."""

    victims: Sequence[Assessed]
    protocol: dict[str, Any]
    radii: Sequence[float]

    @staticmethod
    def read(path: Path) -> "Assessment":
        record = folder.read(path / ASSESSMENT)
        try:
            victims = [Assessed(entry["name"], path, entry) for entry in record["victims"]]
            assessment = Assessment(victims, record["protocol"], record["radii"])
            assessment.record(path)  # which needs every part of it
        except (AttributeError, LookupError, TypeError) as error:
            raise ValueError(f"{path / ASSESSMENT} is damaged: {error!r}") from error
        return assessment

    @cached_property
    def question(self) -> Question:
        runs = [run for victim in self.victims for run in victim.runs]
        table = attempts.of_runs(runs)
        # Assessments are merged only on equal terms, whatever their files and classes are called.
        alike = {key: np.full_like(table[key], table[key][0]) for key in QUESTION}
        blank = {key: np.full(len(table["run"]), "") for key in ("seed", "shard")}
        return Question(runs, table | alike | blank, self.radii)

    @cached_property
    def clips_hash(self) -> str:
        """Of the clips themselves, whichever file or array they came from."""
        results, total = self.question.run.folder.results, hashlib.sha256()
        order = np.argsort(results["names"])
        total.update(repr(results["names"][order].tolist()).encode())
        for key in ("original", "mask", "label"):
            total.update(results[key][order].astype("<f4").tobytes())
        return total.hexdigest()

    def record(self, home: Path) -> dict[str, Any]:
        """The content of `assessment.json`, with paths from the folder `home`."""
        question, place = self.question, [victim.name for victim in self.victims].index
        return {
            "format_version": folder.FORMAT_VERSION,
            "protocol": self.protocol,
            "settings": folder.read(self.victims[0].folder / ASSESSMENT_PLAN)["settings"],
            "threat": question.run.record["threat"],
            "clips": question.run.columns["names"].tolist(),
            "clips_hash": self.clips_hash,
            "radii": list(self.radii),
            "victims": [self._entry(victim, home) for victim in self.victims],
            "warnings": list(wording.warnings(question)),
            "harder_to_fool": [[*map(place, pair)] for pair in question.harder_to_fool],
            "verdicts": [pair.sentence for pair in question.comparisons],
        }

    def _entry(self, victim: Assessed, home: Path) -> dict[str, Any]:
        def path(own: str) -> str:
            return Path(os.path.relpath(victim.folder / own, home)).as_posix()

        def figures(best: Attempts) -> dict[str, Any]:
            ends = (end if np.isfinite(end) else None for end in estimates.quantile(best))
            robust = zip(wording.radius_names(question), question.robust(best), strict=True)
            return {
                "median_distance": list(ends),
                "robust_accuracy": {name: [low.mean, high.mean] for name, (low, high) in robust},
            }

        entry, question = victim.entry, self.question
        standing = question.victims[victim.name]
        return {
            "name": victim.name,
            "victim": entry["victim"],
            "results": path(entry["results"]),
            "access": standing.levels[-1],
            "warnings": list(standing.warnings),
            "evidence": standing.warnings,
            "fault": entry["fault"],
            "accuracy": estimates.accuracy(standing.best()).mean,
            **figures(standing.best()),
            "levels": {level: figures(standing.best(level)) for level in standing.levels},
            "queries": sum(int(run.columns["queries"].sum()) for run in victim.runs),
            **{key: {k: path(own) for k, own in entry[key].items()} for key in ("runs", "replays")},
        }
