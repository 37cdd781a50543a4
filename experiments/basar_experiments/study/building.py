"""Write the studies' pages, and the key that participants must not see."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from basar_experiments.analysis.attempts import grouped
from basar_experiments.files import write_json, write_text
from basar_experiments.report.page import TEMPLATES
from basar_experiments.report.runs import find_runs
from basar_experiments.report.scenes import Scene, for_player, scenes_of
from basar_experiments.study import trials
from basar_experiments.study.names import button_names
from basar_experiments.study.trials import Sample, Trial

FORMAT_VERSION = 1
SECONDS = 6.0
MOST_FRAMES = 600  # more than in a report: skipped frames would hide jitter from participants
DITHER = 2 / 32767  # unseen, but no two motions in a page's source are the same


class Design(NamedTuple):
    choose: Callable[..., list[Trial]]
    trials: int
    plays: int
    question: str
    captions: tuple[str, ...]


class Built(NamedTuple):
    """Each study's trials, less its controls, and the fooled clips that lack class names."""

    trials: dict[str, int]
    unnamed: int


DESIGNS = {
    "deceitfulness": Design(
        trials.deceitfulness, 45, 1, "Which label describes the motion best?", ("",)
    ),
    "naturalness": Design(
        trials.naturalness, 60, 2, "Which motion looks more natural?", ("Left", "Right")
    ),
    "indistinguishability": Design(
        trials.indistinguishability,
        60,
        2,
        "Can you see any difference between the two motions?",
        ("The original", ""),
    ),
}


def build_study(
    folder: Path,
    out: Path,
    attack: str | None,
    count: int | None,
    seconds: float,
    seed: int,
    classes: Path | None = None,
) -> Built:
    """Build from the runs under `folder`. `classes` is a file of class names, one a line."""
    if out.exists() and any(out.iterdir()):
        raise ValueError(f"--out: {out} is not empty: choose a new folder")
    by_attack = grouped(find_runs(folder)[0], lambda run: run.settings["attack"])
    if attack not in by_attack and (attack or len(by_attack) > 1):
        raise ValueError(f"--attack: a study is of one attack: choose from {', '.join(by_attack)}")
    runs = by_attack[attack or next(iter(by_attack))]
    samples = [
        Sample(run, int(row), names)
        for run, names in zip(runs, button_names(runs, classes), strict=True)
        for row in np.flatnonzero(run.columns["success"])
    ]
    if not samples:
        raise ValueError(f"{folder}: no clip was fooled, so there is nothing to show")

    (out / "pages").mkdir(parents=True)
    keys: dict[str, Any] = {}
    for number, (kind, design) in enumerate(DESIGNS.items()):
        rng = np.random.default_rng([seed, number])
        chosen = design.choose(samples, count or design.trials, rng)
        if not chosen:
            continue
        chosen = [chosen[i] for i in rng.permutation(len(chosen))]
        scenes = _scenes([sample for trial in chosen for sample, _ in trial.shown])
        public: dict[str, Any] = {"seconds": seconds, "plays": design.plays}
        public["trials"] = [
            {"options": trial.options, "scene": _staged(trial, scenes, rng)} for trial in chosen
        ]
        identity = hashlib.sha256(json.dumps(public).encode()).hexdigest()[:16]
        study = public | {"format_version": FORMAT_VERSION, "study": identity}
        page = TEMPLATES.get_template("study.html").render(study=study, design=design)
        write_text(out / "pages" / f"{kind}.html", page)
        keys[identity] = {"kind": kind, "trials": [_key(trial) for trial in chosen]}
    write_json(out / "key.json", {"format_version": FORMAT_VERSION, "seed": seed, "studies": keys})
    sizes = {
        key["kind"]: sum(not trial["control"] for trial in key["trials"]) for key in keys.values()
    }
    unnamed = sum(not sample.class_names for sample in samples)
    return Built({kind: sizes.get(kind, 0) for kind in DESIGNS}, unnamed)


def _scenes(samples: list[Sample]) -> dict[Sample, Scene]:
    scenes: dict[Sample, Scene] = {}
    for run, own in grouped(samples, lambda sample: sample.run).items():
        rows = [sample.row for sample in own]
        scenes.update(zip(own, scenes_of(run, rows, MOST_FRAMES), strict=True))
    return scenes


def _staged(trial: Trial, scenes: dict[Sample, Scene], rng: np.random.Generator) -> dict[str, Any]:
    """A trial's motions in one scene. A clip is framed by its original, so alike in every run."""
    motions = np.stack([scenes[sample].motions[which] for sample, which in trial.shown])
    return for_player(
        scenes[trial.shown[0][0]]._replace(
            motions=motions + rng.uniform(-DITHER, DITHER, motions.shape)
        )
    )


def _key(trial: Trial) -> dict[str, Any]:
    sample = trial.shown[-1][0]
    about = {"victim": sample.run.victim, "clip": str(sample.names), "on_manifold": sample.valid}
    return about | {"control": trial.control, "meanings": trial.meanings}
