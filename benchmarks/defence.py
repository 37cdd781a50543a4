"""What each mix of adversarial training gives, and what training and `perturb` cost."""

import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import numpy as np
import optax
import torch

import basar_jax
from basar_victims import Config, Recogniser, TrainState, init, train_step
from basar_victims.networks.stgcn import graph
from benchmarks.common import command, load, rate_of, side_by_side, table
from benchmarks.torch_stgcn import STGCN

DEFENDED = "--defence=adversarial"
MIXES = {
    "plain": (),
    "valid only": (DEFENDED, "--valid_share=0.75", "--free_share=0"),
    "free only": (DEFENDED, "--valid_share=0", "--free_share=0.75"),
    "mixed": (DEFENDED,),
}
BATCH, STEPS = 16, 10


def main(folder: Path) -> None:
    header = "ST-GCN's width", "`perturb` over its passes", "a training step over PyTorch's"
    table(f"Time, with {BATCH} clips of HDM05", header, _costs(folder))
    header = "network", "training", "clean accuracy", "median distance, mm", "training time, s"
    with tempfile.TemporaryDirectory() as scratch:
        table("`whitebox` at 200 queries, on 32 test clips", header, _mixes(folder, Path(scratch)))


def _mixes(folder: Path, scratch: Path) -> Iterator[tuple]:
    for network, file in (("sgn", "hdm05.npz"), ("stgcn", "utd.npz")):
        data = f"--data={folder / file}"
        recipe = f"--model={network}", "--width=0.125", "--learning_rate=0.01"
        for mix, flags in MIXES.items():
            model, out = scratch / f"{network} {mix}.safetensors", scratch / f"{network} {mix}"
            seconds = command("train", data, *recipe, *flags, f"--out={model}")
            attack = "--attack=whitebox", "--queries=200", "--limit=32"
            command("attack", data, f"--victim=model:{model}", *attack, f"--out={out}")
            accuracy = json.loads((out / "run.json").read_text())["clean_accuracy"]
            distance = np.median(np.load(out / "results.npz")["distance"])
            yield network, mix, f"{accuracy:.1%}", f"{distance * 1e3:.1f}", f"{seconds:.0f}"


def _costs(folder: Path) -> Iterator[tuple]:
    bench = load(folder, "hdm05_gcn")
    x, y = (jax.device_put(bench.data[key][::18][:BATCH]) for key in ("positions", "labels"))
    for width in (1 / 8, 1 / 2):
        config = Config("stgcn", bench.manifold.skeleton.parents, 1, 3, 11, width)
        victim = Recogniser(config, init(config))
        passes = jax.jit(jax.grad(lambda x, victim=victim: victim(x).sum()))
        perturb = partial(
            basar_jax.perturb, victim, labels=y, manifold=bench.manifold, radius=0.01, steps=STEPS
        )
        ours, theirs = _training_steps(config, y)
        alone, perturbing, trained, by_torch = side_by_side(
            [rate_of(function, x) for function in (passes, perturb, ours, theirs)], 2
        ).mean(0)
        yield f"1/{1 / width:.0f}", f"{alone / STEPS / perturbing:.2f}", f"{by_torch / trained:.2f}"


def _training_steps(config: Config, y: jax.Array) -> tuple:
    optimiser = optax.adamw(1e-3)
    step = jax.jit(partial(train_step, config, optimiser))
    state = jax.device_put(TrainState.of(init(config), optimiser))
    model = STGCN(torch.from_numpy(graph(config)), config.classes, config.width)
    adamw, labels = torch.optim.AdamW(model.parameters()), torch.tensor(y.tolist())

    def theirs(x: jax.Array) -> None:
        adamw.zero_grad()
        scores = model(torch.from_dlpack(x).permute(0, 3, 1, 2)[..., None])
        torch.nn.functional.cross_entropy(scores, labels).backward()
        adamw.step()

    return lambda x: step(state, x, y, jax.random.key(0)), theirs
