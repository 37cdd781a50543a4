"""The flags that say how to read data, which every command that takes data has."""

from absl import flags

from basar_experiments.data import Dataset, read_dataset
from basar_experiments.data.ntu import PROTOCOLS
from basar_experiments.messages import terminal
from basar_kinematics.formats.text import MAX_FRAMES


def define(values: flags.FlagValues) -> None:
    words = "Resample every clip to this many frames. By default, clips are padded to one length."
    flags.DEFINE_integer("frames", None, words, 1, MAX_FRAMES, flag_values=values)
    flags.DEFINE_enum(
        "protocol", PROTOCOLS[0], PROTOCOLS, "Which of NTU's splits.", flag_values=values
    )


def require(values: flags.FlagValues, *names: str) -> None:
    for name in names:
        if not values[name].value:
            raise flags.Error(f"--{name} is required")


def read(values: flags.FlagValues, path: str) -> Dataset:
    data = read_dataset(path, values.frames, values.protocol)
    show_dropped(data)
    return data


def show_dropped(data: Dataset) -> None:
    for name, reason in data.dropped.items():
        terminal.warn(f"{name}: {reason}", "dropped")
