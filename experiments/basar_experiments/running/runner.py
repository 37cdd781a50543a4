"""Take a run from its settings to its results: plan it, attack its shards, and join them."""

import platform
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import jax
import numpy as np
from filelock import Timeout

from basar_experiments.running.clean import check_expected, clean_pass
from basar_experiments.running.experiment import Experiment
from basar_experiments.running.stopwatch import Stopwatch
from basar_experiments.running.summary import summarise
from basar_experiments.storage.files import write_arrays, write_json, write_text
from basar_experiments.storage.run_folder import FORMAT_VERSION, RunFolder
from basar_jax.driver import Search
from basar_jax.referee import Rules
from basar_kinematics import limits_text, loose_joints

SAVE_EVERY = 120.0  # seconds between two saves of a running shard


def plan(
    experiment: Experiment, folder: RunFolder, expect_accuracy: float | None = None
) -> dict[str, Any]:
    """The run's record. A new run gets its clean pass first."""
    settings = asdict(experiment.settings)
    _ = experiment.targets, experiment.manifold  # bad input is refused before a folder is made
    fingerprints = experiment.fingerprints
    with folder.lock():
        record = folder.own_record(settings, fingerprints)
        whole = expect_accuracy is not None
        known = record is not None and (record["clean_whole"] or not whole)
        clean = record if record and known else clean_pass(experiment, whole)
        if expect_accuracy is not None:
            check_expected(clean, expect_accuracy)
        if record is None:
            distils = experiment.settings.attack == "mts"
            record = {
                "format_version": FORMAT_VERSION,
                "settings": settings,
                "fingerprints": fingerprints,
                "distilled": experiment.labels_of(experiment.example_rows).tolist()
                if distils
                else [],
            } | clean
            write_json(folder.path / "plan.json", record)
    return record


def attack_shard(
    experiment: Experiment,
    folder: RunFolder,
    shard: int,
    wait: bool = True,
    progress: Callable[[int], None] = lambda queries: None,
) -> bool:
    """See that a shard is done. Without `wait`, say no if another process is working on it."""
    if folder.has(shard):
        return True
    with suppress(Timeout), folder.shard_lock(shard).acquire(blocking=wait):
        if not folder.has(shard):
            _attack_shard(experiment, folder, shard, progress)
        return True
    return False


def _attack_shard(
    experiment: Experiment, folder: RunFolder, shard: int, progress: Callable[[int], None]
) -> None:
    record = folder.own_record(asdict(experiment.settings), experiment.fingerprints)
    assert record is not None
    latest: Search | None = None
    saved = time.monotonic()

    def watch(search: Search) -> None:
        nonlocal latest, saved
        latest = search
        spent = np.where(search.live, search.ledgers.queries, experiment.settings.queries)
        progress(int(spent[: len(experiment.places(shard))].sum()))
        if time.monotonic() - saved > SAVE_EVERY:
            folder.save_state(shard, search)
            saved = time.monotonic()

    try:
        with Stopwatch() as took:
            columns = experiment.attack(
                shard, record, lambda fresh: folder.restore_state(shard, fresh), watch
            )
        share = np.full(len(columns["names"]), 1 / len(columns["names"]))
        times = {"seconds": took.running * share, "compile_seconds": took.compiling * share}
        folder.save_shard(shard, columns | times)
    except BaseException:  # Ctrl-C, SIGTERM or a victim that raises: keep the queries paid for
        if latest is not None:
            with suppress(OSError):
                folder.save_state(shard, latest)
        raise


def finish(experiment: Experiment, folder: RunFolder) -> bool:
    """Join the shards into `results.npz` and `run.json`, if they are all there."""
    with folder.lock():
        if not all(folder.has(shard) for shard in range(experiment.shards)):
            return False
        if not folder.finished:
            _write_results(experiment, folder)
        folder.tidy()
    return True


def _write_results(experiment: Experiment, folder: RunFolder) -> None:
    data, settings, manifold = experiment.data, experiment.settings, experiment.manifold
    columns = folder.merged(experiment.shards, len(experiment.rows))
    times = {key: round(float(columns.pop(key).sum()), 1) for key in ("seconds", "compile_seconds")}
    shared = {
        "format_version": FORMAT_VERSION,
        "curve_queries": Rules(settings.queries, settings.votes).checkpoints,
        "parents": np.array(data.skeleton.parents, np.int32),
        "classes": data.classes,
        "joints": data.joints,
        "prepared": data.prepared,
    } | ({"fps": data.fps} if data.fps else {})
    write_arrays(folder.path / "results.npz", columns | shared)
    write_text(folder.path / "limits.json", limits_text(manifold, data.joints))
    record = folder.record()
    assert record is not None
    packages = {name: version(name) for name in ("basar-jax", "jax", "jaxlib", "numpy")}
    device = jax.local_devices()[0]
    write_json(
        folder.path / "run.json",
        record
        | {
            "versions": packages | {"python": platform.python_version()},
            "device": {
                "platform": device.platform,
                "kind": device.device_kind,
                "count": jax.local_device_count(),
            },
            **times,
            "data": {"dims": manifold.layout.dims, "fps": data.fps, "dropped": data.dropped},
            "loose_joints": [data.joints[joint] for joint in loose_joints(manifold)],
            "summary": summarise(columns),
        },
    )
