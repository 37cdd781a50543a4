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
from benchmarks.common import Bench, attack_rate, best_size, load, rate_of, side_by_side, table
from benchmarks.torch_stgcn import STGCN

SIZES, ROUNDS = (1, 2, 4, 8, 16), 5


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

    model.settle(arranged(x[::10]))
    weights = {key: value.numpy() for key, value in model.state_dict().items()}
    ours = Recogniser(config, weights)
    np.testing.assert_allclose(ours(x[:2]), model(arranged(x[:2])), atol=1e-3)

    their_size = best_size(model, lambda n: arranged(x[:n]), SIZES)
    size = best_size(ours, lambda n: jnp.asarray(x[:n]), SIZES)
    rows, pair = jnp.asarray(x[:size]), Recogniser(replace(config, people=2), weights)
    labelled = replace(bench, data=bench.data | {"labels": np.asarray(basar_jax.predict(ours, x))})
    eager, alone, attacked, recomputed, cached = side_by_side(
        [
            rate_of(model, arranged(x[:their_size]), 4),
            rate_of(ours, rows, 8),
            partial(attack_rate, partial(labelled.run, bench.listed, victim=ours, queries=30)),
            rate_of(pair, rows),
            rate_of(pair.for_frames(x.shape[1]), rows),
        ],
        ROUNDS,
    ).mean(0)
    yield "eager PyTorch", f"{eager:.1f}", their_size, ""
    yield "ours", f"{alone:.1f}", size, f"{alone / eager:.2f}× PyTorch"
    for title, rate, batch in (
        ("ours, inside `arc` on 16 clips", attacked, ours.cpu_chunk),
        ("with an absent second person, recomputed", recomputed, size),
        ("with an absent second person, cached", cached, size),
    ):
        yield title, f"{rate:.1f}", batch, f"{rate / alone:.0%} of ours"
