"""A run on disk: its plan, its shards while it is unfinished, and then its results.

Every file is written under another name and renamed, so what exists is whole. `run.json` comes
last, and marks the run as finished.
"""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from filelock import BaseFileLock, FileLock

from basar_experiments.messages.errors import naming
from basar_experiments.storage.files import Arrays, read_json, write_arrays
from basar_jax.driver import Search
from basar_victims.loading import kind_and_function

FORMAT_VERSION = 1
OWN_FILES = (
    "plan.json",
    "run.json",
    "results.npz",
    "limits.json",
    "report.html",
    "table.csv",
    "table.tex",
    "clips.csv",
    "sweep.json",
    "shards",
)
# These may move, so their files are compared instead.
BY_CONTENT = ("data", "victim", "surrogate", "limits")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def finished(self) -> bool:
        return (self.path / "run.json").exists()

    @property
    def results(self) -> Arrays:
        with naming(self.path / "results.npz"):
            return Arrays(self.path / "results.npz")

    def lock(self) -> BaseFileLock:
        """Held while the plan or the results are written. A killed process lets go of it."""
        self.path.mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / ".lock")

    def record(self) -> dict[str, Any] | None:
        """`run.json`, or else the plan of an unfinished run, or else nothing."""
        for name in ("plan.json", "run.json"):  # in the order in which one gives way to the other
            try:
                record = read_json(self.path / name)
            except FileNotFoundError:
                continue
            if name == "plan.json" and self.finished:
                continue
            if not isinstance(record, dict) or not {
                "format_version",
                "settings",
                "fingerprints",
            } <= set(record):
                raise ValueError(f"{self.path / name} was not written by basar")
            if record["format_version"] > FORMAT_VERSION:
                raise ValueError(
                    f"{self.path} has format {record['format_version']}, which needs a newer basar"
                )
            return record
        return None

    def own_record(
        self, settings: dict[str, Any], fingerprints: dict[str, str]
    ) -> dict[str, Any] | None:
        """The record of this very run, if it was begun here. Another run's folder is refused."""
        record = self.record()
        if record is None:
            self.refuse_if_used()
            return None
        now, was = (_comparable(s) for s in (json.loads(json.dumps(settings)), record["settings"]))
        differences = [
            f"--{key} was {was.get(key)}, now {now[key]}" for key in now if was.get(key) != now[key]
        ]
        differences += [
            f"the {key} file differs"
            for key in fingerprints
            if record["fingerprints"].get(key) != fingerprints[key]
        ]
        if differences:
            raise ValueError(
                f"--out: {self.path} holds another run ({'; '.join(differences)}): choose a new "
                "folder"
            )
        return record

    def refuse_if_used(self) -> None:
        if any((self.path / name).exists() for name in OWN_FILES):
            raise ValueError(f"--out: {self.path} holds another run: choose a new folder")

    def shard_file(self, shard: int, suffix: str = ".npz") -> Path:
        return self.path / "shards" / f"{shard:06}{suffix}"

    def has(self, shard: int) -> bool:
        # In this order, because the shards are cleared away after `run.json` is written.
        return self.shard_file(shard).exists() or self.finished

    def shard_lock(self, shard: int) -> BaseFileLock:
        """Keeps two processes from paying for the same shard. Results do not depend on it."""
        return FileLock(self.shard_file(shard, ".lock"))

    def save_shard(self, shard: int, columns: Mapping[str, np.ndarray]) -> None:
        write_arrays(self.shard_file(shard), columns)
        self.shard_file(shard, ".state").unlink(missing_ok=True)

    def save_state(self, shard: int, search: Search) -> None:
        leaves = jax.tree.leaves_with_path(search)
        write_arrays(
            self.shard_file(shard, ".state"),
            {jax.tree_util.keystr(at): _plain(leaf) for at, leaf in leaves},
        )

    def restore_state(self, shard: int, fresh: Search) -> Search:
        """The saved state, if there is one that fits. Without it the shard merely starts again."""
        if not (file := self.shard_file(shard, ".state")).exists():
            return fresh

        def restore(at: Any, leaf: jax.Array) -> jax.Array:
            value = saved[jax.tree_util.keystr(at)]
            if value.shape != _plain(leaf).shape:
                raise ValueError("the state is from another number of devices")
            if _is_key(leaf):
                return jax.device_put(
                    jax.random.wrap_key_data(
                        jax.numpy.asarray(value), impl=jax.random.key_impl(leaf)
                    ),
                    leaf.sharding,
                )
            return jax.device_put(value, leaf.sharding)

        try:
            saved = Arrays(file)
            return jax.tree.map_with_path(restore, fresh)
        except (KeyError, ValueError):
            return fresh

    def merged(self, shards: int, clips: int) -> dict[str, np.ndarray]:
        """The shards' columns joined, with one shard in memory at a time beside them."""
        columns: dict[str, np.ndarray] = {}
        at = 0
        for shard in range(shards):
            with naming(self.shard_file(shard)):
                part = dict(Arrays(self.shard_file(shard)))
            for key, rows in part.items():
                if key not in columns:
                    columns[key] = np.empty((clips, *rows.shape[1:]), rows.dtype)
                columns[key][at : at + len(rows)] = rows
            at += len(part["names"])
        return columns

    def tidy(self) -> None:
        """Remove what a finished run no longer needs."""
        shutil.rmtree(self.path / "shards", ignore_errors=True)
        (self.path / "plan.json").unlink(missing_ok=True)


def _comparable(settings: dict[str, Any]) -> dict[str, Any]:
    kind, function = kind_and_function(settings["victim"])
    return {key: value for key, value in settings.items() if key not in BY_CONTENT} | {
        "victim": f"{kind}:…{function}"
    }


def _is_key(leaf: jax.Array) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _plain(leaf: jax.Array) -> np.ndarray:
    return np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
