"""An assessment's checks and its verdict, without a search."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import toy
from basar_experiments.analysis import verdict
from basar_experiments.protocol.assessed import Assessed
from basar_experiments.protocol.slopes import examine
from basar_experiments.runs import selection
from basar_experiments.runs.in_memory import experiment_of
from basar_jax import host_victim

FLAT = toy.MEANS.reshape(6, -1)
RNG = np.random.default_rng(0)
BRANCH = RNG.normal(0, 0.2, FLAT.shape)


def with_slopes(scores, slopes=lambda x, cotangent: cotangent @ FLAT):
    return host_victim(scores, lambda x: (scores(x), lambda c: slopes(x, c).reshape(x.shape)))


def cut_off(x, cotangent):
    raise ValueError("detached")


def softmax(x):
    odds = np.exp(1000 * (toy.scores(x) - toy.scores(x).max(1, keepdims=True)))
    return odds / odds.sum(1, keepdims=True)


def ripple(x):
    return 1e6 * x.reshape(len(x), -1).astype(float)


SHAMS = {
    "sound": (with_slopes(toy.scores), "gradients", None),
    "sound scores": (host_victim(toy.scores), "scores", None),
    "labels": (host_victim(lambda x: toy.scores(x).argmax(1)), "labels", None),
    "random": (
        with_slopes(lambda x: toy.scores(x) + RNG.normal(size=(len(x), 6))),
        "gradients",
        None,
    ),
    "zero": (with_slopes(toy.scores, lambda x, c: 0 * x), "scores", "zero or cut off"),
    "cut off": (with_slopes(toy.scores, cut_off), "scores", "zero or cut off"),
    "hidden scores": (with_slopes(lambda x: toy.scores(x).argmax(1)), "labels", "zero or cut off"),
    "often zero": (
        with_slopes(toy.scores, lambda x, c: (c[:, :1] < 0) * (c @ FLAT)),
        "gradients",
        "zero on",
    ),
    "straight through": (with_slopes(lambda x: toy.scores(x.round(2))), "gradients", "disagree"),
    "shattered": (
        with_slopes(
            lambda x: toy.scores(x) + 1e-5 * np.sin(ripple(x)) @ FLAT.T,
            lambda x, c: (c @ FLAT) * (1 + 10 * np.cos(ripple(x))),
        ),
        "gradients",
        "disagree",
    ),
    "detached branch": (
        with_slopes(lambda x: toy.scores(x) + x.reshape(len(x), -1) @ BRANCH.T),
        "gradients",
        "disagree",
    ),
    "seeded noise": (
        host_victim(lambda x: toy.scores(x) + 0.1 * np.sin(ripple(x)[:, :6])),
        "scores",
        "jagged",
    ),
    "saturated": (host_victim(softmax), "scores", "flat"),
}


@pytest.mark.parametrize(("model", "access", "fault"), SHAMS.values(), ids=SHAMS)
def test_what_a_victim_gives_and_what_is_wrong_with_it(model, access, fault):
    found = examine(experiment_of(model, toy.DATA), "gradients", None)
    assert found.levels[-1] == access
    assert fault in found.fault if fault else found.fault is None


def test_less_access_means_fewer_checks():
    found = examine(experiment_of(SHAMS["zero"][0], toy.DATA), "scores", None)
    assert (found.levels, found.fault) == (("labels", "scores"), None)


def test_the_sample_is_balanced_while_classes_last():
    rows = np.flatnonzero((toy.Y != 0) | (np.arange(len(toy.Y)) == 0))
    first, second = (selection.balanced(toy.DATA, rows, 16, seed) for seed in (0, 1))
    assert np.bincount(toy.Y[first]).tolist() == [1, 3, 3, 3, 3, 3]
    assert set(first) != set(second)


BASE = np.linspace(1, 2, 12)


def victim(folder="here", fault=None, columns=(), **distances):
    """With these distances at each level, or from a replay."""
    count, levels = len(BASE) * len(distances), [key for key in distances if key != "replay"]
    distance = np.concatenate(list(distances.values()))
    alike = {
        "victim": "v",
        "target": -1,
        "label": 0,
        "clean_label": 0,
        "stop": 0,
        "loose_joints": "",
    }
    alike |= {"converged": True, "random": False, "near_chance": False} | dict(columns)
    own = Assessed("v", Path(folder), {"runs": dict.fromkeys(levels), "fault": fault})
    vars(own)["runs"] = [SimpleNamespace(record={"clean_accuracy": 0.1})]
    vars(own)["rows"] = {key: np.resize(value, count) for key, value in alike.items()} | {
        "names": np.resize(np.arange(len(BASE)), count),
        "access": np.repeat(list(distances), len(BASE)),
        "distance": distance,
        "success": distance > 0,
    }
    return own


def sound(distances, **others):
    return victim(labels=3 * distances, scores=2 * distances, gradients=distances, **others)


def failing(distances, clips):
    return np.where(np.arange(len(BASE)) < clips, np.nan, distances)


@pytest.mark.parametrize(
    ("first", "objection"),
    [
        (sound(1.2 * BASE), None),
        (sound(1.2 * BASE, columns={"loose_joints": "knee"}), None),
        (sound(1.2 * BASE, folder="apart"), None),
        (victim(labels=4 * BASE), None),
        (sound(1.05 * BASE), "under 10%"),
        (sound(BASE + np.eye(12)[0] * 20), "not significant"),
        (victim(labels=3 * BASE), "not significant"),
        (victim(labels=9 * BASE, replay=BASE), "not significant"),
        (victim("apart", labels=9 * BASE), "assess the two together"),
        (sound(2 * BASE, columns={"clean_label": [-1, 0]}), "not significant"),
        (sound(2 * BASE, columns={"random": True}), "stochastic"),
        (sound(2 * BASE, columns={"converged": [True, False]}), "not_converged"),
        (sound(2 * BASE, columns={"near_chance": True}), "near_chance"),
        (sound(failing(2 * BASE, 1)), "unresolved"),
        (sound(2 * BASE, fault="it is so"), "masked_gradients"),
        (sound(3 * BASE, replay=2 * BASE), "masked_gradients"),
        (victim(labels=2 * BASE, scores=2 * BASE, gradients=3 * BASE), "masked_gradients"),
        (victim(labels=2 * BASE, scores=2 * BASE, gradients=failing(2 * BASE, 4)), "masked"),
    ],
)
def test_when_a_victim_is_harder_to_fool(first, objection):
    found = verdict.claims([first, sound(BASE)])[0].objection
    assert objection in found if objection else found is None


def test_a_rivals_failed_searches_are_ties_and_its_doubts_do_not_count():
    random = sound(failing(BASE, 1), columns={"random": True})
    assert verdict.claims([sound(2 * BASE), random])[0].objection is None
    assert verdict.claims([sound(2 * BASE), sound(failing(BASE, 10))])[0].objection


def test_replays_on_a_rival_count_only_for_a_victim_that_gave_gradients():
    rival = victim(labels=4 * BASE, replay=BASE)
    assert verdict.claims([sound(2 * BASE), rival])[0].objection is None
    assert verdict.claims([victim(labels=4 * BASE), rival])[0].objection


def test_more_pairs_need_more_evidence():
    pair = [sound(BASE + 0.3 + np.resize([0.4, -0.4], 12)), sound(BASE)]
    assert verdict.claims(pair)[0].objection is None
    assert "not significant" in verdict.claims([*pair, sound(BASE)])[0].objection
