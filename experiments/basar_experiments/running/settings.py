"""Everything that decides a run's results."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

from basar_experiments.running.attack_settings import find_attack, resolved
from basar_jax.attacks import DEFAULT_ATTACK
from basar_jax.memory import CPU_BATCH
from basar_jax.rules import DEFAULT_QUERIES, DEFAULT_VOTES
from basar_victims import Inputs


@dataclass(frozen=True)
class Settings:
    """One field for each flag of `basar attack` that can change a result; see `run_flags.py`.

    Attributes:
        own: Those of the attack's own settings that were given, as pairs of name and value.
        replay: A `results.npz` whose motions are the seeds, by clip name. A clip that it did not
            fool is skipped.
        spare_converged: Whether a larger budget goes only to the clips that have not converged.
    """

    data: str
    victim: str
    frames: int | None = None
    protocol: str = "xsub"
    skeleton: str | None = None
    channels: str | None = None
    data_layout: str | None = None
    labels: str | None = None
    classes: str | None = None
    attack: str = DEFAULT_ATTACK
    surrogate: str | None = None
    queries: int = DEFAULT_QUERIES
    distance: str = "l2"
    radius: tuple[float, ...] | None = None
    target: str | None = None
    reject: str | None = None
    clips: tuple[str, ...] | None = None
    limit: int | None = None
    split: str = "test"
    batch: int = CPU_BATCH
    seed: int = 0
    votes: int = DEFAULT_VOTES
    limits: str | None = None
    layout: str = Inputs.layout
    own: tuple[tuple[str, Any], ...] = ()
    replay: str | None = None
    spare_converged: bool = False

    def record(self) -> dict[str, Any]:
        """The settings by their flags' names, with every one of the attack's."""
        common = {name: getattr(self, name) for name in COMMON}
        return common | resolved(find_attack(self.attack).kind, dict(self.own))


NOT_FLAGS = ("own", "replay", "spare_converged")
COMMON = tuple(field.name for field in dataclasses.fields(Settings) if field.name not in NOT_FLAGS)
READING = ("frames", "protocol", "skeleton", "channels", "data_layout", "labels", "classes")


class Options(NamedTuple):
    """How a run is carried out. None of this is part of what the run is."""

    expect_accuracy: float | None = None
    timeout: float = Inputs.timeout
    python: str | None = None
    chunk: int | None = None
    share: tuple[int, int] = (0, 1)
