"""A run's ingredients, as objects in memory."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial, wraps
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

import basar_jax
from basar_experiments.data import Dataset
from basar_experiments.data.dataset import Rows
from basar_experiments.messages.errors import naming
from basar_experiments.running import selection
from basar_experiments.running.attack_settings import fields_of, find_attack, resolved
from basar_experiments.running.settings import Settings
from basar_jax.answers import (
    BEST_RIVAL,
    NO_LABEL,
    NO_LABEL_CAUSE,
    Access,
    Answer,
    SurrogateError,
    VictimError,
    read_labels,
    read_output,
)
from basar_jax.chunks import Chunk
from basar_jax.goal import UNTARGETED, Goal
from basar_jax.inputs import check_distance
from basar_jax.memory import chunk_for, memory_of
from basar_jax.rules import MIN_QUERIES, check_budget
from basar_jax.victim import Query, Victim, ask, ask_host, check_access, guarded, on_host
from basar_kinematics import Manifold, fit_manifold, require_resolution
from basar_kinematics.manifold import dims_of
from basar_kinematics.upright import find_up
from basar_victims import Inputs, Loaded

Value = TypeVar("Value")
UP_SAMPLE = 128  # clips

_ask = eqx.filter_jit(ask)
_call = eqx.filter_jit(lambda victim, motions: victim(motions))


def inputs_for(data: Dataset, layout: str) -> Inputs:
    """What a victim must know of the data."""
    frames, _, channels = data.shape
    return Inputs(
        data.skeleton,
        frames,
        channels,
        data.prepared,
        layout,
        classes=data.classes,
        repeats=data.repeats,
    )


def per_dataset(function: Callable[[Dataset], Value]) -> Callable[[Dataset], Value]:
    """Remember a function's value for as long as its data set lives."""
    known = weakref.WeakKeyDictionary[Dataset, Value]()

    @wraps(function)
    def remembered(data: Dataset) -> Value:
        if data not in known:
            known[data] = function(data)
        return known[data]

    return remembered


@per_dataset
def fitted_limits(data: Dataset) -> Manifold:
    return fit_manifold(data.skeleton, *data.take(selection.examples(data)))


@per_dataset
def up_of(data: Dataset) -> tuple[float, ...]:
    """The direction away from the floor, as the format has it, or from a sample of the data."""
    if data.up is not None:
        return tuple(map(float, data.up))
    positions, mask = data.take(selection.sample(data, np.arange(len(data)), UP_SAMPLE, 0))
    x = positions[..., : dims_of(mask)]
    return tuple(find_up(data.skeleton, x, np.asarray(mask.any(-1) | x.any(-1))).tolist())


