"""Find an attack by its name or its file. Its fields are its flags and its record."""

import dataclasses
import math
import types
import typing
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from basar_experiments.messages.errors import naming
from basar_jax import ATTACKS, Attack
from basar_victims.adapters import source

PLAIN = (bool, int, float, str)


class Found(NamedTuple):
    """An attack's class, and the user's file that it came from, if any."""

    kind: type[Attack]
    files: tuple[Path, ...] = ()


class Field(NamedTuple):
    """One setting of an attack.

    Attributes:
        kind: bool, int, float or str; with `many`, it is a tuple of those.
        fixed: Whether the attack allows only its default.
    """

    kind: type
    many: bool
    default: Any
    fixed: bool
    help: str
    low: float | None
    high: float | None


@lru_cache
def find_attack(text: str) -> Found:
    """A built-in attack, or a user's as `FILE.py:NAME` or `module:NAME`."""
    if text in ATTACKS:
        return Found(ATTACKS[text])
    with naming(f"--attack={text}"):
        if ":" not in text:
            raise ValueError(f"choose from {', '.join(ATTACKS)}, or give FILE.py:NAME")
        kind, file = source.find(text)
        if not (isinstance(kind, type) and issubclass(kind, Attack)):
            raise ValueError("it is not a subclass of basar_jax.Attack")
        if missing := sorted(kind.__abstractmethods__):
            raise ValueError(f"it lacks the methods {', '.join(missing)}")
    return Found(kind, (file,) if file else ())


def short_name(text: str) -> str:
    return text.rpartition(":")[2]


def takes_surrogate(kind: type[Attack]) -> bool:
    return any(field.name == "surrogate" for field in dataclasses.fields(kind))


def fields_of(kind: type[Attack]) -> dict[str, Field]:
    """The fields that can be written as text. Others, such as arrays, are for `Attack.build`."""
    hints, found = typing.get_type_hints(kind), {}
    for field in dataclasses.fields(kind):
        hint = hints[field.name]
        if typing.get_origin(hint) in (types.UnionType, typing.Union):
            hint = next(option for option in typing.get_args(hint) if option is not type(None))
        many = typing.get_origin(hint) is tuple
        if (item := typing.get_args(hint)[0] if many else hint) in PLAIN:
            about = field.metadata
            found[field.name] = Field(
                kind=item,
                many=many,
                default=field.default,
                fixed=not field.init,
                help=about.get("help", "A setting of the attack."),
                low=about.get("low"),
                high=about.get("high"),
            )
    return found


def parse(name: str, field: Field, text: str) -> Any:
    """A flag's text as its field's value."""
    try:
        values = [field.kind(word) for word in (text.split(",") if field.many else [text])]
    except ValueError:
        values = [math.nan]
    low, high = (-math.inf if field.low is None else field.low), field.high or math.inf
    if field.kind is not str and not all(math.isfinite(v) and low <= v <= high for v in values):
        wanted = "a whole number" if field.kind is int else "a finite number"
        wanted += f", {low:g} or more" * (low > -math.inf) + f", {high:g} at most" * (
            high < math.inf
        )
        raise ValueError(f"--{name} must be {wanted}{', for each between commas' * field.many}")
    return tuple(values) if field.many else values[0]


def resolved(kind: type[Attack], given: dict[str, Any]) -> dict[str, Any]:
    """Every setting's value: as given, or else its default."""
    values = {}
    for name, field in fields_of(kind).items():
        values[name] = field.default if field.fixed or given.get(name) is None else given[name]
        if values[name] is dataclasses.MISSING:
            raise ValueError(f"{kind.__name__} needs --{name}")
    return values


def traits(kind: type[Attack]) -> dict[str, Any]:
    """What a report needs to know of an attack, so that it never has to run a user's file."""
    fields = fields_of(kind)
    return {
        "access": kind.needs.name.lower(),
        "transfers": kind.transfers,
        "pooled": kind.pool_every > 0,
        "defaults": {
            name: field.default
            for name, field in fields.items()
            if not field.fixed and field.default is not dataclasses.MISSING
        },
    }
