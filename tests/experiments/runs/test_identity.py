"""An unchanged model is never refused its folder, and a changed one never gets its old figures."""

import hashlib
import itertools
import json
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

import basar_jax
import toy
from basar_experiments import Dataset, measure
from basar_experiments.runs import examination, identity, runner, subject
from basar_experiments.runs.description import describe
from basar_experiments.runs.folder import RunFolder
from basar_experiments.runs.in_memory import experiment_of
from basar_experiments.runs.settings import Settings

ABOUT = {"skeleton": toy.DATA.skeleton, "names": toy.DATA.names, "split": toy.DATA.split}
DATA = Dataset.from_arrays(toy.X, toy.Y, **ABOUT)
FLAGS = {"limit": 4, "batch": 4, "queries": 60}


def on_host(function):
    return basar_jax.host_victim(function)


def run(model, folder, data=DATA, **flags):
    """As a new process would, with nothing known of the model."""
    experiment, folder = experiment_of(model, data, **FLAGS | flags), RunFolder(folder)
    runner.plan(experiment, folder)
    runner.attack_shard(experiment, folder, 0)
    runner.finish(experiment, folder)
    return folder.results, folder.record()


def identity_of(model=toy.scores, data=DATA, **flags):
    return identity.of_record(describe(experiment_of(model, data, **FLAGS | flags)))


def one_moved():
    x = toy.X.copy()
    x[-1, 3, 4, 0] += 1e-3
    return x


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"positions": one_moved()}, "motions"),
        ({"mask": np.arange(12) < np.full((48, 1), 11)}, "masks"),
        ({"labels": np.roll(toy.Y, 1)}, "labels"),
        ({"fps": 60}, "frame rate"),
        ({"up": (0, 0, 1)}, "up differs"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_other_data_in_memory_is_another_run(changes, named):
    given = {"positions": toy.X, "labels": toy.Y} | ABOUT
    was = identity_of()
    assert identity.difference(was, identity_of(data=Dataset.from_arrays(**given))) == []
    now = identity_of(data=Dataset.from_arrays(**given | changes))
    assert named in "; ".join(identity.difference(was, now))


def test_other_limits_in_memory_are_another_run():
    limits = toy.manifold()
    other = basar_jax.fit_manifold(toy.DATA.skeleton, toy.X[::-1][: toy.TRAIN.sum()])
    assert identity.difference(identity_of(limits=limits), identity_of(limits=limits)) == []
    for now in (identity_of(limits=other), identity_of()):
        assert identity.difference(identity_of(limits=limits), now) == ["the joint limits differ"]


def test_a_budget_may_grow_and_every_other_setting_is_named():
    was = identity_of()
    assert identity.difference(was, identity_of(queries=61, chunk=2)) == []
    assert identity.difference(was, identity_of(queries=59)) == ["--queries was 60, now 59"]
    assert identity.difference(was, identity_of(project=False)) == ["--project was True, now False"]


def test_a_change_of_weights_that_no_answer_shows_is_noticed_but_rounding_is_not():
    def model(threshold, means=toy.MEANS):
        def scores(x):
            return jnp.where(
                x.max((1, 2, 3))[:, None] < np.full(6, threshold), toy.scores(x, means), 0
            )

        return scores

    was = identity_of(model(50.0))
    rounded = np.nextafter(toy.MEANS, np.float32(9))
    assert identity.difference(was, identity_of(model(50.0, rounded))) == []
    assert identity.difference(was, identity_of(model(51.0))) == ["the victim's weights differ"]


def test_a_pytorch_models_buffers_count_among_its_weights(torch):
    def model(threshold):
        torch.manual_seed(0)
        module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(toy.X[0].size, 6))
        module.register_buffer("threshold", torch.tensor(threshold))
        return module

    was = identity_of(model(1.0))
    assert identity.difference(was, identity_of(model(1.0))) == []
    assert identity.difference(was, identity_of(model(1.1))) == ["the victim's weights differ"]


def test_the_sketch_of_weights_ignores_their_order_and_sees_two_swapped():
    a, b = np.random.default_rng(0).normal(size=(2, 1000))
    first = subject.sketch([a, b])["sums"]
    np.testing.assert_allclose(subject.sketch([b, a])["sums"], first)
    a[:2] = a[1], a[0]
    assert np.abs(np.subtract(subject.sketch([a, b])["sums"], first)).max() > 1e-3


def test_a_detector_that_only_the_search_meets_is_missed_once_it_is_off(tmp_path):
    """It lets through all that is asked before the attack, and declines a part of the rest."""
    probes = examination.Probes(experiment_of(toy.scores, DATA).subject)
    searching, active = False, True

    def guarded(x):
        known = (x[:, None] == np.concatenate([toy.X, probes.fixed])).all((2, 3, 4)).any(1)
        odd = x.reshape(len(x), -1).view("i4")[:, 100] % 3 == 0
        declines = searching and active and odd & ~known & ~np.isin(x[:, 0, 0, 0], beside)
        return np.where(declines, -1, toy.scores(x).argmax(1))

    experiment, folder = experiment_of(on_host(guarded), DATA, **FLAGS), RunFolder(tmp_path)
    crossings = runner.plan(experiment, folder)["signature"]["crossings"]
    beside, searching = probes.witnesses(crossings)[:, 0, 0, 0], True
    results, _ = run(on_host(guarded), tmp_path)
    assert results["declined"].min() > 0
    run(on_host(guarded), tmp_path)
    active = False
    with pytest.raises(identity.AnotherRunError, match="another model"):
        run(on_host(guarded), tmp_path)


