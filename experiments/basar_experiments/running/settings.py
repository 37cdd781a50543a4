"""Everything that decides a run's results."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

import basar_jax
from basar_jax.api import DEFAULT_QUERIES, DEFAULT_VOTES
from basar_jax.attacks import DEFAULT_ATTACK
from basar_victims import Inputs


@dataclass(frozen=True)
class Settings:
    """One field for each flag of `basar attack` that can change a result; see `run_flags.py`."""

    data: str
    victim: str
    frames: int | None = None
    protocol: str = "xsub"
    attack: str = DEFAULT_ATTACK
    surrogate: str | None = None
    queries: int = DEFAULT_QUERIES
    target: str | None = None
    clips: tuple[str, ...] | None = None
    limit: int | None = None
    split: str = "test"
    batch: int = 64
    chunk: int | None = None
    seed: int = 0
    project: bool = True
    start: str = "nearest"
    votes: int = DEFAULT_VOTES
    limits: str | None = None
    layout: str = Inputs.layout
    python: str | None = None
    iterations: int | None = None
    epsilon: float | None = None
    trunk_weight: float | None = None
    weights: tuple[float, ...] | None = None
    w: float | None = None

    @property
    def transfers(self) -> bool:
        return basar_jax.ATTACKS[self.attack].transfers

    def given(self) -> dict[str, Any]:
        """Those of the attack's own settings that have a value."""
        values = {name: getattr(self, name) for name in own_settings(self.attack)}
        return {name: value for name, value in values.items() if value is not None}


class Options(NamedTuple):
    """How a run is carried out. None of this changes its results."""

    expect_accuracy: float | None = None
    timeout: float = Inputs.timeout
    share: tuple[int, int] = (0, 1)


def own_settings(attack: str) -> set[str]:
    """The settings that are passed on to this attack."""
    return _fields(basar_jax.ATTACKS[attack]) & _fields(Settings)


def _fields(kind: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(kind) if field.init}
