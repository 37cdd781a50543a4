"""basar assess --data=PATH --victim=KIND:WHERE --out=DIR

Says how robust each victim is, and which is harder to fool, by one fixed protocol. Repeat --victim
to compare several. If it is stopped, the same command goes on from where it was."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags

from basar_experiments.assessing import folder, page, protocol, stages
from basar_experiments.commands import data_flags, run_flags
from basar_experiments.commands.telling import show_assessment
from basar_experiments.messages import terminal
from basar_experiments.report.attempts import LEVELS
from basar_experiments.running.settings import READING, Options, Settings
from basar_experiments.running.sources import forget, load_experiment
from basar_experiments.storage.sweep_folder import victim_name

POSITIONAL = ()
SETTINGS = ("data", *READING, *folder.SHARED, "radius", "limits")
OPTIONS = ("victim", "out", "expect_accuracy", "chunk", "python", "timeout", "shard")
ONCE = ("data", "target", "seed")  # a sweep may repeat these
HELP = {
    "radius": "Give robust accuracy at these distances.",
    "limit": f"The size of the sample, balanced over the classes. (default: {protocol.CLIPS})",
}


def define(values: flags.FlagValues) -> None:
    every = flags.FlagValues()
    run_flags.define(every)
    for name in every:
        if name in (*SETTINGS, *OPTIONS):
            values[name] = flag = every[name]
            flag.help = HELP.get(name, flag.help.partition(";\n")[0] if name in ONCE else flag.help)
    words = "The most that the attacks may use. They take less if a victim gives less."
    flags.DEFINE_enum("access", LEVELS[-1], LEVELS, words, flag_values=values)
    run_flags.define_ray(values)


def main(values: flags.FlagValues) -> None:
    data_flags.require(values, "data", "victim", "out")
    given: dict[str, Any] = {name: values[name].value for name in SETTINGS}
    for name in ONCE:
        given[name], *others = dict.fromkeys(given[name] or [None])
        if others:
            raise flags.Error(f"--{name} is given more than once, but an assessment has one")
    given |= {"clips": run_flags.clips(values), "radius": run_flags.radii(values.radius)}
    given["target"] = None if given["target"] == "none" else given["target"]
    victims = [Settings(**given, victim=victim) for victim in values.victim]
    options, ray = run_flags.options(values), run_flags.ray(values)
    assess(victims, Path(values.out), values.access, options, ray)


def assess(
    victims: Sequence[Settings], out: Path, access: str, options: Options, ray: str | None = None
) -> None:
    forget()
    given = [(victim_name(own.victim), load_experiment(own, options)) for own in victims]
    data_flags.show_reading(given[0][1].data)
    if (assessment := stages.carry_out(given, out, access, options, ray)) is None:
        terminal.say("This share is done. The last one to finish goes on with the rest.")
        return
    show_assessment(assessment)
    terminal.say(f"Report: {page.write_report(assessment, out)}")
