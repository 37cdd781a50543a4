"""basar report DIR

Writes report.html, one page that works offline, for a run, a sweep, or any folder of runs."""

from pathlib import Path

from absl import flags

from basar_experiments.messages import terminal
from basar_experiments.report import write_gif, write_report

POSITIONAL = ("DIR",)


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "gif",
        None,
        "Instead, save the clip of this name as a GIF. DIR must be one run.",
        flag_values=values,
    )


def main(values: flags.FlagValues, folder: str) -> None:
    if values.gif is not None:
        terminal.say(f"GIF: {write_gif(Path(folder), values.gif)}")
    else:
        terminal.say(f"Report: {write_report(Path(folder))}")
