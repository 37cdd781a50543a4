"""The flags that say how to read data, which every command that takes data has."""

from absl import flags

from basar_experiments.data import Dataset, read_dataset
from basar_experiments.data.evidence import skeleton_name
from basar_experiments.data.ntu import PROTOCOLS
from basar_experiments.data.repeats import REPEATS
from basar_experiments.messages import terminal
from basar_kinematics.formats.text import MAX_FRAMES
from basar_kinematics.masks import CHANNELS
from basar_kinematics.skeletons import BUILT_IN

OPTIONS = ("skeleton", "channels", "data_layout", "labels", "classes")
"""The flags that are keywords of `read_dataset`."""


def define(values: flags.FlagValues) -> None:
    words = "Resample every clip to this many frames. By default, clips are padded to one length."
    flags.DEFINE_integer("frames", None, words, 1, MAX_FRAMES, flag_values=values)
    flags.DEFINE_enum(
        "protocol", PROTOCOLS[0], PROTOCOLS, "Which of NTU's splits.", flag_values=values
    )
    words = "What the channels are; c is a confidence. By default, as the format has it."
    flags.DEFINE_enum("channels", None, list(CHANNELS), words, flag_values=values)
    for name, words in {
        "skeleton": f"How the joints are linked: a JSON file, or one of {', '.join(BUILT_IN)}.",
        "data_layout": "The axes of a plain array, such as NTVC, NCTVM or NT(MVC).",
        "labels": "A plain array's labels: a .npy, .pkl or .json list, or text with one to a line.",
        "classes": "A file of the classes' names, one to a line, in the order of their numbers.",
    }.items():
        flags.DEFINE_string(name, None, words, flag_values=values)


def require(values: flags.FlagValues, *names: str) -> None:
    for name in names:
        if not values[name].value:
            raise flags.Error(f"--{name} is required")


def read(values: flags.FlagValues, path: str) -> Dataset:
    options = {name: getattr(values, name) for name in OPTIONS}
    data = read_dataset(path, values.frames, values.protocol, **options)
    show_reading(data)
    return data


def show_reading(data: Dataset) -> None:
    """Print how the data was taken, and what was left out."""
    people, usual = len(data.skeleton.roots), " (the usual reading; --{} changes it)"
    skeleton = skeleton_name(data.skeleton) or f"as given, {len(data.skeleton)} joints"
    notes = {what: usual.format(what) * (what in data.assumed) for what in OPTIONS}
    terminal.say(
        f"Skeleton: {skeleton}{f', {people} people' * (people > 1)}{notes['skeleton']}. "
        f"Channels: {data.channels}{notes['channels']}."
    )
    for kind in data.repeats:
        terminal.say(f"Repeats: {REPEATS[kind]}. Only the motion itself may change.")
    for warning in data.warnings:
        terminal.warn(warning)
    if data.success is not None and not data.success.all():
        terminal.warn(
            f"{(~data.success).sum()} of {len(data)} clips were not fooled, and hold their original"
        )
    for name, reason in data.dropped.items():
        terminal.warn(f"{name}: {reason}", "dropped")
