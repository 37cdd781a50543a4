"""The examples and the docs' commands, run as a user would run them."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from basar_experiments.data import read_dataset
from basar_victims import Inputs, load_victim
from conftest import ROOT, needs


def shell(command, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-ec", command],
        cwd=folder,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_composing_the_sub_routines():
    said = shell("python examples/compose.py", ROOT)
    before, after = map(float, re.search(r"from (\S+) to (\S+)", said).groups())
    assert after < 0.8 * before
    assert "fooled: 100%, valid: 100%" in said


def test_the_defence_is_three_lines_of_a_pytorch_loop():
    assert (ROOT / "examples/defend_torch.py").read_text().count("# added") == 3


@pytest.fixture(scope="module")
def own_model(tmp_path_factory):
    """A folder after the page's first command, and the page's other commands."""
    needs("torch")
    folder = tmp_path_factory.mktemp("own")
    (folder / "examples").symlink_to(ROOT / "examples")
    first, *others = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/own-model.md").read_text(), re.S)
    shell(first, folder)
    return folder, others


def test_the_commands_of_attack_your_own_model(own_model, basar, monkeypatch):
    folder, commands = own_model
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for command in commands:
        program, *arguments = shlex.split(command.replace("\\\n", " "))
        assert program == "basar"
        basar(*arguments)
    for run in ("own", "feeder", "gradients"):
        summary = json.loads((folder / "runs" / run / "run.json").read_text())["summary"]
        assert (summary["attacked"], summary["success_rate"], summary["on_manifold"]) == (8, 1, 1)
        assert (folder / "runs" / run / "report.html").is_file()


def test_the_ported_feeder_has_the_numpy_feeders_scores_and_slopes(own_model, monkeypatch):
    monkeypatch.chdir(own_model[0])
    monkeypatch.setattr(sys, "path", sys.path.copy())
    data = read_dataset("runs/example/data.npz")
    feeder, ported, ensemble = (
        load_victim(text, Inputs(data.skeleton, 20, 3, layout="NCTVM")).function
        for text in (
            "host:examples/feeder_victim.py:predict",
            "torch:examples/feeder_victim.py:WithFeeder",
            "torch:examples/torch_ensemble.py:Ensemble",
        )
    )
    rows = data.rows_of("test")[:6]
    x = data.take(rows).positions
    np.testing.assert_array_equal(ensemble.vjp(x)[0].argmax(1), data.labels[rows])

    x[0, 14:] = 0
    scores, pullback = ported.vjp(x)
    np.testing.assert_allclose(scores, feeder(x), atol=1e-3)
    cotangent = np.eye(6, dtype="f4")
    gradient = pullback(cotangent).reshape(6, -1)
    slopes = np.linalg.norm(gradient, axis=1)
    step = 1e-4 * (gradient / slopes[:, None]).reshape(x.shape)
    differences = ((feeder(x + step) - feeder(x - step)) * cotangent).sum(1) / 2e-4
    np.testing.assert_allclose(differences, slopes, rtol=0.03)
