"""What users stored with a released basar opens, whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from basar_experiments.data import read_dataset
from basar_experiments.report.runs import find_runs
from basar_kinematics import limits_text, read_limits
from basar_victims import load_model

RUN = "attack", "--data=data.npz", "--victim=model:model.safetensors", "--queries=60"


@pytest.fixture(autouse=True)
def released(shared, tmp_path, monkeypatch):
    shutil.copytree(shared / "released", tmp_path / "released", copy_function=shutil.copyfile)
    monkeypatch.chdir(tmp_path / "released")


def assert_holds(file, stored, rows=slice(None)):
    now = np.load(file)
    for key, value in stored.items():
        if key not in ("format_version", "seconds", "compile_seconds"):
            np.testing.assert_array_equal(now[key][rows] if value.ndim else now[key], value, key)


@pytest.mark.parametrize("path", ["data.npz", "array/data.npy"])
def test_data_sets(path):
    stored, data = np.load("data.npz"), read_dataset(path)
    np.testing.assert_array_equal(data.take(np.arange(len(data))).positions, stored["positions"])
    np.testing.assert_array_equal(data.labels, stored["labels"])
    np.testing.assert_array_equal(data.names, stored["names"])
    assert data.skeleton.parents == tuple(stored["parents"])
    assert (data.classes, data.joints) == (tuple(stored["classes"]), tuple(stored["joints"]))


def test_a_model_gives_the_answers_that_its_run_recorded():
    results = np.load("run/results.npz")
    answers = load_model("model.safetensors")(results["adversarial"]).argmax(1)
    np.testing.assert_array_equal(answers, results["adversarial_label"])


def test_a_limit_file():
    stored = json.loads(Path("run/limits.json").read_text())
    names = tuple(np.load("data.npz")["joints"].tolist())
    again = json.loads(limits_text(read_limits("run/limits.json"), names))
    assert again["joints"] == stored["joints"]
    assert again["bends"] == stored["bends"]


def test_a_finished_run_is_shown_reported_and_converted(basar):
    stored = dict(np.load("run/results.npz"))
    basar(*RUN, "--out=run")
    basar("report", "run")
    assert_holds("run/results.npz", stored)
    assert all(name in Path("run/clips.csv").read_text() for name in stored["names"])
    basar("convert", "run", "--out=fooled.npz")
    np.testing.assert_array_equal(np.load("fooled.npz")["positions"], stored["adversarial"])


def test_an_unfinished_run_goes_on_and_keeps_its_finished_shard(basar):
    stored = dict(np.load("unfinished/shards/000000.npz"))
    basar(*RUN, "--batch=3", "--out=unfinished")
    assert_holds("unfinished/results.npz", stored, slice(3))
    assert len(np.load("unfinished/results.npz")["names"]) == 6
    assert find_runs(Path("unfinished"))[0][0].threat == "l2, valid, format 1"


def test_a_sweep_is_reopened_and_reported(basar):
    file = "sweep/valid/data_model_gmw_to-random_seed0/results.npz"
    stored = dict(np.load(file))
    flags = "--attack=gmw", "--target=none", "--target=random", "--out=sweep/valid"
    basar("sweep", *RUN[1:], *flags)
    assert_holds(file, stored)
    basar("report", "sweep")
    assert len(Path("sweep/table.csv").read_text().splitlines()) == 1 + 3


def test_a_study_is_scored_from_all_its_answers(basar):
    assert "left out" not in basar("study", "score", "study", "--answers=answers")
    scores = Path("study/scores.csv").read_text().lower()
    assert all(kind in scores for kind in ("deceitfulness", "naturalness", "indistinguishability"))
