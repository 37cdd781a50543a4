"""Put assessments that were made apart into one ranking."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from basar_experiments.assessing.assessment import Assessment
from basar_experiments.assessing.folder import distinct
from basar_experiments.report.runs import limits_agree
from basar_experiments.storage.run_folder import ASSESSMENT, ASSESSMENT_PLAN


def assessments_under(folder: Path) -> list[Path]:
    """At any depth, finished or not. An assessment's own folder holds that one alone."""
    found = sorted({f.parent for name in (ASSESSMENT, ASSESSMENT_PLAN) for f in folder.rglob(name)})
    return [folder] if folder in found else found


def merged(folder: Path) -> tuple[Assessment | None, list[str]]:
    """The largest group that can be compared, and why each other assessment is left out."""
    paths = assessments_under(folder)
    done = {path: Assessment.read(path) for path in paths if (path / ASSESSMENT).exists()}
    left_out = [f"{path} is not finished" for path in paths if path not in done]
    if not done:
        return None, left_out
    first = max(done, key=lambda a: sum(not _difference(done[a], b) for b in done.values()))
    group = []
    for path, assessment in done.items():
        if difference := _difference(done[first], assessment):
            left_out.append(f"{path} cannot be ranked with {first}: {difference}")
        else:
            group.append(assessment)
    victims = [victim for assessment in group for victim in assessment.victims]
    counts = Counter(victim.name for victim in victims)
    names = distinct(v.name + f" in {v.folder.name}" * (counts[v.name] > 1) for v in victims)
    victims = [replace(victim, name=name) for victim, name in zip(victims, names, strict=True)]
    radii = sorted({radius for assessment in group for radius in assessment.radii})
    return Assessment(victims, done[first].protocol, radii), left_out


def _difference(a: Assessment, b: Assessment) -> str | None:
    if a.protocol != b.protocol:
        return f"their protocols differ ({b.protocol['name']} and {a.protocol['name']})"
    for key in ("distance", "reject"):
        ours, theirs = (own.run.record["threat"][key] for own in (a, b))
        if ours != theirs:
            return f"--{key} is {theirs}, and not {ours}"
    if set(a.run.columns["names"]) != set(b.run.columns["names"]):
        return "their clips differ: give the same data, --split, --limit, --seed and --target"
    if a.clips_hash != b.clips_hash:
        return "their clips have the same names, but other motions or labels"
    if not np.array_equal(a.victims[0].best()["target"], b.victims[0].best()["target"]):
        return "their targets differ"
    return None if limits_agree(a.run, b.run) else "their joint limits differ"