def hashed_noise(x):
    seed = int.from_bytes(hashlib.sha256(x.tobytes()).digest()[:8])
    return np.random.default_rng(seed).normal(0, 0.03, 6)


def quantised(x):
    """As dynamic quantisation: one scale for the whole batch."""
    scale = np.abs(x).max() / 127
    return toy.scores(np.round(x / scale) * scale)


UNCHANGED = {
    "noise hashed from each row": (
        lambda x: toy.scores(x) + np.array([*map(hashed_noise, x)]),
        False,
    ),
    "noise hashed from the batch": (lambda x: toy.scores(x) + hashed_noise(x), True),
    "quantised": (quantised, True),
    "quantised, from labels": (lambda x: quantised(x).argmax(1), True),
}


@pytest.mark.parametrize(("model", "alone"), UNCHANGED.values(), ids=UNCHANGED)
def test_an_unchanged_model_goes_on_and_its_results_hold_alone(tmp_path, capfd, model, alone):
    run(on_host(model), tmp_path)
    assert ("one row at a time" in capfd.readouterr().err) == alone
    results, record = run(on_host(model), tmp_path, queries=100)
    assert (record["signature"]["alone"], record["unsteady"]) == (alone, False)
    assert results["success"].all()
    answers = [basar_jax.predict(on_host(model), x[None])[0] for x in results["adversarial"]]
    np.testing.assert_array_equal(answers, results["adversarial_label"])


def test_dynamic_int8_in_pytorch_is_asked_one_row_at_a_time(torch, tmp_path):
    if not hasattr(getattr(torch.ao, "quantization", None), "quantize_dynamic"):
        pytest.skip("this PyTorch has no dynamic quantisation")
    linear = torch.nn.Linear(toy.X[0].size, 6)
    flat = torch.tensor(toy.MEANS.reshape(6, -1))
    linear.load_state_dict({"weight": flat, "bias": -(flat**2).sum(1) / 2})
    model = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Flatten(), linear))
    run(model, tmp_path)
    assert run(model, tmp_path, queries=100)[1]["signature"]["alone"]


def test_a_dependence_on_the_batch_that_only_the_results_show_is_mended_on_the_way(tmp_path):
    seen = []

    def model(x):  # it depends on the size of its batch, which the examination keeps the same
        seen.append(len(x))
        clean = toy.scores(toy.X[np.abs(x[:, None] - toy.X).sum((2, 3, 4)).argmin(1)])
        return toy.scores(x) + (0.5 * clean if len(x) == 1 else 0)

    results, record = run(on_host(model), tmp_path, queries=100)
    assert record["signature"]["alone"]
    assert sum(seen) == results["queries"].sum() + record["clean_queries"]
    assert results["success"].any()
    answers = [model(x[None]).argmax() for x in results["adversarial"]]
    np.testing.assert_array_equal(answers, results["adversarial_label"])
    run(on_host(model), tmp_path, queries=100)


def test_noise_that_only_the_search_finds_does_not_make_it_another_model(tmp_path):
    rng, calls = np.random.default_rng(0), itertools.count()

    def model(x):
        flips = (rng.random(len(x)) < 0.2) & (next(calls) > toy.CALLS_BEFORE + 20)
        return np.where(flips, rng.integers(6, size=len(x)), toy.scores(x).argmax(1))

    assert run(on_host(model), tmp_path, queries=300)[1]["signature"]["random"]
    for _ in range(5):
        run(on_host(model), tmp_path, queries=300)


def test_a_buffer_that_counts_its_calls_does_not_make_it_another_model(torch, tmp_path):
    def model():
        torch.manual_seed(0)
        module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(toy.X[0].size, 6))
        module.register_buffer("calls", torch.ones(()))
        module.register_forward_pre_hook(lambda own, _: [own.calls.add_(1)].clear())
        return module

    run(model(), tmp_path)
    assert "summary" in run(model(), tmp_path)[1]


def test_a_declined_clean_clip_counts_as_zero_in_every_figure():
    def model(x):
        return np.where(toy.scores(x).argmax(1) < 4, -1, toy.scores(x).argmax(1))

    for target in (None, 5):
        results, record = measure(
            on_host(model), DATA, queries=60, batch=4, radius=1e-6, target=target
        )
        np.testing.assert_array_equal(results["distance"] == 0, results["label"] < 4)
        assert record["summary"]["robust_accuracy"][0]["high"] == np.mean(
            results["label"][results["label"] != target] >= 4
        )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"queries": 60.5}, "--queries must be a whole number"),
        ({"radius": []}, "--radius must be"),
        ({"radius": [1, np.inf]}, "--radius must be"),
        ({"distance": "l1"}, "one of l2, linf"),
        ({"attack": "gmw", "w": -1}, "--w must be"),
        ({"clips": ["a"], "limit": 2}, "cannot go with"),
        ({"w": 1}, "'w' is not a setting"),
    ],
)
def test_keywords_are_checked_as_flags_are(flags, cause):
    with pytest.raises(ValueError, match=cause):
        Settings.of(**flags)


def test_a_keyword_and_its_flag_give_the_same_settings():
    typed = Settings.of(
        radius="0.2, 0.1", clips='a,"b,c"', queries="50", target="#3", project=False
    )
    given = Settings.of(radius=np.array([0.1, 0.2]), clips=["a", "b,c"], queries=50, target=3)
    assert typed == replace(given, own=(("project", False),))
    assert json.dumps(typed.record())
