"""A GPU's first check, with no data: agreement with the CPU, speed and memory.

With no GPU it runs small, on the GPU's path. Whatever would begin too late for the whole to end
within eight minutes is left out, and says so.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import torch

import basar_jax
from basar_experiments.data.synthetic import make_dataset
from basar_experiments.running.stopwatch import Stopwatch
from basar_jax.memory import chunk_for, memory_of
from basar_kinematics.platforms import tracing_for
from basar_kinematics.skeletons import NTU, for_people
from basar_victims import Config, Recogniser, torch_victim
from basar_victims.adapters.precision import full_precision
from basar_victims.networks.stgcn import graph
from benchmarks.common import rate_of, table
from benchmarks.torch_stgcn import STGCN

SECONDS, RESERVE = 480, 90  # in all; and what the slowest row may take, compiling included
STEPS, WARM, MEASURED = 400, 12, 2.0  # the budget, the steps left untimed, and the seconds timed


class Case(NamedTuple):
    """A network with random weights in JAX and in PyTorch, and clips that it has labelled."""

    name: str
    ours: Recogniser
    theirs: torch.nn.Module
    motions: np.ndarray
    labels: np.ndarray
    manifold: basar_jax.Manifold


class Enough(Exception):
    """Ends a search that has been timed."""


def main(folder: Path) -> None:
    deadline, on_gpu = time.monotonic() + SECONDS - RESERVE, jax.default_backend() != "cpu"
    sizes = [("small ST-GCN", 1 / 8, 60, 1), ("ST-GCN at NTU's size", 1, 300, 2)]
    sizes, counts = (sizes, (64, 1024, 1)) if on_gpu else ([("tiny ST-GCN", 1 / 16, 12, 2)], (4,))
    print(f"PyTorch {torch.__version__} on {'CUDA' if torch.cuda.is_available() else 'the CPU'}")
    cases = [_case(*size) for size in sizes]
    table("Agreement with the CPU", ("what", "largest difference"), _agreement(cases[0]))

    def rows() -> Iterator[tuple]:
        for clips, case, kind in itertools.product(counts, cases, ("JAX", "PyTorch")):
            late = time.monotonic() > deadline
            yield case.name, kind, clips, *(["left out"] if late else _speed(case, kind, clips))

    header = "victim", "in", "clips", "`arc`, rows/s", "alone", "share", "compiling, s", "peak, GB"
    table("Speed. The peak is the highest so far: JAX's + PyTorch's", header, rows())


def _case(name: str, width: float, frames: int, people: int) -> Case:
    """The people are the synthetic ones, with their joints shared out over NTU's 25."""
    data = make_dataset(per_class=4, frames=frames)
    x = data.take(np.arange(len(data))).positions
    offsets = np.random.default_rng(0).normal(0, 0.03, (25, 3))
    x = (x[:, :, np.arange(25) % x.shape[2]] + offsets).astype("f4")
    x = np.concatenate([np.roll(x, person, 0) + person for person in range(people)], 2)
    config = Config("stgcn", NTU.parents, people, 3, 60, width)
    torch.manual_seed(0)
    model = STGCN(torch.from_numpy(graph(config)), config.classes, width).requires_grad_(False)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    given = _arranged(x, people).to(model.A.device)
    with full_precision():
        model.settle(given)
        labels = model(given).argmax(1).cpu().numpy()
    weights = {key: value.cpu().numpy() for key, value in model.state_dict().items()}
    manifold = basar_jax.fit_manifold(basar_jax.Skeleton(for_people(NTU.parents, people)), x)
    return Case(name, Recogniser(config, weights), model, x, labels, manifold)


def _arranged(x: np.ndarray, people: int) -> torch.Tensor:
    return torch.from_numpy(x).unflatten(2, (people, -1)).permute(0, 4, 1, 3, 2).contiguous()


def _agreement(case: Case) -> Iterator[tuple]:
    """Searches part ways at the first answer that rounding flips, so their pieces are compared."""
    x = case.motions[:4]
    noisy = x + np.random.default_rng(0).normal(0, 0.03, x.shape).astype("f4")

    def projected(x: jax.Array, noisy: jax.Array) -> jax.Array:
        return basar_jax.manifold_projection(noisy, x, case.manifold)

    for what, function, tolerance in (
        ("the victim's scores", lambda x, noisy: case.ours(noisy), 1e-2),
        ("motions projected onto the manifold, in metres", jax.vmap(projected), 1e-3),
    ):
        with jax.default_device(jax.devices("cpu")[0]):
            expected = np.asarray(jax.jit(function)(x, noisy))
        with tracing_for("gpu"):
            difference = np.abs(jax.jit(function)(x, noisy) - expected).max()
        yield what, f"{difference:.1e}"
        assert difference < tolerance, f"{what} should agree to {tolerance}"


def _speed(case: Case, kind: str, clips: int) -> list[str]:
    rows, people = np.arange(clips) % len(case.motions), case.ours.config.people
    x, victim = case.motions[rows], case.ours
    chunk = chunk_for(victim, x.shape[1:], basar_jax.Access.LABELS, memory_of())
    with tracing_for("gpu"), full_precision():
        if kind == "JAX":
            alone = rate_of(victim, jax.device_put(x[:chunk]), 0.5)()
        else:
            victim = torch_victim(case.theirs, "NCTVM", people)
            given = _arranged(x[:chunk], people).to(case.theirs.A.device)
            alone = rate_of(lambda given: case.theirs(given).cpu(), given, 0.5)()
        attack = partial(
            basar_jax.run,
            victim,
            x,
            case.labels[rows],
            manifold=case.manifold,
            key=jax.random.key(0),
            starts=(case.motions, case.labels),
            queries=STEPS,
        )
        rate, compiling = _rate(attack)
    peak = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    theirs = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else 0
    memory = f"{peak / 1e9:.1f} + {theirs / 1e9:.1f}" if peak else "not on a CPU"
    torch.cuda.empty_cache()
    return [f"{rate:.0f}", f"{alone:.0f}", f"{rate / alone:.0%}", f"{compiling:.0f}", memory]


def _rate(attack: Callable[..., Any]) -> tuple[float, float]:
    """Rows a second once the search is under way, and the seconds of compiling before that."""
    marks: list[tuple[float, int]] = []

    def watch(search: Any) -> None:
        if search.steps.max() >= WARM:
            marks.append((took.so_far()[0], int(search.ledgers.queries.sum())))
            if marks[-1][0] - marks[0][0] > MEASURED or not search.live.any():
                raise Enough

    with Stopwatch() as took, suppress(Enough):
        attack(watch=watch)
    seconds, rows = np.subtract(marks[-1], marks[0])
    return rows / seconds, took.compiling
