"""PyTorch models under attack, also on the path where JAX and PyTorch share their arrays."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import basar_jax
import toy
from basar_jax import Access, WhiteBox
from basar_jax.goal import Goal
from basar_jax.runtime import cropping
from basar_jax.victim.asking import Query, ask_host
from basar_jax.victim.chunks import Chunk
from basar_kinematics.platforms import tracing_for
from basar_victims import torch_victim
from basar_victims.repeats import with_repeats
from conftest import ROOT, needs

torch = needs("torch")

X, Y = toy.X[toy.CLIPS], toy.Y[toy.CLIPS]
FREE = WhiteBox(project=False)
DEVICE = "cpu" if jax.default_backend() == "cpu" else "cuda"  # the one that JAX is on


class Linear(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("means", torch.from_numpy(toy.MEANS).to(DEVICE))

    def forward(self, x):
        return toy.scores(x, self.means)


class Probabilities(Linear):
    def forward(self, x):
        return super().forward(x).softmax(1)


@pytest.mark.parametrize("module", [Linear, Probabilities])
def test_a_pytorch_model_gives_whitebox_its_gradients(module):
    result = toy.run(torch_victim(module()), FREE, queries=100)
    best = [toy.optimum(x, y) for x, y in zip(X, Y, strict=True)]
    np.testing.assert_allclose(12 * result.metrics.l, best, rtol=0.01)


def test_a_pytorch_model_is_a_surrogate():
    result = toy.run(toy.Recorder().victim, basar_jax.Smart(torch_victim(Linear())))
    assert result.success.all()


def test_a_bare_module_is_told_what_to_call():
    with pytest.raises(basar_jax.VictimError, match="torch_victim"):
        toy.run(Linear(), "arc")


def test_whitebox_clears_noisy_scores_and_loses_no_clip():
    class Noisy(Linear):
        def forward(self, x):
            return super().forward(x) + 0.03 * torch.randn(len(x), 6).to(x)

    torch.manual_seed(0)
    result = toy.run(torch_victim(Noisy()), FREE, queries=600)
    ratios = 12 * result.metrics.l / [toy.optimum(x, y) for x, y in zip(X, Y, strict=True)]
    assert result.unsteady.all()
    assert 1 < ratios.min() <= ratios.max() < 1.25


def wrapped_victim(device=DEVICE):
    """A model behind all that can stand between it and the search: layout, repeats and padding."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(2 * X[0].size, 6)).to(device)
    victim = with_repeats(torch_victim(model, "NCTVM", 2), ("people", "frames"), 19)
    return victim.behind(cropping.Crop(12, 38))


def query_of(live, place=jnp.asarray):
    goal = jax.tree.map(lambda a: np.broadcast_to(np.int32(a), 4), Goal(Y, -1))
    return Query(place(X[:, :8]), np.array(live, bool), goal, np.full(4, -1))


def test_motions_and_gradients_stay_off_the_host_and_no_count_of_rows_compiles(
    monkeypatch, compilations
):
    victim = wrapped_victim()
    queries = [query_of(live) for live in ([1, 1, 1, 1], [1, 0, 1, 1], [0, 1, 1, 0], [0, 0, 0, 1])]
    with tracing_for("cpu"):
        expected = [ask_host(victim, query, Access.GRADIENTS, Chunk(2)) for query in queries]

    def scores_only(tensor):
        assert tensor.ndim < 3
        return plain(tensor)

    plain, from_numpy = torch.Tensor.numpy, torch.from_numpy
    monkeypatch.setattr(torch.Tensor, "numpy", scores_only)
    monkeypatch.setattr(torch, "from_numpy", lambda a: from_numpy(a) if a.ndim < 3 else None)
    compilations.clear()
    with tracing_for("gpu"), torch.inference_mode():
        answers = [ask_host(victim, query, Access.GRADIENTS, Chunk(2)) for query in queries]
    assert compilations == []
    for query, answer, on_host in zip(queries, answers, expected, strict=True):
        assert isinstance(answer.gradient, jax.Array)
        np.testing.assert_allclose(answer.gradient, on_host.gradient, atol=1e-6)
        np.testing.assert_allclose(answer.scores, on_host.scores, atol=1e-6)
        np.testing.assert_array_equal(on_host.gradient.all((1, 2, 3)), query.live)


def test_a_model_on_the_cpu_serves_a_search_on_any_device():
    query = query_of([1, 0, 1, 1])
    with tracing_for("gpu"):
        here, there = (
            ask_host(wrapped_victim(device), query, Access.GRADIENTS, Chunk())
            for device in ("cpu", DEVICE)
        )
    np.testing.assert_allclose(here.gradient, there.gradient, atol=1e-6)


def test_a_search_on_that_path_compiles_each_stage_once(compilations):
    with tracing_for("gpu"):  # on three clips, as no other test has compiled it
        result = toy.run(torch_victim(Linear()), FREE, rows=toy.CLIPS[:3], queries=100)
    best = [toy.optimum(x, y) for x, y in zip(X[:3], Y[:3], strict=True)]
    np.testing.assert_allclose(12 * result.metrics.l, best, rtol=0.01)
    stages = "begin", "tend", "next_query", "absorb", "finish"
    assert compilations.count("jit(_stage)") == len(stages)


SEVERAL = """
import sys, jax, numpy as np
sys.path.append("victims")
from test_torch_attacks import *
victim, devices = wrapped_victim(), jax.devices()
expected = ask_host(victim, query_of([1, 0, 1, 1]), Access.GRADIENTS, Chunk())
from_numpy = torch.from_numpy
torch.from_numpy = lambda a: from_numpy(a) if a.ndim < 3 else None
for place in (devices[1], jax.NamedSharding(jax.sharding.Mesh(devices, "clips"), jax.P("clips"))):
    query = query_of([1, 0, 1, 1], lambda x: jax.device_put(x, place))
    with tracing_for("gpu"):
        gradient = ask_host(victim, query, Access.GRADIENTS, Chunk()).gradient
    assert gradient.sharding == query.motions.sharding
    np.testing.assert_allclose(gradient, expected.gradient, atol=1e-6)
"""


def test_a_gradient_goes_back_to_the_devices_that_its_motions_are_on():
    two = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        [sys.executable, "-c", SEVERAL],
        cwd=ROOT / "tests",
        env=os.environ | two,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
