"""The full-size ST-GCN's queries a second: ours, eager PyTorch's, and inside `arc`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import torch

import basar_jax
from basar_victims import Config, Recogniser
from basar_victims.networks.stgcn import graph
from benchmarks.common import Bench, best_rate, load, table, timed
from benchmarks.torch_stgcn import STGCN

SIZES = (1, 2, 4, 8, 16)


def main(folder: Path) -> None:
    header = "ST-GCN, 60 frames, 25 joints", "queries/s", "batch", "ratio"
    table("Random weights, the same on both sides", header, _rows(load(folder, "hdm05_gcn")))


def _rows(bench: Bench) -> Iterator[tuple]:
    x = bench.data["positions"]
    config = Config("stgcn", tuple(bench.data["parents"].tolist()), 1, 3, 11)
    torch.manual_seed(0)
    model = STGCN(torch.from_numpy(graph(config)), config.classes).requires_grad_(False)

    def arranged(rows: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(rows).permute(0, 3, 1, 2)[..., None].contiguous()

    for _ in range(30):  # settle the batch norms, so that the labels vary
        model(arranged(x[::60]))
    model.eval()
    model.fcn.bias -= model(arranged(x[::10])).mean(0)
    weights = {key: value.numpy() for key, value in model.state_dict().items()}
    ours = Recogniser(config, weights)
    np.testing.assert_allclose(ours(x[:2]), model(arranged(x[:2])), atol=1e-3)

    eager, size = best_rate(model, lambda n: arranged(x[:n]), SIZES)
    yield "eager PyTorch", f"{eager:.1f}", size, ""
    alone, size = best_rate(ours, lambda n: jnp.asarray(x[:n]), SIZES)
    yield "ours", f"{alone:.1f}", size, f"{alone / eager:.2f}× PyTorch"

    labelled = replace(bench, data=bench.data | {"labels": np.asarray(basar_jax.predict(ours, x))})
    run = partial(labelled.run, bench.listed, victim=ours, queries=50)
    run()
    seconds, result = timed(run)
    rate = int(result.queries.sum()) / seconds
    yield (
        "ours, inside `arc` on 16 clips",
        f"{rate:.1f}",
        ours.cpu_chunk,
        f"{rate / alone:.0%} of ours",
    )

    pair = Recogniser(replace(config, people=2), weights)
    for title, victim in (("recomputed", pair), ("cached", pair.for_frames(x.shape[1]))):
        rate, size = best_rate(victim, lambda n: jnp.asarray(x[:n]), [ours.cpu_chunk])
        yield (
            f"with an absent second person, {title}",
            f"{rate:.1f}",
            size,
            f"{rate / alone:.0%} of ours",
        )
