"""Flags from fields, and back to values."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import MISSING
from typing import Any

from absl import flags

from basar_experiments.fields import Field


def define(values: flags.FlagValues, fields: Mapping[str, Field], owner: str = "") -> None:
    """One flag for each field that has none yet. Its text is parsed by `fields.checked`."""
    for name, field in fields.items():
        if name in values:
            continue
        words = [f"{owner}:", field.help] if owner else [field.help]
        if field.choices:
            words.append(f"One of {', '.join(field.choices)}.")
        if field.default not in (None, "", MISSING):
            words.append(f"(default: {field.default})")
        definer: Any = flags.DEFINE_multi_string if field.repeats else flags.DEFINE_string
        definer = flags.DEFINE_bool if field.kind is bool else definer
        definer(name, None, " ".join(words), flag_values=values)


def given(values: flags.FlagValues, fields: Mapping[str, Field]) -> dict[str, Any]:
    """The texts of those flags that are set."""
    return {name: values[name].value for name in fields if values[name].value is not None}


def require(values: flags.FlagValues, *names: str) -> None:
    for name in names:
        if not values[name].value:
            raise flags.Error(f"--{name} is required")


@contextmanager
def as_flag_errors() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise flags.Error(str(error)) from error
