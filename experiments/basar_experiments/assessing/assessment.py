"""A finished assessment: its figures, its verdict and its record."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from basar_experiments.assessing import folder, verdict
from basar_experiments.assessing.assessed import WARNINGS, Assessed
from basar_experiments.report import statistics
from basar_experiments.report.attempts import LEVELS, Attempts
from basar_experiments.report.runs import Run, grouped
from basar_experiments.report.statistics import BODY_SHARES, Estimate
from basar_experiments.report.tables import percent, span
from basar_experiments.storage.run_folder import ASSESSMENT, ASSESSMENT_PLAN


@dataclass(frozen=True, eq=False)
class Assessment:
    """Victims under one protocol, on the same clips.

    Attributes:
        radii: Where robust accuracy is shown. Without any, it is at shares of body size.
    """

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

    @property
    def run(self) -> Run:
        """One of its runs, for what they all share."""
        return self.victims[0].runs[0]

    @property
    def levels(self) -> tuple[str, ...]:
        return LEVELS[: max(len(victim.levels) for victim in self.victims)]

    @cached_property
    def claims(self) -> list[verdict.Claim]:
        return verdict.claims(self.victims)

    @property
    def harder_to_fool(self) -> list[tuple[int, int]]:
        return [(claim.first, claim.second) for claim in self.claims if claim.objection is None]

    @cached_property
    def ranked(self) -> list[Assessed]:
        """By median distance, from the largest. Those in doubt come after all the others."""
        return sorted(
            self.victims, key=lambda v: (bool(v.doubts), -statistics.quantile(v.best())[0])
        )

    @cached_property
    def clips_hash(self) -> str:
        """Of the clips themselves, whichever file or array they came from."""
        results, total = self.run.folder.results, hashlib.sha256()
        order = np.argsort(results["names"])
        total.update(repr(results["names"][order].tolist()).encode())
        for key in ("original", "mask", "label"):
            total.update(results[key][order].astype("<f4").tobytes())
        return total.hexdigest()

    @property
    def radius_names(self) -> list[str]:
        return [f"{radius:g}" for radius in self.radii] or [*map(percent, BODY_SHARES)]

    def robust(self, best: Attempts) -> list[tuple[Estimate, Estimate]]:
        """Robust accuracy's two ends at each of `radius_names`."""
        best = best if self.radii else statistics.in_body_sizes(best)
        return [statistics.robust_accuracy(best, r) for r in self.radii or BODY_SHARES]

    def headline(self) -> list[str]:
        """The verdict, in sentences."""
        if len(self.victims) == 1:
            return [_alone(self.victims[0], self.run.record["threat"]["distance"])]
        names, wins = [v.name for v in self.victims], grouped(self.harder_to_fool, lambda p: p[0])
        return [
            f"{names[i]} is harder to fool than {', '.join(names[j] for _, j in pairs)}."
            for i, pairs in wins.items()
        ] or ["No victim is shown to be harder to fool than another."]

    def warnings(self) -> dict[str, str]:
        """For each warning, the victims that have it, what it means, and its remedy."""
        found = {}
        for code, (meaning, remedy) in WARNINGS.items():
            having = [victim for victim in self.ranked if code in victim.warnings]
            who = "; ".join(
                ", ".join(v.name for v in alike) + (f" ({evidence})" if evidence else "")
                for evidence, alike in grouped(having, lambda v, c=code: v.warnings[c]).items()  # type: ignore[misc]
            )
            if having:
                found[code] = f"{who}. {meaning} {remedy}"
        return found

    def table(self) -> list[list[str]]:
        """A header, and each victim's median distances. The smallest is its robustness."""
        levels = (f"from {level}" for level in self.levels)
        rows = [["victim", "accuracy", *levels, "smallest", "warnings"]]
        for victim in self.ranked:
            medians = (
                median(victim.best(level)) if level in victim.levels else "n/a"
                for level in self.levels
            )
            best, warnings = victim.best(), ", ".join(victim.warnings) or "none"
            accuracy = f"{statistics.accuracy(best).mean:.1%}"
            rows.append([victim.name, accuracy, *medians, median(best), warnings])
        return rows

    def record(self, home: Path) -> dict[str, Any]:
        """The content of `assessment.json`, with paths from the folder `home`."""
        run = self.run
        return {
            "format_version": folder.FORMAT_VERSION,
            "protocol": self.protocol,
            "settings": folder.read(self.victims[0].folder / ASSESSMENT_PLAN)["settings"],
            "threat": run.record["threat"],
            "clips": run.columns["names"].tolist(),
            "clips_hash": self.clips_hash,
            "radii": list(self.radii),
            "victims": [self._entry(victim, home) for victim in self.victims],
            "warnings": list(self.warnings()),
            "harder_to_fool": [list(pair) for pair in self.harder_to_fool],
        }

    def _entry(self, victim: Assessed, home: Path) -> dict[str, Any]:
        def path(own: str) -> str:
            return Path(os.path.relpath(victim.folder / own, home)).as_posix()

        def figures(best: Attempts) -> dict[str, Any]:
            ends = (end if np.isfinite(end) else None for end in statistics.quantile(best))
            robust = zip(self.radius_names, self.robust(best), strict=True)
            return {
                "median_distance": list(ends),
                "robust_accuracy": {name: [low.mean, high.mean] for name, (low, high) in robust},
            }

        entry = victim.entry
        return {
            "name": victim.name,
            "victim": entry["victim"],
            "results": path(entry["results"]),
            "access": victim.access,
            "warnings": list(victim.warnings),
            "evidence": victim.warnings,
            "fault": entry["fault"],
            "accuracy": statistics.accuracy(victim.best()).mean,
            **figures(victim.best()),
            "levels": {level: figures(victim.best(level)) for level in victim.levels},
            "queries": sum(int(run.columns["queries"].sum()) for run in victim.runs),
            **{key: {k: path(own) for k, own in entry[key].items()} for key in ("runs", "replays")},
        }


def median(best: Attempts) -> str:
    return span(statistics.quantile(best))


def _alone(victim: Assessed, distance: str) -> str:
    best = victim.best()
    if statistics.quantile(best)[1] == 0:
        return f"{victim.name} gets most of these clips wrong with no change at all."
    if 2 * np.isnan(best["distance"]).sum() >= len(best["names"]):
        return (
            f"Too many searches failed to give a figure. That does not show {victim.name} robust."
        )
    share = span(statistics.quantile(statistics.in_body_sizes(best)), percent)
    return (
        f"A valid change of {median(best)} in {distance} distance, or {share} of body size, fools "
        f"{victim.name} on half of the clips.{' It may be weaker still.' * bool(victim.doubts)}"
    )
