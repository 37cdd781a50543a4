"""The contract that every attack keeps."""

from functools import cache

import jax
import numpy as np
import pytest

import basar_jax
import toy
from basar_jax import CGBA, GMW, Arc, Boundary, HopSkipJump, Scores, Status, WhiteBox

# With each attack, how far above the linear victim's known optimum it may end at 300 queries.
METHODS = {
    "arc": (Arc(), 1.35),
    "arc-free": (Arc(project=False), 1.35),
    "scores": (Scores(), 1.35),
    "gmw": (GMW(), 1.6),
    "gmw-free": (GMW(project=False), 1.6),
    "boundary": (Boundary(), 1.6),
    "hopskipjump": (HopSkipJump(), 1.6),
    "cgba": (CGBA(), 1.6),
    "whitebox": (WhiteBox(), 1.2),
    "whitebox-free": (WhiteBox(project=False), 1.01),
}
X, Y = toy.X[toy.CLIPS], toy.Y[toy.CLIPS]
every_attack = pytest.mark.parametrize("name", METHODS)


def attack(name, **options):
    method, recorder = METHODS[name][0], toy.Recorder()
    return toy.run(toy.scores if method.needs > 1 else recorder.victim, method, **options), recorder


plain = cache(attack)


def test_the_suite_covers_every_searching_attack():
    assert {type(method) for method, _ in METHODS.values()} == {
        kind for kind in basar_jax.ATTACKS.values() if not kind.transfers
    }


@every_attack
def test_it_ends_near_the_known_optimum_and_never_below(name):
    result, _ = plain(name)
    assert result.success.all()
    np.testing.assert_array_equal(
        toy.scores(result.adversarial).argmax(1), result.adversarial_label
    )
    assert (result.adversarial_label != Y).all()
    distance = np.linalg.norm((result.adversarial - X).reshape(4, -1), axis=1)
    ratio = distance / [toy.optimum(x, y) for x, y in zip(X, Y, strict=True)]
    assert ratio.min() > 1
    assert ratio.mean() < METHODS[name][1]
    np.testing.assert_allclose(result.metrics.l, distance / 12, rtol=1e-5)


@every_attack
def test_its_curve_falls_to_its_result(name):
    result, _ = plain(name)
    assert (result.curve[:, 1:] <= result.curve[:, :-1]).all()
    np.testing.assert_allclose(result.curve[:, -1], result.metrics.l, rtol=1e-5)
    assert result.curve_queries[0, -1] == 300


@every_attack
def test_results_are_valid_exactly_when_it_projects(name):
    result, _ = plain(name)
    kept = (
        np.abs(
            toy.lengths(result.adversarial, toy.DATA.skeleton.parents)
            - toy.lengths(X, toy.DATA.skeleton.parents)
        ).max((1, 2))
        < 1e-5
    )
    assert (kept == METHODS[name][0].project).all()
    np.testing.assert_array_equal(result.metrics.on_manifold, kept)


@pytest.mark.parametrize("name", [name for name in METHODS if "whitebox" not in name])
def test_the_victim_sees_exactly_the_rows_charged_and_the_saved_array(name):
    result, recorder = plain(name)
    assert len(recorder.rows) == result.queries.sum()
    assert result.queries.max() <= 300
    assert np.isfinite(recorder.rows).all()
    for saved in result.adversarial:
        assert (recorder.rows == saved).all((1, 2, 3)).any()


@every_attack
def test_a_mixed_batch_gets_a_status_for_each_clip(name):
    pool = toy.X[toy.TRAIN], np.where(toy.Y[toy.TRAIN] == 4, 3, toy.Y[toy.TRAIN])  # no class 4
    result, _ = attack(
        name, labels=np.array([0, 2, 2, 3]), target=np.array([5, 1, 2, 4]), starts=pool
    )
    last = Status.FOOLED if "whitebox" in name else Status.NO_START  # gradients need no start
    assert result.status.tolist() == [
        Status.FOOLED,
        Status.MISCLASSIFIED,
        Status.ALREADY_TARGET,
        last,
    ]
    assert toy.scores(result.adversarial[:1]).argmax() == 5
    np.testing.assert_array_equal(result.adversarial[~result.success], X[~result.success])
    assert result.adversarial_label[1] == 1


@pytest.mark.parametrize("name", [name for name, (m, _) in METHODS.items() if not m.pool_every])
def test_a_clip_does_not_depend_on_its_neighbours_or_its_place(name):
    keys = jax.random.split(jax.random.key(0), 4)
    other, _ = attack(
        name, rows=np.array([toy.CLIPS[1], 5, 4, toy.CLIPS[0]]), key=keys[np.array([1, 2, 3, 0])]
    )
    np.testing.assert_allclose(other.adversarial[[3, 0]], plain(name)[0].adversarial[:2], atol=1e-5)


