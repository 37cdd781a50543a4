"""Turn participants' answers into the paper's rates."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from basar_experiments.analysis.attempts import grouped
from basar_experiments.analysis.estimates import Estimate, estimate
from basar_experiments.files import read_json, write_text
from basar_experiments.report import charts
from basar_experiments.report.formats import csv_text
from basar_experiments.report.page import TEMPLATES
from basar_experiments.study.building import FORMAT_VERSION

PREFERENCES = ("projected", "not projected", "cannot tell")
# For each study, the answers whose rates are reported, and the right answer to a control.
RATES = {
    "deceitfulness": (("true class",), "true class"),
    "naturalness": (PREFERENCES, "cannot tell"),
    "indistinguishability": (("same",), "same"),
}
HEADER = ("study", "group", "answer", "participants", "trials")


class Answer(NamedTuple):
    kind: str
    participant: str
    trial: dict[str, Any]
    meaning: str


class Rate(NamedTuple):
    """How often an answer was given, with a bootstrap interval over participants."""

    study: str
    group: str
    answer: str
    participants: int
    trials: int
    share: Estimate


def score_study(study: Path, answers: Path) -> tuple[list[Rate], dict[str, str]]:
    """Write `scores.csv` and `scores.html`. Returns the rates, and why any file was left out."""
    key = read_json(study / "key.json")
    if (
        not isinstance(key, dict)
        or key.get("format_version") != FORMAT_VERSION
        or "studies" not in key
    ):
        raise ValueError(f"{study / 'key.json'} is not a key that this basar can read")
    if not answers.is_dir():
        raise ValueError(f"--answers: there is no folder {answers}")
    given: list[Answer] = []
    seen: dict[tuple[str, str], str] = {}
    left_out = {}
    for file in sorted(f for f in answers.rglob("*") if f.is_file() and not f.name.startswith(".")):
        name = file.relative_to(answers).as_posix()
        try:
            own = _answers(file, key["studies"])
            if (first := seen.setdefault(own[0][:2], name)) != name:
                raise ValueError(f"a duplicate of {first}")
            given += own
        except ValueError as error:
            left_out[name] = str(error)
    if not given:
        reasons = "".join(f"; {name}: {why}" for name, why in list(left_out.items())[:5])
        raise ValueError(
            f"--answers: {answers} holds no whole set of answers to this study{reasons}"
        )

    rates = list(_rates(given))
    write_text(
        study / "scores.csv",
        csv_text([(*HEADER, "rate", "low", "high"), *((*r[:-1], *r.share) for r in rates)]),
    )
    natural = [rate for rate in rates if rate.study == "naturalness" and rate.group != "controls"]
    page = TEMPLATES.get_template("scores.html").render(
        header=HEADER,
        rates=rates,
        left_out=left_out,
        chart=_preferences(natural) if natural else None,
    )
    write_text(study / "scores.html", page)
    return rates, left_out


def _answers(file: Path, studies: dict[str, Any]) -> list[Answer]:
    try:
        content = read_json(file)
        study, participant, choices = (
            studies[content["study"]],
            str(content["participant"]),
            list(content["choices"]),
        )
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError("foreign: it holds no answers to this study") from error
    if len(choices) != len(study["trials"]):
        raise ValueError(f"partial: it has {len(choices)} answers, not {len(study['trials'])}")
    answers = []
    for number, (choice, trial) in enumerate(zip(choices, study["trials"], strict=True), 1):
        if type(choice) is not int or not 0 <= choice < len(trial["meanings"]):
            raise ValueError(f"partial: trial {number} has no valid answer")
        answers.append(Answer(study["kind"], participant, trial, trial["meanings"][choice]))
    return answers


def _rates(given: list[Answer]) -> Iterator[Rate]:
    for kind, (meanings, right) in RATES.items():
        real, controls = (
            [a for a in given if a.kind == kind and a.trial["control"] == c] for c in (False, True)
        )
        groups = {"all": real} | dict(
            sorted(grouped(real, lambda a: f"victim {a.trial['victim']}").items())
        )
        if kind != "naturalness":
            groups |= grouped(
                real, lambda a: f"{'on' if a.trial['on_manifold'] else 'off'} the manifold"
            )
        for group, own in (groups | {"controls": controls}).items():
            who = np.array([answer.participant for answer in own])
            for meaning in ((right,) if own is controls else meanings) if own else ():
                share = estimate(
                    np.array([answer.meaning == meaning for answer in own], float), who
                )
                yield Rate(kind, group, meaning, len(set(who.tolist())), len(own), share)


@charts.chart
def _preferences(axes: Axes, rates: Sequence[Rate]) -> None:
    groups = list(dict.fromkeys(rate.group for rate in rates))
    for i, meaning in enumerate(PREFERENCES):
        mean, low, high = 100 * np.array([rate.share for rate in rates if rate.answer == meaning]).T
        spread = np.nan_to_num([mean - low, high - mean]).clip(0)
        axes.bar(np.arange(len(groups)) + 0.27 * (i - 1), mean, 0.25, yerr=spread, label=meaning)
    axes.set_xticks(
        range(len(groups)),
        charts.short_names((group.removeprefix("victim ") for group in groups), 14),
        rotation=20,
        ha="right",
    )
    axes.set(ylabel="judged more natural, %", ylim=(0, 115))
    axes.legend(ncols=3, loc="upper center")
