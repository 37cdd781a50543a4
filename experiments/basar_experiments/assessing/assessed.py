"""One victim's finished runs, and what they say of it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from basar_experiments.assessing import protocol
from basar_experiments.report import attempts
from basar_experiments.report.attempts import Attempts
from basar_experiments.report.cautions import not_covered, still_falling
from basar_experiments.report.runs import Run, read_run
from basar_experiments.report.sections import PROFILE
from basar_experiments.running.clean_pass import CAUSES
from basar_experiments.storage.run_folder import ONCE, RunFolder

REPLAY = "replay"  # in place of a level of access
MANY = 0.25  # of the clips: fewer change a median little
CLEARLY = 1.2  # times the distance; two sound searches end nearer to each other than this

# What each warning means, and its remedy.
WARNINGS = {
    "stochastic": (
        "Its answers change between identical calls, which can stall a search without making a "
        "model robust.",
        "Assess it beside the same model with the noise off, and believe the smaller distance.",
    ),
    "masked_gradients": (
        "Its gradients or scores hide the way to its boundary, so it may be far weaker than it "
        "looks.",
        "Assess it beside a copy that returns logits, with no rounding, detach() or added noise.",
    ),
    "not_converged": (
        "Its distances were still falling at the cap on queries, so it is weaker than it looks.",
        "Give gradients if it has any, or go further with basar attack and more --queries.",
    ),
    "unresolved": (
        "Some searches found nothing, which does not show that it is robust.",
        "Quote the low end of each range, and check that it ever gives the classes sought.",
    ),
    "loose_limits": (
        "Some joints have no effective limit, so a change there may be one that no person could "
        "make.",
        "Watch the motions, and give tighter --limits if they look wrong.",
    ),
    "near_chance": ("Its accuracy is near chance, so its distances say little.", f"{CAUSES}."),
}
DOUBTS = tuple(code for code in WARNINGS if code != "loose_limits")  # limits are the same for all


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
        own = [(protocol.ATTACKS[level], path) for level, path in self.entry["runs"].items()]
        others = [(f"replay of {name}", path) for name, path in self.entry["replays"].items()]
        runs = []
        for attack, path in own + others:
            if not (folder := RunFolder(self.folder / path)).has_results:
                raise ValueError(f"{folder.path} is missing: copy an assessment's whole folder")
            runs.append(replace(read_run(folder), victim=self.name, attack=attack))
        return runs

    @property
    def levels(self) -> tuple[str, ...]:
        return tuple(self.entry["runs"])

    @property
    def access(self) -> str:
        return self.levels[-1]

    @cached_property
    def rows(self) -> Attempts:
        rows = attempts.of_runs(self.runs)
        return rows | {"access": np.where(rows["run"] < len(self.levels), rows["access"], REPLAY)}

    def best(self, access: str | None = None) -> Attempts:
        """Each clip's nearest result with this much access or less; by default, replays too."""
        if access is None:
            return attempts.best(self.rows)
        return self._best_of(np.isin(self.rows["access"], protocol.up_to(access)))

    def _best_of(self, chosen: np.ndarray) -> Attempts:
        return attempts.best(attempts.take(self.rows, chosen))

    @cached_property
    def warnings(self) -> dict[str, str]:
        """The evidence for each of the `WARNINGS` that applies, or empty text."""
        rows, best = self.rows, self.best()
        clips, found = len(best["names"]), {}
        if rows["random"].any():
            found["stochastic"] = ""
        if fault := self.entry["fault"] or self._outdone():
            found["masked_gradients"] = fault
        if (falling := still_falling(self.best(self.access)).sum()) > MANY * clips:
            found["not_converged"] = f"{falling} of {clips} clips"
        if unresolved := np.isnan(best["distance"]).sum():
            found["unresolved"] = f"{unresolved} of {clips} clips"
        if joints := not_covered(rows):
            found["loose_limits"] = joints
        if rows["near_chance"].any():
            found["near_chance"] = f"{self.runs[0].record['clean_accuracy']:.1%}"
        return found

    @property
    def doubts(self) -> list[str]:
        """The warnings because of which its distances may be a search's failure."""
        return [code for code in self.warnings if code in DOUBTS]

    def _outdone(self) -> str | None:
        """Sound gradients find what any other search does."""
        if self.access != "gradients":
            return None
        own = self._best_of(self.rows["access"] == "gradients")["distance"]
        for rival, rows in (("a weaker level", self.best("scores")), ("a replay", self.best())):
            # A random victim may seem misclassified to one run and not to another.
            lost = rows["success"] & ~(own <= CLEARLY * rows["distance"])
            if lost.mean() > MANY:
                return f"its gradients lose to {rival} on {lost.sum()} of {len(lost)} clips"
        return None

    def results(self) -> dict[str, np.ndarray]:
        """The columns of a `results.npz`, with each clip's nearest motion from any of the runs.

        `access` says which found it, and `queries` are those of all. The profile is from labels.
        """
        parts = [run.folder.results for run in self.runs]
        distances = np.nan_to_num([part["distance"] for part in parts], nan=np.inf)
        winners = distances.argmin(0)
        merged = {k: np.array(v) for k, v in parts[0].items() if not k.startswith("curve")}
        for number in np.unique(winners):
            for key, column in merged.items():
                if column.ndim and key not in (*ONCE, *PROFILE):
                    merged[key] = np.where(winners == number, parts[number][key].T, column.T).T
        access = np.array([*self.levels, *[REPLAY] * len(self.entry["replays"])])
        return {key: column.copy() for key, column in merged.items()} | {
            "access": access[winners],
            "queries": np.sum([part["queries"] for part in parts], 0),
            "unsteady": np.any([part["unsteady"] for part in parts], 0),
        }