@dataclass(frozen=True, eq=False)
class Experiment:
    """A victim, data and settings. In `settings`, the names of files serve only for messages.

    Attributes:
        limits: By default they are fitted to the data.
        chunk: Rows per call of the victim.
    """

    settings: Settings
    data: Dataset
    victim: Loaded
    surrogate: Loaded | None = None
    limits: Manifold | None = None
    chunk: int | None = None
    _methods: dict[tuple[int, ...], basar_jax.Attack] = field(default_factory=dict, init=False)
    _chunks: dict[tuple[int, Access], Chunk] = field(default_factory=dict, init=False)

    def check(self) -> None:
        """Refuse bad settings, before any query."""
        settings = self.settings
        with naming("--votes"):
            check_budget(settings.queries, settings.votes)
        with naming(f"--distance={settings.distance}"):
            check_distance(self.attack, settings.distance)
        if self.reject is not None and self.reject in self.targets:
            raise ValueError(f"--reject={settings.reject} is a target too")
        if self.manifold.skeleton != self.data.skeleton:
            raise ValueError(
                f"{settings.limits}: its parents are {self.manifold.skeleton.parents}, but the "
                f"data's are {self.data.skeleton.parents}"
            )
        positions, mask = self.take(self.rows[: settings.batch])
        with naming(settings.data):
            require_resolution(positions, self.data.skeleton, mask)
        with self.blaming():
            check_access(self.victim.function, self.attack.needs)
        if not self.attack.distils:
            self.method([])

    @cached_property
    def attack(self) -> type[basar_jax.Attack]:
        return find_attack(self.settings.attack).kind

    @cached_property
    def rows(self) -> Rows:
        return selection.choose_clips(self.data, self.settings)

    @cached_property
    def reject(self) -> int | None:
        return selection.choose_reject(self.data, self.settings)

    @cached_property
    def targets(self) -> Int[np.ndarray, "clips"]:
        return selection.choose_targets(self.data, self.rows, self.settings)

    @property
    def shards(self) -> int:
        return -(-len(self.rows) // self.settings.batch)

    def places(self, shard: int) -> Rows:
        """Where a shard's clips stand among the run's."""
        return np.arange(len(self.rows))[shard * self.settings.batch :][: self.settings.batch]

    @cached_property
    def manifold(self) -> Manifold:
        with naming(self.settings.data):
            return self.limits or fitted_limits(self.data)

    @property
    def up(self) -> tuple[float, ...]:
        with naming(self.settings.data):
            return up_of(self.data)

    @cached_property
    def example_rows(self) -> Rows:
        """The training clips that the attack starts from, or learns from."""
        settings, attack = self.settings, self.attack
        one_class = settings.target not in (None, "random") and not attack.transfers
        rows = selection.examples(self.data, int(self.targets[0]) if one_class else None)
        affordable = max(1, len(self.rows) * (settings.queries - MIN_QUERIES))
        return selection.sample(self.data, rows, affordable, 0) if attack.distils else rows

    @cached_property
    def starts(self) -> basar_jax.Starts:
        rows = self.example_rows
        positions, mask = self.take(rows)
        return basar_jax.Starts(*map(jnp.asarray, (positions, self.data.labels[rows], mask)))

    def take(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        with naming(self.settings.data):
            return self.data.take(rows)

    def method(self, distilled: list[int]) -> basar_jax.Attack:
        """The attack. `distilled` is what the victim said about the examples, if it `distils`."""

        def examples() -> basar_jax.Starts:
            labels = jnp.array(distilled) if distilled else self.starts.labels
            return self.starts._replace(labels=labels)

        if tuple(distilled) not in self._methods:
            own = resolved(self.attack, dict(self.settings.own))
            own = {name: own[name] for name, f in fields_of(self.attack).items() if not f.fixed}
            own |= {"surrogate": self.surrogate.function} if self.surrogate else {}
            targets, key = (
                np.unique(self.targets).tolist(),
                jax.random.key(self.settings.seed % 2**31),
            )
            self._methods[tuple(distilled)] = self.attack.build(own, examples, targets, key)
        return self._methods[tuple(distilled)]

    def ask(
        self,
        motions: Float[np.ndarray, "rows frames joints channels"],
        access: Access = Access.LABELS,
        labels: Int[np.ndarray, "rows"] | None = None,
        victim: Victim | None = None,
        rivals: Int[np.ndarray, "rows"] | None = None,
    ) -> Answer:
        """The answers about these motions, in NumPy. Margins are of `rivals` against `labels`."""
        victim, size = victim or self.victim.function, min(self.settings.batch, len(self.data))
        known: Any = np.zeros(len(motions), np.int32) if labels is None else labels.astype(np.int32)
        aims: Any = np.full(len(motions), BEST_RIVAL) if rivals is None else rivals
        parts, chunk = [], self._chunk(victim, access)
        for at in range(0, len(motions), size):
            rows = np.arange(at, at + size)  # always as many, so that it compiles once
            live, rows = rows < len(motions), np.minimum(rows, len(motions) - 1)
            anywhere: Any = np.full(size, UNTARGETED, np.int32)
            goal = jax.tree.map(
                lambda a: np.broadcast_to(np.int32(a), size), Goal(known[rows], anywhere)
            )
            query = Query(motions[rows], live, goal, aims[rows].astype(np.int32))
            if on_host(victim):
                answer = ask_host(victim, query, access, chunk)
            else:
                answer = chunk.fitting(size, partial(_ask, victim, query, access))
            parts.append(jax.tree.map(lambda a, live=live: np.asarray(a)[live], answer))
        return jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)

    def output(self, motions: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The victim's labels, and its scores if it gives any."""
        victim = self.victim.function
        function = victim if on_host(victim) else partial(_call, victim)

        def about(rows: np.ndarray) -> np.ndarray:
            return read_output(guarded(function, motions[rows]), len(rows), np)

        chunk = self._chunk(victim, Access.SCORES)
        output = np.concatenate(chunk.in_parts(np.arange(len(motions)), about))
        scores = output.astype(float) if output.ndim == 2 else None
        return read_labels(output, len(motions), np), scores

    def _chunk(self, victim: Victim, access: Access) -> Chunk:
        if (key := (id(victim), access)) not in self._chunks:
            fitted = self.chunk or chunk_for(victim, self.data.shape, access, memory_of())
            self._chunks[key] = Chunk(fitted)
        return self._chunks[key]

    def labels_of(self, rows: Rows) -> Int[np.ndarray, "rows"]:
        """What the victim says about these clips."""
        found = []
        for part in np.split(rows, range(self.settings.batch, len(rows), self.settings.batch)):
            with self.blaming(sizes=True):
                found.append(labels := np.asarray(self.ask(self.take(part)[0]).label))
            if NO_LABEL in labels:
                name = str(self.data.names[part[labels.argmin()]])
                raise ValueError(
                    f"--victim={self.settings.victim}: {NO_LABEL_CAUSE}, for clip {name!r}"
                )
        return np.concatenate(found)

    @contextmanager
    def blaming(self, sizes: bool = False) -> Iterator[None]:
        """Name the model at fault. Its own complaint about `sizes` names only its side."""
        settings, people = self.settings, len(self.data.skeleton.roots)
        frames, joints, channels = self.data.shape
        ours = (
            f" (the data has {frames} frames, {people} × {joints // people} joints and {channels} "
            f"channels, as {settings.layout})"
        )
        try:
            yield
        except SurrogateError as error:
            raise ValueError(f"--surrogate={settings.surrogate}: {error}") from error
        except VictimError as error:
            raise ValueError(f"--victim={settings.victim}: {error}{ours * sizes}") from error
