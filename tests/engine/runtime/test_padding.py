"""The search leaves out padding, and the victim and the user still see it."""

import jax
import numpy as np
import pytest

import basar_jax
import toy
from basar_jax import Arc, WhiteBox
from basar_kinematics import bind, on_manifold
from basar_kinematics.people import first_people
from basar_kinematics.skeletons import for_people

PAIRS = np.concatenate([toy.X, toy.X[::-1] * 1.2 + 2], 2)
STORED = np.pad(toy.X, ((0, 0), (0, 88), (0, 19), (0, 0)))


@pytest.fixture(scope="module")
def manifold():
    return basar_jax.fit_manifold(
        basar_jax.Skeleton(for_people(toy.DATA.skeleton.parents, 2)), PAIRS
    )


def test_the_first_person_keeps_their_own_limits(manifold):
    one = first_people(manifold, 1)
    body, whole = jax.jit(bind)(one, toy.X[0]), jax.jit(bind)(manifold, PAIRS[0])
    own = manifold.layout.pairs[:, 0] < 19
    np.testing.assert_array_equal(one.layout.pairs, manifold.layout.pairs[own])
    np.testing.assert_allclose(body.limits.bend_low, whole.limits.bend_low[own], atol=1e-5)
    np.testing.assert_allclose(body.angles.swings, whole.angles.swings[:, :19], atol=1e-5)


@pytest.mark.parametrize("method", [Arc(), WhiteBox(project=False)], ids=["arc", "whitebox"])
def test_padding_is_not_searched_and_comes_back(manifold, method):
    def scores(x):
        assert x.shape[1:] == STORED.shape[1:]
        assert not x[:, 12:].any()
        assert not x[:, :, 19:].any()
        return toy.scores(x[:, :12, :19])

    def vjp(x):
        means = np.pad(toy.MEANS, ((0, 0), (0, 88), (0, 19), (0, 0)))
        return scores(x), lambda cotangent: np.tensordot(cotangent, means, 1)

    searched, x, y = set(), STORED[toy.CLIPS], toy.Y[toy.CLIPS]
    pool = STORED[toy.TRAIN].copy()
    pool[0] = np.resize(PAIRS[0], pool.shape[1:])  # a start with no padding at all
    result = basar_jax.run(
        basar_jax.host_victim(scores, vjp),
        x,
        y,
        manifold=manifold,
        key=jax.random.key(0),
        starts=(pool, toy.Y[toy.TRAIN]),
        method=method,
        queries=300,
        watch=lambda search: searched.add(search.best.shape),
    )
    assert searched == {(4, 32, 19, 3)}
    found = np.asarray(result.adversarial)
    assert (scores(found).argmax(1) != y).all()
    distance = np.linalg.norm((found - x).reshape(4, -1), axis=1)
    np.testing.assert_allclose(result.metrics.l, distance / 12, rtol=1e-5)
    assert (
        np.mean(distance / [toy.optimum(*own) for own in zip(toy.X[toy.CLIPS], y, strict=True)])
        < 1.35
    )
    assert np.isnan(result.metrics.shift_by_joint[:, 19:]).all()
    unpadded = toy.run(toy.Recorder().victim, method)
    np.testing.assert_allclose(result.metrics.l.mean(), unpadded.metrics.l.mean(), rtol=0.05)
    if method.project:
        assert result.findings["profile_joints"].shape == (4, 38)
        assert jax.jit(lambda a, b: on_manifold(bind(manifold, a), b))(x[0], found[0])
