"""basar study build RUNS --out=STUDY
basar study score STUDY --answers=DIR

build makes the paper's three perceptual studies from the finished runs under RUNS. Give
participants the files in STUDY/pages, and keep STUDY/key.json from them. score reads the answers
that they send back."""

from pathlib import Path

from absl import flags

from basar_experiments.commands.field_flags import require
from basar_experiments.messages import terminal
from basar_experiments.report.wording import with_interval
from basar_experiments.study import build_study, score_study
from basar_experiments.study.building import DESIGNS, SECONDS
from basar_experiments.study.scoring import HEADER

POSITIONAL = ("build|score", "DIR")


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("out", None, "build: the folder for the study.", flag_values=values)
    flags.DEFINE_string(
        "attack", None, "build: the attack, if the runs have several.", flag_values=values
    )
    flags.DEFINE_string(
        "classes", None, "build: a file of class names, one a line.", flag_values=values
    )
    flags.DEFINE_integer(
        "trials",
        None,
        "build: trials in each study. By default 45, 60 and 60.",
        1,
        flag_values=values,
    )
    flags.DEFINE_float(
        "seconds",
        SECONDS,
        "build: how long one play lasts, at least.",
        0.01,
        600,
        flag_values=values,
    )
    flags.DEFINE_integer(
        "seed", 0, "build: the seed for clips, order and sides.", 0, flag_values=values
    )
    flags.DEFINE_string("answers", None, "score: the folder of answer files.", flag_values=values)


def main(values: flags.FlagValues, action: str, folder: str) -> None:
    if action == "build":
        _build(values, Path(folder))
    elif action == "score":
        _score(values, Path(folder))
    else:
        raise flags.Error(f"basar study takes build or score, not {action!r}")


def _build(values: flags.FlagValues, runs: Path) -> None:
    require(values, "out")
    out = Path(values.out)
    classes = Path(values.classes) if values.classes else None
    built = build_study(
        runs, out, values.attack, values.trials, values.seconds, values.seed, classes
    )
    for kind, count in built.trials.items():
        if count:
            terminal.say(f"{out / 'pages' / kind}.html: {count} trials, and controls")
        if kind == "deceitfulness" and built.unnamed:
            outcome = f"leaves out {built.unnamed} fooled clips" if count else "is not built"
            terminal.warn(
                f"{kind} {outcome}: its buttons need class names, not numbers: "
                "give --classes=FILE, with a name for each class on a line of its own"
            )
        elif count < (wanted := values.trials or DESIGNS[kind].trials):
            need = (
                "clips fooled both with projection and with --noproject"
                if kind == "naturalness"
                else "fooled clips"
            )
            terminal.warn(f"{kind} has {count} trials, not {wanted}: it needs more {need}")
    terminal.say(f"Keep {out / 'key.json'} from participants")


def _score(values: flags.FlagValues, study: Path) -> None:
    require(values, "answers")
    rates, left_out = score_study(study, Path(values.answers))
    for name, why in left_out.items():
        terminal.warn(f"{name}: {why}", "left out")
    terminal.table(
        (*HEADER, "rate"), [(*r[:-1], with_interval("success_rate", r.share)) for r in rates]
    )
    terminal.say(f"Scores: {study / 'scores.html'}")