@pytest.mark.parametrize("name", ["arc", "gmw", "gmw-free", "boundary", "hopskipjump", "cgba"])
def test_frozen_entries_come_back_bit_for_bit(name):
    mask = np.ones(X.shape, bool)
    mask[0, 9:] = mask[1, :, 0] = mask[2, :, 8:12] = mask[3, 4:6, 13:15, 1] = False
    result, recorder = attack(name, mask=mask)
    assert result.success.all()
    assert result.adversarial[~mask].tobytes() == X[~mask].tobytes()
    assert all(
        batch[~mask].tobytes() == X[~mask].tobytes()
        for batch in recorder.batches
        if len(batch) == 4
    )
    assert (result.metrics.on_manifold == METHODS[name][0].project).all()


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_arc_is_as_strong_in_any_unit(unit):
    scaled = (toy.X * unit).astype("f4")
    victim = basar_jax.host_victim(lambda x: toy.scores(x / unit))
    manifold = basar_jax.fit_manifold(toy.DATA.skeleton, scaled[toy.TRAIN])
    starts = scaled[toy.TRAIN], toy.Y[toy.TRAIN]
    result = basar_jax.run(
        victim,
        scaled[toy.CLIPS],
        Y,
        manifold=manifold,
        key=jax.random.key(0),
        starts=starts,
        queries=300,
    )
    assert result.metrics.on_manifold.all()
    np.testing.assert_allclose(
        result.metrics.l.mean() / unit, plain("arc")[0].metrics.l.mean(), rtol=0.04
    )


def test_arc_exaggerates_its_starts_when_none_is_enough():
    clip, start = X[0], X[0] + np.float32([0.1, 0, 0])
    victim = basar_jax.host_victim(lambda x: (np.abs(x - clip)[..., 0].mean((1, 2)) > 0.2) * 1)
    starts = np.repeat(start[None], toy.TRAIN.sum(), 0), np.ones(toy.TRAIN.sum(), int)
    result = toy.run(victim, Arc(), toy.CLIPS[[0] * 4], np.zeros(4, int), starts=starts)
    assert result.success.all()


def test_arc_follows_a_victim_that_only_reads_fast_changes():
    """A linear victim on the clip's ninth cosine, whose free optimum is 0.05 from every clip."""
    wave = np.cos(np.pi * 9 * (np.arange(12) + 0.5) / 12)[:, None, None]
    normal = wave * np.random.default_rng(0).normal(size=X.shape[2:])
    normal = (normal / np.linalg.norm(normal)).astype("f4")
    clips = np.repeat(X[:1], 4, 0)
    start = clips[0] + 0.1 * normal + np.random.default_rng(1).normal(0, 0.1, X.shape[2:])
    result = basar_jax.run(
        basar_jax.host_victim(lambda x: (((x - clips[0]) * normal).sum((1, 2, 3)) > 0.05) * 1),
        clips,
        np.zeros(4, int),
        manifold=toy.manifold(),
        key=jax.random.key(0),
        starts=(start[None], np.ones(1, int)),
        method=Arc(project=False),
        queries=1000,
    )
    assert 0.05 < 12 * result.metrics.l.mean() < 0.1


def test_arc_only_asks_about_motions_with_the_clips_bones_and_gains_from_its_queries():
    result, recorder = plain("arc")
    asked = np.stack([batch for batch in recorder.batches if len(batch) == 4])
    parents = toy.DATA.skeleton.parents
    assert np.abs(toy.lengths(asked, parents) - toy.lengths(X, parents)).max() < 1e-5
    assert (
        result.metrics.l.mean()
        < 0.95 * result.curve[:, list(result.curve_queries[0]).index(30)].mean()
    )


@pytest.mark.parametrize("target", [None, 5])
def test_cgba_closes_in_on_the_known_optimum(target):
    result = toy.run(toy.Recorder().victim, CGBA(reduction=1), queries=2500, target=target)
    own = toy.scores(X.astype(float), toy.MEANS.astype(float))
    gaps = own[np.arange(4), Y] - own[np.arange(4), result.adversarial_label]
    normals = np.linalg.norm(
        (toy.MEANS[result.adversarial_label] - toy.MEANS[Y]).reshape(4, -1), axis=1
    )
    ratios = 12 * result.metrics.l / (gaps / normals)
    assert 1 < np.median(ratios) < 1.2


def one_weak_spot(x):
    """Only the depth of a wrist, joint 7, in the first frames counts, and 0.02 of it is enough."""
    return np.stack([np.full(len(x), 0.02), (x - X[0])[:, :2, 7, 2].mean(1)], 1)


def test_arc_learns_where_its_victim_is_weak_and_scores_do_no_worse_at_any_scale():
    rows, labels = toy.CLIPS[[0] * 4], np.zeros(4, int)
    starts = toy.X[toy.TRAIN] * 0.5 + X[0] * 0.5 + np.float32([0, 0, 0.3]), np.ones(36, int)

    def distance(method, function=one_weak_spot):
        result = toy.run(basar_jax.host_victim(function), method, rows, labels, starts=starts)
        return np.exp(np.log(result.distance).mean()), result.findings

    learnt, findings = distance(Arc())
    assert findings["profile_joints"].mean(0).argmax() == 7
    assert findings["profile_frames"].mean(0).argmax() < 12  # of 64 steps
    assert learnt < 0.7 * distance(Arc(probes=basar_jax.WhiteProbes()))[0]
    for function in (
        lambda x: 1e6 * one_weak_spot(x),
        lambda x: np.eye(2)[one_weak_spot(x).argmax(1)],
    ):
        assert distance(Scores(), function)[0] < 1.1 * learnt


def test_arc_minimises_the_other_distances():
    l2 = plain("arc-free")[0]
    linf, smooth = (attack("arc-free", distance=name)[0] for name in ("linf", "perceptual"))
    assert linf.distance.mean() < 0.8 * np.abs(l2.adversarial - X).max((1, 2, 3)).mean()
    assert smooth.metrics.delta_a.mean() < 0.5 * l2.metrics.delta_a.mean()
