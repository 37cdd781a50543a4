"""The `basar` command."""

import importlib
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version
from types import FrameType

from absl import flags

from basar_experiments.commands.arguments import expanded
from basar_experiments.messages.errors import EXPECTED, describe
from basar_experiments.messages.terminal import escape_unencodable, warn
from basar_experiments.process import prepare_process

COMMANDS = {
    "demo": "make some motion, train two small recognisers and assess them",
    "assess": "say how robust recognisers are, by one fixed protocol",
    "attack": "attack a recogniser on a data set",
    "sweep": "attack every combination of data, victims, attacks, targets and seeds",
    "report": "write the report on runs, or merge assessments into one ranking",
    "train": "train a recogniser",
    "convert": "convert a data set, or a run's results, to another format",
    "study": "build perceptual studies from finished runs, and score the answers",
}


class Terminated(BaseException):
    """SIGTERM, raised so that work in hand is saved as it is on Ctrl-C."""


def main(arguments: Sequence[str] | None = None) -> int:
    escape_unencodable()
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name == "--version":
        print(f"basar {version('basar-jax')}")
        return 0
    if name in ("--help", "-h", "help"):
        print("usage: basar COMMAND [--help] [FLAGS]\n")
        print("\n".join(f"  {command:9}{purpose}" for command, purpose in COMMANDS.items()))
        return 0
    if name not in COMMANDS:
        warn(f"unknown command {name!r}: choose from {', '.join(COMMANDS)}", "error")
        return 2

    prepare_process()
    command = importlib.import_module(f"basar_experiments.commands.{name}")
    values = flags.FlagValues()
    command.define(values)
    flags.DEFINE_bool("traceback", False, "Show where an error arose.", flag_values=values)
    before = signal.signal(signal.SIGTERM, _terminate)
    try:
        rest = expanded(rest)
        if hasattr(command, "define_from"):  # flags that depend on others
            command.define_from(values, rest)
        if {"--help", "-h"} & set(rest):
            print(f"{command.__doc__}\n\n{help_text(values)}")
            return 0
        positional = values(["basar", *rest])[1:]
        if len(positional) != len(command.POSITIONAL):
            wanted = " ".join(command.POSITIONAL) or "only flags, as in --name=value"
            raise flags.Error(f"basar {name} takes {wanted}; got {positional or 'nothing'}")
        return command.main(values, *positional) or 0
    except flags.Error as error:
        warn(error, "error")
        return 2
    except (KeyboardInterrupt, Terminated) as stop:
        warn("the same command goes on from what was saved", "stopped")
        return 130 if isinstance(stop, KeyboardInterrupt) else 143
    except EXPECTED as error:
        if "--traceback" in rest:
            raise
        warn(describe(error), "error")
        return 1
    finally:
        signal.signal(signal.SIGTERM, before)


def help_text(values: flags.FlagValues) -> str:
    lines = []
    for name in values:
        flag = values[name]
        shown = f"--[no]{name}" if flag.boolean else f"--{name}"
        default = "" if flag.default is None else f" (default: {flag.default_as_str})"
        words = flag.help.replace(
            ";\n    repeat this option to specify a list of values", " May repeat."
        )
        lines.append(f"  {shown}\n{flags.text_wrap(words + default, indent=' ' * 6)}")
    return "\n".join(lines)


def _terminate(number: int, frame: FrameType | None) -> None:
    raise Terminated


if __name__ == "__main__":
    sys.exit(main())
