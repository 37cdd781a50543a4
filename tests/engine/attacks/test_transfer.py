import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from absl import flags

import basar_jax
import toy
from basar_experiments.commands import run_flags, sweep
from basar_jax import Starts
from basar_jax.attacks.rivals import mts
from basar_kinematics.skeletons import NTU
from basar_victims import Config, Recipe, Recogniser, train
from basar_victims.networks import agcn, hrnn
from conftest import ROOT


def test_smart_fools_a_victim_that_is_its_own_surrogate():
    result = toy.run(
        toy.Recorder().victim, basar_jax.Smart(toy.scores), target=np.array([-1, -1, 5, 0])
    )
    answers = toy.scores(result.adversarial).argmax(1)
    assert (answers[:2] != toy.Y[toy.CLIPS[:2]]).all()
    assert answers[2:].tolist() == [5, 0]
    assert result.surrogate_success.all()
    assert result.queries.max() == 8  # the clean check, one try, its vote, and once alone


def test_smart_goes_on_to_the_radius_and_then_transfers():
    victim = basar_jax.host_victim(lambda x: toy.scores(x) + 0.5 * np.eye(6)[toy.Y[toy.CLIPS[1]]])
    options = {"rows": toy.CLIPS[[1] * 4], "target": np.full(4, -1)}
    assert not toy.run(victim, basar_jax.Smart(toy.scores), **options).success.any()
    result = toy.run(victim, basar_jax.Smart(toy.scores), radius=0.15, **options)
    assert result.success.all()
    np.testing.assert_array_less(0.14, result.distance)
    np.testing.assert_array_less(result.distance, 0.15)


def test_smart_reports_success_on_the_surrogate_and_on_the_victim_apart(basar, files, tmp_path):
    surrogate = f"--surrogate=jax:{files.folder}/victims.py:"
    said = basar(
        "attack",
        *files.flags("constant"),
        "--attack=smart",
        f"{surrogate}linear",
        f"--out={tmp_path}/a",
    )
    summary = json.loads((tmp_path / "a/run.json").read_text())["summary"]
    assert (
        summary["surrogate_success_rate"],
        summary["success_rate"],
        summary["statuses"]["no_transfer"],
    ) == (1, 0, 2)
    assert "success on the surrogate" in said
    basar(
        "attack",
        *files.flags(),
        "--attack=smart",
        f"{surrogate}raises",
        f"--out={tmp_path}/b",
        error=["--surrogate", "ZeroDivisionError"],
    )
    basar("attack", *files.flags(), "--attack=smart", f"--out={tmp_path}/c", error="--surrogate")
    basar("attack", *files.flags(), "--attack=mts", f"--out={tmp_path}/c", error="--target")


def test_mts_fools_its_student_and_is_charged_for_distilling(basar, files, tmp_path, monkeypatch):
    monkeypatch.setenv("LOG", str(tmp_path / "log"))
    monkeypatch.setattr(mts, "HIDDEN", 24)  # a smaller generator, and no sweep, to save time
    monkeypatch.setattr(mts, "BETAS", (1e-3,))
    moved = toy.write_files(tmp_path)
    np.save(tmp_path / "means.npy", toy.MEANS.repeat(2, 1))
    basar(
        "attack",
        *moved.flags("fragile"),
        "--frames=24",
        "--attack=mts",
        "--target=wave",
        f"--out={tmp_path}/run",
    )
    record, results = (
        json.loads((tmp_path / "run/run.json").read_text()),
        np.load(tmp_path / "run/results.npz"),
    )
    assert len(record["distilled"]) == 36
    assert (
        np.loadtxt(tmp_path / "log")[:, 0].sum()
        == results["queries"].sum() + record["clean_queries"]
    )
    assert record["summary"]["surrogate_success_rate"] >= 0.3  # an untrained generator gets 0
    assert (
        toy.scores(results["adversarial"], toy.MEANS.repeat(2, 1)).argmax(1)[results["success"]]
        == 1
    ).all()


def test_mts_fools_its_student_on_most_unseen_real_clips(hdm05, monkeypatch):
    monkeypatch.setattr(mts, "BETAS", (1e-3,))
    x, y, seen = hdm05["positions"][:, ::2], hdm05["labels"], hdm05["split"] == "train"
    targets = [1, 4, 9]
    attack = mts.train_mts(
        Starts(jnp.array(x[seen]), jnp.array(y[seen])), targets, jax.random.key(0)
    )
    unseen = x[~seen & ~np.isin(y, targets)]
    series = jax.vmap(mts._series)((unseen - attack.mean) / attack.deviation)

    def hits(generator, target):
        answer = jax.vmap(lambda s: attack.student(s + generator(attack.student, s, target)))
        return answer(series).argmax(1) == target

    assert jax.vmap(hits)(attack.generators, attack.targets).mean() > 0.6


def test_the_surrogates_graphs_and_parts_are_the_published_ones_on_ntu():
    parts = [part.tolist() for part in hrnn.body_parts(basar_jax.Skeleton(NTU.parents))]
    assert parts == [
        [0, 1, 2, 3, 20],
        [4, 5, 6, 7, 21, 22],
        [8, 9, 10, 11, 23, 24],
        [12, 13, 14, 15],
        [16, 17, 18, 19],
    ]
    _, down, up = agcn.graph(Config("agcn", NTU.parents, 1, 3, 2))
    assert (down[20, 4], up[4, 20], up[3, 2], down[:, 20].sum()) == (1, 0.25, 1, 0)


@pytest.mark.parametrize(
    ("network", "width", "epochs"), [("hrnn", 0.25, 45), ("sgn", 0.25, 45), ("agcn", 0.0625, 30)]
)
def test_a_network_learns_the_toy_classes(network, width, epochs):
    config, x = Config(network, toy.DATA.skeleton.parents, 1, 3, 6, width), toy.X.repeat(2, 1)
    weights = train(
        config,
        lambda rows: x[toy.TRAIN][rows],
        toy.Y[toy.TRAIN],
        Recipe(epochs=epochs, batch=12, learning_rate=0.01),
    )
    assert np.mean(Recogniser(config, weights)(x[~toy.TRAIN]).argmax(1) == toy.Y[~toy.TRAIN]) > 0.9


@pytest.mark.parametrize(
    "file",
    sorted((ROOT / "experiments/protocols").glob("*.flags")),
    ids=lambda f: f.stem,
)
def test_every_protocol_is_a_sweep(file):
    values = flags.FlagValues()
    sweep.define(values)
    surrogate = ["--surrogate=model:s"] if "smart" in file.read_text() else []
    values(["basar", f"--flagfile={file}", "--data=d", "--victim=model:v", "--out=o", *surrogate])
    cells = run_flags.cells(values)
    assert {cell.limit for cell in cells} <= {490, 500, 700, 1200}
    walks = [cell.record() for cell in cells if cell.attack == "gmw"]
    assert all(walk["iterations"] and walk["start"] == "random" for walk in walks)
