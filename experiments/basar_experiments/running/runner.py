"""Take a run through its folder: plan it, attack its shards, and join them."""

import platform
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import jax
import numpy as np
from filelock import Timeout

from basar_experiments.running import identity, shard, vetting
from basar_experiments.running.clean_pass import check_expected, clean_pass
from basar_experiments.running.experiment import Experiment
from basar_experiments.running.stopwatch import Stopwatch
from basar_experiments.running.summary import summarise
from basar_experiments.storage.files import write_arrays, write_json, write_text
from basar_experiments.storage.run_folder import FORMAT_VERSION, Record, RunFolder
from basar_experiments.storage.search_state import restore_state, save_state
from basar_jax.driver import Search
from basar_jax.rules import curve_queries
from basar_kinematics import limits_text, loose_joints, read_limits

SAVE_EVERY = 120.0  # seconds between two saves of a running shard
TIMES = "seconds", "compile_seconds"


def first_record(experiment: Experiment, whole: bool = False, asked: int = 0) -> Record:
    """All that is known before the attack. `asked` queries have been put to the victim already."""
    clean = clean_pass(experiment, whole)
    signature, queries = vetting.examine(experiment, clean["unsteady"])
    distils = experiment.attack.distils
    return {
        "format_version": FORMAT_VERSION,
        **identity.describe(experiment),
        "budgets": [experiment.settings.queries],
        "signature": signature._asdict(),
        "distilled": experiment.labels_of(experiment.example_rows).tolist() if distils else [],
        **clean,
        "clean_queries": clean["clean_queries"] + queries + asked,
        "unsteady": signature.random,
    }


def plan(experiment: Experiment, folder: RunFolder, expect_accuracy: float | None = None) -> Record:
    """The run's record. A new run gets its clean pass first, and an old one's victim is checked."""
    experiment.check()  # bad input is refused before a folder is made
    asked = 0 if folder.record() else vetting.check_gives_enough(experiment)
    whole, queries = expect_accuracy is not None, experiment.settings.queries
    with folder.lock():
        if (record := folder.record()) is None:
            folder.refuse_if_used()
            clean = record = first_record(experiment, whole, asked)
        else:
            identity.require_same_run(experiment, folder, record)
            identity.require_same_victim(experiment, folder, record)
            clean = record if record["clean_whole"] or not whole else clean_pass(experiment, whole)
        if expect_accuracy is not None:
            check_expected(clean, expect_accuracy)
        if record["settings"]["queries"] < queries:
            folder.tidy()
            record = {key: value for key, value in record.items() if key != "summary"}
            record["settings"] = record["settings"] | {"queries": queries}
            record["budgets"] = [*record["budgets"], queries]
        if "summary" not in record:
            write_json(folder.path / "plan.json", record | {"format_version": FORMAT_VERSION})
    return record


def attack_shard(
    experiment: Experiment,
    folder: RunFolder,
    number: int,
    wait: bool = True,
    progress: Callable[[int], None] = lambda queries: None,
) -> bool:
    """See that a shard is done. Without `wait`, say no if another process is working on it."""
    if folder.has(number):
        return True
    with suppress(Timeout), folder.shard_lock(number).acquire(blocking=wait):
        if not folder.has(number):
            record = folder.record()
            assert record is not None
            identity.require_same_run(experiment, folder, record)
            # A search that was stopped under a smaller budget ends under that one first.
            *smaller, _ = stages = range(len(record["budgets"]))
            for stage in stages:
                if stage not in smaller or folder.shard_file(number, stage, ".state").exists():
                    _attack_shard(
                        _as_begun(experiment, folder), folder, record, number, stage, progress
                    )
        return True
    return False


def _as_begun(experiment: Experiment, folder: RunFolder) -> Experiment:
    """A finished run goes on within the limits that it began with, however they are fitted now."""
    if not folder.has_results:
        return experiment
    return replace(experiment, limits=read_limits(folder.path / "limits.json"))


