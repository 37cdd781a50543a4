"""Carry out runs on Ray. Every step is the same function as without it, on a shared file system."""

import logging
import os
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from basar_experiments.messages import terminal
from basar_experiments.messages.errors import describe
from basar_experiments.process import prepare_process
from basar_experiments.runs import runner
from basar_experiments.runs.cores import keep_to_cores
from basar_experiments.runs.folder import RunFolder
from basar_experiments.runs.settings import Options, Settings
from basar_experiments.runs.sources import load_experiment
from basar_victims.extras import require

RETRIES = 3  # when a worker dies; a step that raises is not tried again
STARTING = 32  # the most workers that are asked for at a time
PLAN, FINISH = -1, -2  # the steps that are not a shard's number

Task = tuple[int, int]  # a cell's number, and a step of it
Cells = Sequence[tuple[Settings, RunFolder]]


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Ray, started here or joined, with everything that would contact the outside switched off."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray = require("ray", "ray")
    local = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"}
    with _kept_to_this_machine(ray) if address == "local" else nullcontext():
        try:
            ray.init(address, logging_level=logging.ERROR, **local if address == "local" else {})
        except (ConnectionError, ValueError) as error:
            raise ValueError(f"--ray={address}: {error}") from error
        try:
            yield ray
        finally:
            ray.shutdown()


@contextmanager
def _kept_to_this_machine(ray: Any) -> Iterator[None]:
    """What `ray.init` has no options for."""
    constants = ray._private.ray_constants
    with (
        # Ray swaps 127.0.0.1 for the machine's outside address unless clusters are switched off.
        # This process read that switch on import; those that Ray starts read the environment.
        patch.object(constants, "ENABLE_RAY_CLUSTER", False),
        patch.dict(os.environ, {constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}),
        # Without a dashboard, this server does only usage statistics. It asks the clouds'
        # metadata services where it runs, even when the statistics are switched off.
        patch.object(ray._private.node.Node, "start_api_server"),
    ):
        yield


@contextmanager
def workers(address: str, title: str) -> Iterator[Callable[[Cells, Options], dict[int, str]]]:
    """A function that runs a list of cells, and gives the error of each that failed, by its number.

    From one list to the next, the workers keep their compiled code.
    """
    with connected(address) as ray:
        yield partial(_run_cells, ray, [], title)


def _run_cells(
    ray: Any, idle: list[Any], title: str, cells: Cells, options: Options
) -> dict[int, str]:
    errors: dict[int, str] = {}
    shards = Counter[int]()
    done = Counter[int]()
    waiting = deque((cell, PLAN) for cell in range(len(cells)))
    with terminal.progress_bar(title, 1000) as update:
        for (cell, step), outcome in _outcomes(ray, idle, waiting, cells, options):
            if isinstance(outcome, str):
                errors.setdefault(cell, outcome)
            elif step == PLAN:
                shards[cell] = outcome
                waiting.extend((cell, shard) for shard in range(outcome))
            elif step != FINISH:
                done[cell] += 1
                if done[cell] == shards[cell]:
                    waiting.append((cell, FINISH))
            update(int(1000 * sum(done[c] / count for c, count in shards.items()) / len(cells)))
    return errors


def _outcomes(
    ray: Any, idle: list[Any], waiting: deque[Task], cells: Cells, options: Options
) -> Iterator[tuple[Task, int | str]]:
    """Hand the waiting tasks to workers until none is left. The caller may add more meanwhile."""
    cores, gpus = worker_size([node["Resources"] for node in ray.nodes() if node["Alive"]])
    actor = ray.remote(num_cpus=cores, num_gpus=gpus)(Worker)
    starting: dict[Any, Any] = {}  # workers, by the reply that says that they are ready
    busy: dict[Any, tuple[Any, Task]] = {}
    deaths = Counter[Task | None]()
    while waiting or busy:
        while waiting and idle:
            worker = idle.pop()
            task = waiting.popleft()
            busy[worker.step.remote(*cells[task[0]], options, task[1])] = worker, task
        # Ray starts those that it has room for. The others wait, and are given nothing to do.
        while len(starting) < min(len(waiting), STARTING):
            worker = actor.remote()
            starting[worker.prepare.remote(Path.cwd(), cores)] = worker
        (reply,), _ = ray.wait([*busy, *starting])
        worker, finished = busy.pop(reply) if reply in busy else (starting.pop(reply), None)
        try:
            outcome = ray.get(reply)
        except ray.exceptions.RayError as error:
            ray.kill(worker)
            deaths[finished] += 1
            if finished is None:
                if deaths[None] > RETRIES and not (idle or busy):
                    raise ValueError(f"Ray cannot start a worker: {error}") from error
            elif deaths[finished] > RETRIES:
                yield finished, f"a Ray task failed: {error}"
            else:
                waiting.appendleft(finished)
        else:
            idle.append(worker)
            if finished is not None:
                yield finished, outcome


def worker_size(nodes: Sequence[dict[str, float]]) -> tuple[int, int]:
    """A worker's cores and GPUs: one GPU with its share of a node's cores, or else one core."""
    shares = [int(node.get("CPU", 0) // node["GPU"]) for node in nodes if node.get("GPU")]
    return (max(min(shares), 1), 1) if shares else (1, 0)


class Worker:
    """A process that does step after step, and keeps its data and its compiled code.

    It is an actor, because a process stays on the first GPU that it used. Ray reserves that GPU for
    an actor's whole life, but would give a plain task's to another process afterwards.
    """

    def prepare(self, directory: Path, cores: int) -> None:
        prepare_process()
        os.chdir(directory)
        self.locks = keep_to_cores(cores)

    def step(self, settings: Settings, folder: RunFolder, options: Options, step: int) -> int | str:
        """The run's number of shards, or what went wrong."""
        try:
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
