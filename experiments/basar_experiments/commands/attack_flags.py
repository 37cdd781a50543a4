"""The flags that come from the attacks' own fields."""

from collections.abc import Mapping, Sequence
from typing import Any

from absl import flags

from basar_experiments.running.attack_settings import Field, fields_of, find_attack, parse
from basar_experiments.running.settings import COMMON, Options
from basar_jax import ATTACKS, Attack

EVERY_ATTACKS = fields_of(Attack)  # type: ignore[type-abstract]
TAKEN = {*COMMON, *Options._fields, "out", "shard", "ray", "dry_run", "traceback", "help"}


def define(values: flags.FlagValues, attacks: Mapping[str, type[Attack]]) -> None:
    """One flag for each field. Attacks whose fields have one name share its flag."""
    for attack, kind in attacks.items():
        for name, field in fields_of(kind).items():
            if name in TAKEN:
                raise flags.Error(
                    f"--attack={attack}: rename its field {name!r}, a flag of basar's"
                )
            if name not in values:
                owner = "" if name in EVERY_ATTACKS else f"{attack}: "
                default = "" if field.default is None else f" (default: {field.default})"
                definer: Any = flags.DEFINE_bool if field.kind is bool else flags.DEFINE_string
                definer(name, None, owner + field.help + default, flag_values=values)


def define_users(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    """Add the flags of the users' attacks that these arguments name."""
    early = flags.FlagValues()
    flags.DEFINE_multi_string("attack", [], "The attacks.", flag_values=early)
    early(["basar", *arguments], known_only=True)
    define(values, {name: find_attack(name).kind for name in early.attack})


def given(
    values: flags.FlagValues, attacks: Mapping[str, type[Attack]]
) -> dict[str, tuple[tuple[str, Any], ...]]:
    """For each attack, those of its settings that have a flag set."""
    fields = {attack: fields_of(kind) for attack, kind in attacks.items()}
    for attack, kind in ATTACKS.items():
        for name in fields_of(kind):
            if values[name].value is not None and not any(name in own for own in fields.values()):
                raise flags.Error(f"--{name} is a setting of --attack={attack}")
    return {
        attack: tuple(
            (name, _value(values, name, field))
            for name, field in own.items()
            if values[name].value is not None and not field.fixed
        )
        for attack, own in fields.items()
    }


def shared(values: flags.FlagValues) -> dict[str, Any]:
    """The built-in attacks' flags, for a sweep's record. A cell's record has any others."""
    fields = {name: f for kind in ATTACKS.values() for name, f in fields_of(kind).items()}
    unset = dict.fromkeys(fields) | {n: f.default for n, f in EVERY_ATTACKS.items()}
    return {
        name: unset[name] if values[name].value is None else _value(values, name, field)
        for name, field in fields.items()
    }


def _value(values: flags.FlagValues, name: str, field: Field) -> Any:
    value: Any = values[name].value
    try:
        return value if isinstance(value, bool) else parse(name, field, value)
    except ValueError as error:
        raise flags.Error(str(error)) from error
