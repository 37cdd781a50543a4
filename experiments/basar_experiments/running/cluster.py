"""Carry out runs on Ray. Every step is the same function as without it, on a shared file system."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from basar_experiments.messages import terminal
from basar_experiments.messages.errors import describe
from basar_experiments.running import runner
from basar_experiments.running.settings import Options, Settings
from basar_experiments.running.sources import load_experiment
from basar_experiments.storage.run_folder import RunFolder
from basar_victims.extras import require

RETRIES = 3  # when a worker dies; a task that raises is not tried again
PLAN, FINISH = -1, -2  # the steps that are not a shard's number


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Ray, started here or joined, with everything that would contact the outside switched off."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray = require("ray", "ray")
    local = (
        {"include_dashboard": False, "_node_ip_address": "127.0.0.1"} if address == "local" else {}
    )
    try:
        ray.init(address, logging_level=logging.ERROR, **local)
    except (ConnectionError, ValueError) as error:
        raise ValueError(f"--ray={address}: {error}") from error
    try:
        yield ray
    finally:
        ray.shutdown()


def carry_out(
    address: str, cells: Sequence[tuple[Settings, RunFolder]], options: Options
) -> dict[int, str]:
    """Run every cell. Returns the error of each that failed, by its number."""
    errors: dict[int, str] = {}
    with connected(address) as ray, terminal.progress_bar("sweep", 1000) as update:
        gpus = int(ray.cluster_resources().get("GPU", 0) > 0)
        # A worker is kept from task to task, with its data and its compiled code.
        task = ray.remote(num_gpus=gpus, max_retries=RETRIES, max_calls=0)(_step)
        running: dict[Any, tuple[int, int]] = {}
        shards, done = Counter[int](), Counter[int]()

        def submit(cell: int, step: int) -> None:
            running[task.remote(Path.cwd(), *cells[cell], options, step)] = cell, step

        for cell in range(len(cells)):
            submit(cell, PLAN)
        while running:
            (ready,), _ = ray.wait(list(running))
            cell, step = running.pop(ready)
            try:
                outcome = ray.get(ready)
            except ray.exceptions.RayError as error:
                outcome = f"a Ray task failed: {error}"
            if isinstance(outcome, str):
                errors.setdefault(cell, outcome)
            elif step == PLAN:
                shards[cell] = outcome
                for shard in range(outcome):
                    submit(cell, shard)
            elif step != FINISH:
                done[cell] += 1
                if done[cell] == shards[cell]:
                    submit(cell, FINISH)
            update(int(1000 * sum(done[c] / count for c, count in shards.items()) / len(cells)))
    return errors


def _step(
    directory: Path, settings: Settings, folder: RunFolder, options: Options, step: int
) -> int | str:
    """The run's number of shards, or what went wrong."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    try:
        os.chdir(directory)
        experiment = load_experiment(settings, options)
        if step == PLAN:
            runner.plan(experiment, folder, options.expect_accuracy)
        elif step == FINISH:
            runner.finish(experiment, folder)
        else:
            runner.attack_shard(experiment, folder, step)
        return experiment.shards
    except Exception as error:
        return describe(error)