def _attack_shard(
    experiment: Experiment,
    folder: RunFolder,
    record: Record,
    number: int,
    stage: int,
    progress: Callable[[int], None],
) -> None:
    budget, places = record["budgets"][stage], experiment.places(number)
    earlier = folder.earlier_rows(number, stage, places)
    before = np.array([earlier[0][key].sum() if earlier else 0.0 for key in TIMES])
    state = folder.shard_file(number, stage, ".state")
    latest: Search | None = None
    saved = time.monotonic()

    def times() -> np.ndarray:
        return before + took.so_far()

    def resume(fresh: Search) -> Search:
        nonlocal before
        search, before = restore_state(state, fresh) or (fresh, before)
        return search

    def watch(search: Search) -> None:
        nonlocal latest, saved
        latest = search
        left = np.where(search.live, budget - np.asarray(search.ledgers.queries), 0)
        progress(budget * len(places) - int(left.sum()))
        if time.monotonic() - saved > SAVE_EVERY:
            save_state(state, search, times())
            saved = time.monotonic()

    with Stopwatch() as took:
        try:
            columns = shard.attack_shard(
                experiment,
                number,
                record,
                budget,
                earlier and shard.Earlier(*earlier),
                resume,
                watch,
            )
            if columns["unsteady"].any():
                _tell_of_randomness(folder)
            shares = {
                k: np.full(len(places), t / len(places))
                for k, t in zip(TIMES, times(), strict=True)
            }
            folder.save_shard(number, stage, columns | shares)
        except BaseException:  # Ctrl-C, SIGTERM or a victim that raises: keep the queries paid for
            if latest is not None:
                with suppress(OSError):
                    save_state(state, latest, times())
            raise


def _tell_of_randomness(folder: RunFolder) -> None:
    """What one shard has learnt holds for those that follow."""
    with folder.lock():
        if (record := folder.record()) and not (record["unsteady"] or "summary" in record):
            write_json(folder.path / "plan.json", record | {"unsteady": True})


def finish(experiment: Experiment, folder: RunFolder) -> bool:
    """Join the shards into `results.npz` and `run.json`, if they are all there."""
    with folder.lock():
        if not all(folder.done(experiment.shards)):
            return False
        if not folder.finished:
            _write_results(_as_begun(experiment, folder), folder)
        folder.tidy()
    return True


def shared_columns(experiment: Experiment) -> dict[str, Any]:
    """The entries of `results.npz` that come from the data, and not from a shard."""
    data = experiment.data
    return {
        "format_version": FORMAT_VERSION,
        "curve_queries": curve_queries(experiment.settings.queries),
        "parents": np.array(data.skeleton.parents, np.int32),
        "classes": data.classes,
        "joints": data.joints,
        "prepared": data.prepared,
        "split": data.split[experiment.rows],
        "channels": data.channels,
        "up": experiment.up,
        "repeats": np.array(data.repeats, str),
    } | ({"fps": data.fps} if data.fps else {})


def last_record(experiment: Experiment, record: Record, columns: shard.Columns) -> Record:
    """The record of a finished run. It takes the times out of `columns`."""
    data, manifold, device = experiment.data, experiment.manifold, jax.local_devices()[0]
    packages = {name: version(name) for name in ("basar-jax", "jax", "jaxlib", "numpy")}
    columns["unsteady"][:] = columns["unsteady"].any()
    return record | {
        "format_version": FORMAT_VERSION,
        "versions": packages | {"python": platform.python_version()},
        "device": {
            "platform": device.platform,
            "kind": device.device_kind,
            "count": jax.local_device_count(),
        },
        **{key: round(float(columns.pop(key).sum()), 1) for key in TIMES},
        "data": {
            "dims": manifold.layout.dims,
            "channels": data.channels,
            "repeats": data.repeats,
            "fps": data.fps,
            "up": experiment.up,
            "dropped": data.dropped,
        },
        "loose_joints": [data.joints[joint] for joint in loose_joints(manifold)],
        "summary": summarise(columns, experiment.settings.radius or ()),
    }


def _write_results(experiment: Experiment, folder: RunFolder) -> None:
    columns, record = folder.merged(experiment.shards, len(experiment.rows)), folder.record()
    assert record is not None
    record = last_record(experiment, record, columns)
    write_arrays(folder.path / "results.npz", columns | shared_columns(experiment))
    write_text(
        folder.path / "limits.json", limits_text(experiment.manifold, experiment.data.joints)
    )
    write_json(folder.path / "run.json", record)
