"""Load what a run needs, and attack one shard of its clips."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import basar_jax
from basar_experiments.data import Dataset, read_dataset
from basar_experiments.data.dataset import Rows, body_sizes
from basar_experiments.messages.errors import naming
from basar_experiments.running import selection
from basar_experiments.running.settings import Settings
from basar_experiments.storage.files import fingerprint
from basar_jax.driver import Search
from basar_jax.referee import MIN_QUERIES
from basar_jax.victim import NO_LABEL, HostVictim, SurrogateError, Victim, VictimError
from basar_kinematics import Manifold, fit_manifold, read_limits
from basar_victims import Inputs, load_victim
from basar_victims.loading import Loaded

NO_LABEL_CAUSE = "returned NaN, or a label that is no class number"

# The cells of a sweep share their data and victims, and with them their compiled code.
_dataset = lru_cache(maxsize=1)(read_dataset)
_victim = lru_cache(maxsize=2)(load_victim)
_host = lru_cache(maxsize=1)(basar_jax.host_victim)
_predict = eqx.filter_jit(basar_jax.predict)


@lru_cache(maxsize=1)
def _fitted(data: Dataset) -> Manifold:
    return fit_manifold(data.skeleton, *data.take(selection.examples(data)))


@lru_cache(maxsize=1)
def _data_fingerprint(data: Dataset) -> str:
    return fingerprint(data.files)


@lru_cache(maxsize=1)
def _student(experiment: "Experiment", labels: tuple[int, ...]) -> basar_jax.MTS:
    answered = experiment.starts._replace(labels=jnp.array(labels))
    key = jax.random.key(experiment.settings.seed % 2**31)
    return basar_jax.train_mts(answered, np.unique(experiment.targets).tolist(), key)


def forget() -> None:
    """Let go of what was loaded, so that files are read anew."""
    for cache in (_dataset, _victim, _host, _fitted, _data_fingerprint, _student):
        cache.cache_clear()


@dataclass(frozen=True)
class Experiment:
    """A run's ingredients, each loaded when it is first needed."""

    settings: Settings
    timeout: float = Inputs.timeout

    @cached_property
    def data(self) -> Dataset:
        return _dataset(self.settings.data, self.settings.frames, self.settings.protocol)

    @cached_property
    def rows(self) -> Rows:
        return selection.choose_clips(self.data, self.settings)

    @cached_property
    def targets(self) -> np.ndarray:
        return selection.choose_targets(self.data, self.rows, self.settings)

    @property
    def shards(self) -> int:
        return -(-len(self.rows) // self.settings.batch)

    def places(self, shard: int) -> Rows:
        """Where a shard's clips stand among the run's."""
        return np.arange(len(self.rows))[shard * self.settings.batch :][: self.settings.batch]

    @property
    def victim_flag(self) -> str:
        return f"--victim={self.settings.victim}"

    @cached_property
    def loaded(self) -> Loaded:
        with naming(self.victim_flag):
            return self._load(self.settings.victim)

    @cached_property
    def surrogate(self) -> Loaded | None:
        if self.settings.surrogate is None:
            return None
        with naming(f"--surrogate={self.settings.surrogate}"):
            if not (loaded := self._load(self.settings.surrogate)).traceable:
                raise ValueError("it runs outside JAX, but a surrogate must have gradients")
        return loaded

    def _load(self, text: str) -> Loaded:
        data, settings = self.data, self.settings
        frames, _, channels = data.shape
        python = settings.python or sys.executable
        loaded = _victim(
            text,
            Inputs(
                data.skeleton,
                frames,
                channels,
                data.prepared,
                settings.layout,
                python,
                self.timeout,
            ),
        )
        for i, (theirs, ours) in enumerate(zip(loaded.classes or (), data.classes, strict=False)):
            if theirs != ours and str(i) not in (theirs, ours):
                raise ValueError(f"the model's class {i} is {theirs!r}, but the data's is {ours!r}")
        return loaded

    @property
    def victim(self) -> Victim:
        return self.loaded.function if self.loaded.traceable else _host(self.loaded.function)

    @cached_property
    def manifold(self) -> Manifold:
        if self.settings.limits is None:
            with naming(self.settings.data):
                return _fitted(self.data)
        with naming(self.settings.limits):
            manifold = read_limits(self.settings.limits)
            if manifold.skeleton != self.data.skeleton:
                raise ValueError(
                    f"its parents are {manifold.skeleton.parents}, but the data's are "
                    f"{self.data.skeleton.parents}"
                )
        return manifold

    @cached_property
    def example_rows(self) -> Rows:
        """The training clips that the attack starts from, or learns from."""
        settings = self.settings
        one_class = settings.target not in (None, "random") and not settings.transfers
        rows = selection.examples(self.data, int(self.targets[0]) if one_class else None)
        if settings.attack == "mts":  # each costs a query, which is charged to the clips
            return selection.sample(
                self.data, rows, max(1, len(self.rows) * (settings.queries - MIN_QUERIES)), 0
            )
        return rows

    @cached_property
    def starts(self) -> basar_jax.Starts:
        rows = self.example_rows
        with naming(self.settings.data):
            positions, mask = self.data.take(rows)
        parts = positions, self.data.labels[rows], None if mask.all() else mask
        return basar_jax.Starts(*jax.tree.map(jnp.asarray, parts))

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        limits = [Path(self.settings.limits)] if self.settings.limits else []
        return {
            "data": _data_fingerprint(self.data),
            "victim": fingerprint(self.loaded.files),
            "limits": fingerprint(limits),
            "surrogate": fingerprint(self.surrogate.files if self.surrogate else ()),
        }

    def method(self, distilled: list[int]) -> basar_jax.Attack:
        """The attack. `distilled` is what the victim said about the examples, if it is `mts`."""
        settings = self.settings
        if settings.attack == "mts":
            return _student(self, tuple(distilled))
        given = settings.given() | (
            {"surrogate": self.surrogate.function} if self.surrogate else {}
        )
        return basar_jax.ATTACKS[settings.attack](**given)

    def labels_of(self, rows: Rows) -> np.ndarray:
        """What the victim says about these clips."""
        size, found = min(self.settings.batch, len(rows)), []
        for at in range(0, len(rows), size):
            part = rows[at : at + size]
            with naming(self.settings.data):
                motions = self.data.take(np.resize(part, size)).positions
            labels = self._ask(motions, np.arange(size) < len(part))
            if NO_LABEL in labels:
                name = str(self.data.names[part[labels.argmin()]])
                raise ValueError(f"{self.victim_flag}: {NO_LABEL_CAUSE}, for clip {name!r}")
            found.append(labels)
        return np.concatenate(found)

    def _ask(self, motions: np.ndarray, live: np.ndarray) -> np.ndarray:
        victim = self.victim
        try:
            if isinstance(victim, HostVictim):
                return victim.labels(motions, live)[live]
            return np.asarray(_predict(victim, motions, live, self.settings.chunk))[live]
        except VictimError as error:
            # A model's own complaint about sizes names only its side.
            (frames, joints, channels), people = self.data.shape, len(self.data.skeleton.roots)
            raise ValueError(
                f"{self.victim_flag}: {error} (the data has {frames} frames, {people} × "
                f"{joints // people} joints and {channels} channels, as {self.settings.layout})"
            ) from error

    def attack(
        self,
        shard: int,
        plan: dict[str, Any],
        resume: Callable[[Search], Search],
        watch: Callable[[Search], None],
    ) -> dict[str, np.ndarray]:
        """One shard's rows of `results.npz`. It is a pure function of the settings."""
        settings, data, places = self.settings, self.data, self.places(shard)
        # Every shard has one size, so a run compiles once. Each device takes an equal part.
        devices = jax.local_devices()[: len(self.rows)]
        size = -(-len(self.places(0)) // len(devices)) * len(devices)
        filled = np.resize(places, size)
        rows, manifold, starts = self.rows[filled], self.manifold, self.starts
        with naming(settings.data):
            motions, mask = data.take(rows)

        def check(search: Search) -> None:
            if (broken := np.asarray(search.ledgers.status) == basar_jax.Status.VICTIM_ERROR).any():
                raise VictimError(
                    f"{NO_LABEL_CAUSE}, near clip {str(data.names[rows[broken.argmax()]])!r}"
                )
            watch(search)

        keys = jax.random.wrap_key_data(
            jnp.asarray(selection.draws(data.names[rows], settings.seed, "attack")),
            impl="threefry2x32",
        )
        try:
            result = basar_jax.run(
                self.victim,
                motions,
                data.labels[rows],
                manifold=manifold,
                key=keys,
                starts=starts,
                method=self.method(plan["distilled"]),
                queries=settings.queries,
                target=self.targets[filled],
                mask=mask,
                votes=settings.votes,
                chunk=settings.chunk,
                active=np.arange(size) < len(places),
                unsteady=plan["unsteady"],
                devices=devices,
                resume=resume,
                watch=check,
            )
        except SurrogateError as error:
            raise ValueError(f"--surrogate={settings.surrogate}: {error}") from error
        except VictimError as error:
            raise ValueError(f"{self.victim_flag}: {error}") from error
        given = {
            "names": data.names[rows],
            "original": motions,
            "mask": mask,
            "label": data.labels[rows],
        }
        given |= {
            "target": self.targets[filled],
            "body_size": body_sizes(motions, mask, data.skeleton),
        }
        columns = given | _columns(result, manifold)
        each, extra = divmod(len(plan["distilled"]), len(self.rows))
        columns["queries"] = columns["queries"] + each + (filled < extra)
        return {key: np.asarray(column)[: len(places)] for key, column in columns.items()}


def _columns(result: basar_jax.Result, manifold: Manifold) -> dict[str, Any]:
    """A result under the names of `results.npz`. What was not measured is NaN, never 0."""
    columns = jax.tree.map(np.asarray, result._asdict())
    metrics, status = columns.pop("metrics")._asdict(), columns["status"]
    columns = {k: v for k, v in columns.items() if v is not None and k != "curve_queries"}
    on_manifold = metrics.pop("on_manifold") & columns["success"]
    measured = columns["success"] | (status == basar_jax.Status.MISCLASSIFIED)
    columns |= {
        name: np.where(measured, value.T, np.float32("nan")).T for name, value in metrics.items()
    }
    columns["on_manifold"] = on_manifold
    if not manifold.layout.limited:
        columns["on_manifold"] = columns["delta_alpha"] = np.full(len(status), np.nan, np.float32)
    return columns | {"status": np.array([s.name.lower() for s in basar_jax.Status])[status]}
