"""Find an attack by its name or its file. Its fields are its flags and its record."""

import dataclasses
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from basar_experiments.fields import fields_of
from basar_experiments.messages.errors import naming
from basar_jax import ATTACKS, Attack
from basar_jax.attacks.transfer import Transfer
from basar_victims.adapters import source


class Found(NamedTuple):
    """An attack's class, and the user's file that it came from, if any."""

    kind: type[Attack]
    files: tuple[Path, ...] = ()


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


def needs_target(kind: type[Attack]) -> bool:
    return issubclass(kind, Transfer) and kind.needs_target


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
    return {
        "access": kind.needs.name.lower(),
        "transfers": issubclass(kind, Transfer),
        "pooled": kind.pool_every > 0,
        "defaults": {
            name: field.default
            for name, field in fields_of(kind).items()
            if not field.fixed and field.default is not dataclasses.MISSING
        },
    }
