"""Refuse a network that does not fit the data, before it gives a wrong figure."""

import re
from collections.abc import Sequence

from basar_victims.inputs import Inputs, one_person
from basar_victims.networks import Config

PLACEHOLDER = re.compile(r"A(\d{3})|(\d+)")  # NTU's action codes, from 1, or plain numbers


def check_sizes(config: Config, inputs: Inputs) -> None:
    parents, people = one_person(inputs.skeleton)
    sizes = {
        "joints a person": (config.joints, len(parents)),
        "channels": (config.channels, inputs.channels),
    }
    if people > config.people:
        sizes["people"] = (config.people, people)
    for what, (wanted, found) in sizes.items():
        if wanted != found:
            raise ValueError(f"the model takes {wanted} {what}, but the data has {found}")
    if config.parents != parents:
        raise ValueError(f"the model's parents are {config.parents}, but the data's are {parents}")
    if config.classes < len(inputs.classes):
        raise ValueError(
            f"the model has {config.classes} classes, but the data has {len(inputs.classes)}"
        )


def check_class_names(model: Sequence[str], data: Sequence[str]) -> None:
    """Names must agree with names, and numbers with numbers. A number says nothing of a name."""
    theirs, ours = [_number(name) for name in model], [_number(name) for name in data]
    from_0, from_1 = list(range(len(data))), list(range(1, len(data) + 1))
    if (theirs, ours) in ((from_0, from_1), (from_1, from_0)):
        return  # the same order, counted from 0 on one side and from 1 on the other
    for i, (a, b) in enumerate(zip(theirs, ours, strict=False)):
        comparable = (a is None) == (b is None)
        if comparable and (model[i] != data[i] if a is None else a != b):
            raise ValueError(
                f"the model's class {i} is {model[i]!r}, but the data's is {data[i]!r}"
            )


def _number(name: str) -> int | None:
    """The class that a placeholder stands for; None for a real name."""
    if not (found := PLACEHOLDER.fullmatch(name)):
        return None
    return int(found[1]) - 1 if found[1] else int(found[2])
