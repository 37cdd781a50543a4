"""The examples and the docs' commands, run as a user would run them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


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


def test_attacking_inside_a_training_step_compiles_once():
    said = shell("python examples/adversarial_training.py", ROOT)
    assert "compiled 1 time" in said
    assert int(re.search(r"step 30: (\d+)", said)[1]) >= 8
    assert int(re.search(r"accuracy (\d+)", said)[1]) >= 90


def test_the_commands_of_attack_your_own_model(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    shell(
        "\n".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/own-model.md").read_text(), re.S)),
        tmp_path,
    )
    for run in ("own", "ensemble"):
        summary = json.loads((tmp_path / "runs" / run / "run.json").read_text())["summary"]
        assert (summary["attacked"], summary["success_rate"], summary["on_manifold"]) == (8, 1, 1)
