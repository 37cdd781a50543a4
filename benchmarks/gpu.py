"""A GPU's first check, with no data: agreement with the CPU, speed and memory.

With no GPU it runs small, on the GPU's path. Whatever would begin too late for the whole to end
within eight minutes is left out, and says so.
"""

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
from basar_experiments.runs.stopwatch import Stopwatch
from basar_kinematics.platforms import tracing_for
from basar_kinematics.skeletons import NTU, for_people
from basar_victims import Config, Recogniser, torch_victim
from basar_victims.adapters.precision import full_precision
from basar_victims.networks.stgcn import graph
from benchmarks.common import rate_of, table
from benchmarks.torch_stgcn import STGCN

SECONDS, RESERVE = 480, 90  # in all; and what the slowest row may take, compiling included
STEPS, WARM, MEASURED = 400, 12, 2.0  # the budget, the steps left untimed, and the seconds timed
SEARCHES = (("arc", "JAX"), ("arc", "PyTorch"), ("whitebox", "PyTorch"))
HEADER = (
    "victim",
    "clips",
    "attack",
    "in",
    "rows/s",
    "less compiling",
    "victim alone",
    "share",
    "first compiling, s",
    "peak, GB",
)


class Case(NamedTuple):
    """A network with random weights in JAX and in PyTorch, and clips that it has labelled."""

    name: str
    ours: Recogniser
    theirs: torch.nn.Module
    motions: np.ndarray
    labels: np.ndarray
    manifold: basar_jax.Manifold


class Timing(NamedTuple):
    """A search once it is under way. The two rates differ if it goes on compiling."""

    rate: float
    rate_less_compiling: float
    first_compiling: float
    chunk: int


class Enough(Exception):
    """Ends a search that has been timed."""


def main(folder: Path) -> None:
    deadline, on_gpu = time.monotonic() + SECONDS - RESERVE, jax.default_backend() != "cpu"
    print(f"PyTorch {torch.__version__} on {'CUDA' if torch.cuda.is_available() else 'the CPU'}")
    if on_gpu:
        small, large = _case("small ST-GCN", 1 / 8, 60, 1), _case("ST-GCN, NTU's size", 1, 300, 2)
        batches = [(small, 64), (small, 1024), (large, 1024), (large, 64), (small, 1)]
    else:
        batches = [(_case("tiny ST-GCN", 1 / 16, 12, 2), 4)]
    table("Agreement with the CPU", ("what", "largest difference"), _agreement(batches[0][0]))

    def rows() -> Iterator[tuple]:
        for case, clips in batches:
            for search in SEARCHES:
                late = time.monotonic() > deadline
                figures = ["left out"] if late else _speed(case, clips, *search)
                yield case.name, clips, *search, *figures

    table("Speed. The peak is JAX's highest so far + PyTorch's in that row", HEADER, rows())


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


def _speed(case: Case, clips: int, method: str, kind: str) -> list[str]:
    rows, people = np.arange(clips) % len(case.motions), case.ours.config.people
    x, on_gpu = case.motions[rows], torch.cuda.is_available()
    victim = case.ours if kind == "JAX" else torch_victim(case.theirs, "NCTVM", people)
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    with tracing_for("gpu"), full_precision():
        attack = partial(
            basar_jax.run,
            victim,
            x,
            case.labels[rows],
            manifold=case.manifold,
            key=jax.random.key(0),
            starts=(case.motions, case.labels),
            method=method,
            queries=STEPS,
        )
        timing = _timing(attack)
        theirs = torch.cuda.max_memory_allocated() if on_gpu else 0
        x = x[: timing.chunk]
        if kind == "JAX":
            alone = rate_of(victim, jax.device_put(x), 0.5)()
        else:
            passes = partial(_passes, case.theirs, method == "whitebox")
            alone = rate_of(passes, _arranged(x, people).to(case.theirs.A.device), 0.5)()
    ours = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    torch.cuda.empty_cache()
    return [
        *(f"{rate:.0f}" for rate in (timing.rate, timing.rate_less_compiling, alone)),
        f"{timing.rate / alone:.0%}",
        f"{timing.first_compiling:.0f}",
        f"{ours / 1e9:.1f} + {theirs / 1e9:.1f}" if ours else "not on a CPU",
    ]


def _passes(model: torch.nn.Module, backward: bool, x: torch.Tensor) -> torch.Tensor:
    """The model's own work for one call. Fetching a number waits for all of it."""
    scores = model(x.requires_grad_(backward))
    return (torch.autograd.grad(scores[:, 0].sum(), x)[0] if backward else scores).sum().cpu()


def _timing(attack: Callable[..., Any]) -> Timing:
    marks: list[np.ndarray] = []  # the seconds running, the seconds compiling, and the rows
    chunks: list[int] = []

    def watch(search: Any) -> None:
        if np.max(np.asarray(search.steps)) >= WARM:
            marks.append(np.append(took.so_far(), np.asarray(search.ledgers.queries).sum()))
            chunks.append(int(search.chunk))
            if marks[-1][0] - marks[0][0] > MEASURED:
                raise Enough

    with Stopwatch() as took, suppress(Enough):
        attack(watch=watch)
    running, compiling, rows = marks[-1] - marks[0]
    return Timing(rows / (running + compiling), rows / running, marks[0][1], chunks[-1])
