"""basar assess --data=PATH --victim=KIND:WHERE --out=DIR

Says how robust each victim is, and which is harder to fool, by one fixed protocol. Repeat --victim
to compare several. If it is stopped, the same command goes on from where it was."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from absl import flags

from basar_experiments.analysis.attempts import LEVELS
from basar_experiments.commands import data_flags, run_flags
from basar_experiments.commands.telling import show_question
from basar_experiments.messages import terminal
from basar_experiments.protocol import report, standard
from basar_experiments.protocol.stages import assess_all
from basar_experiments.runs.settings import Options, Settings
from basar_experiments.runs.sources import forget, load_experiment
from basar_experiments.runs.sweep_folder import victim_name

POSITIONAL = ()
HELP = {
    "radius": "Give robust accuracy at these distances.",
    "limit": f"The size of the sample, balanced over the classes. (default: {standard.CLIPS})",
    "batch": "Clips attacked at once.",
}
FIELDS = {n: field._replace(help=HELP.get(n, field.help)) for n, field in standard.CHOSEN.items()}


def define(values: flags.FlagValues) -> None:
    run_flags.define(values, FIELDS)
    for name in set(FIELDS) - {"victim"}:  # only a sweep may repeat these
        values[name].help = values[name].help.partition(";\n")[0]
    words = "The most that the attacks may use. They take less if a victim gives less."
    flags.DEFINE_enum("access", LEVELS[-1], LEVELS, words, flag_values=values)
    run_flags.define_ray(values)


def main(values: flags.FlagValues) -> None:
    run_flags.refuse_repeats(values, set(FIELDS) - {"victim"}, ", but an assessment has one")
    settings = run_flags.cells(values, FIELDS)[0]
    victims = [replace(settings, victim=victim) for victim in values.victim]
    assess(victims, Path(values.out), values.access, run_flags.options(values), values.ray)


def assess(
    victims: Sequence[Settings], out: Path, access: str, options: Options, ray: str | None = None
) -> None:
    forget()
    given = [(victim_name(own.victim), load_experiment(own, options)) for own in victims]
    data_flags.show_reading(given[0][1].data)
    if (assessment := assess_all(given, out, access, options, ray)) is None:
        terminal.say("This share is done. The last one to finish goes on with the rest.")
        return
    show_question(assessment.question)
    terminal.say(f"Report: {report.write_report(assessment, out)}")
