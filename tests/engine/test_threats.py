"""Distances, radii, seeds, and what each attack is shown."""

from typing import ClassVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import basar_jax
import toy
from basar_jax import GMW, Access, Status, WhiteBox
from basar_kinematics.floor import planted_joints
from basar_victims import torch_victim
from conftest import needs

X, Y = toy.X[toy.CLIPS], toy.Y[toy.CLIPS]
FREE = WhiteBox(project=False)
planted_in = jax.jit(lambda x, up: planted_joints(basar_jax.bind(toy.manifold(), x), up, 4))


def linear_optimum(x, label, dual_norm):
    """The smallest change that fools a linear victim is a lead over the dual norm of its normal."""
    own = toy.scores(x[None].astype(float), toy.MEANS.astype(float))[0]
    others = [k for k in range(6) if k != label]
    return min((own[label] - own[k]) / dual_norm(toy.MEANS[k] - toy.MEANS[label]) for k in others)


def test_linf_reaches_its_known_optimum():
    result = toy.run(toy.scores, FREE, distance="linf")
    best = [linear_optimum(x, y, lambda w: np.abs(w).sum()) for x, y in zip(X, Y, strict=True)]
    np.testing.assert_allclose(result.distance, np.abs(result.adversarial - X).max((1, 2, 3)))
    assert 1 < (result.distance / best).min() <= (result.distance / best).max() < 1.05


@pytest.mark.parametrize("fps", [4, 30])
def test_perceptual_reaches_its_known_optimum_with_weights_in_seconds(fps):
    result = toy.run(toy.scores, FREE, distance="perceptual", fps=fps)
    first, second = (np.diff(np.eye(12), order, axis=0) for order in (1, 2))
    for x, y, found, distance in zip(X, Y, result.adversarial, result.distance, strict=True):
        height = np.ptp(x[..., 1], axis=1).max()
        still = np.linalg.norm(np.diff(x, axis=0), axis=-1) < 0.12 * height / fps
        planted = still & (x[1:, :, 1] < x[..., 1].min() + 0.06 * height)
        feet = np.einsum("sj,st,su->jtu", planted, first, first)
        form = np.eye(12) + (0.105 * fps) ** 4 * second.T @ second + (1.05 * fps) ** 2 * feet

        def size(change, form=form):
            return np.sqrt(np.einsum("tjc,jtu,ujc", change, form, change))

        best = linear_optimum(x, y, lambda w, form=form: size(w, np.linalg.inv(form)))
        assert distance == pytest.approx(size(found - x) / np.sqrt(12 * 19), rel=1e-3)
        assert 1 < size(found - x) / best < 1.05


def test_feet_are_planted_only_where_there_is_a_floor():
    x, up = toy.X[toy.DATA.classes.index("wave") == toy.Y][0], np.float32([0, 1, 0])
    planted = np.asarray(planted_in(x, up))
    assert planted.any()
    assert set(np.flatnonzero(planted.any(1))) <= set(np.argsort(x[0, :, 1])[:4])
    assert not planted_in(x - x[:, :1], up).any()
    assert not planted_in(x, 0 * up).any()


def test_a_result_gives_its_largest_shift_and_its_foot_slide():
    result = toy.run(toy.Recorder().victim, "arc", fps=4)
    change = result.adversarial - X
    np.testing.assert_allclose(
        result.metrics.max_shift, np.linalg.norm(change, axis=-1).max((1, 2)), 1e-5
    )
    np.testing.assert_allclose(result.distance, np.sqrt((change**2).sum(-1).mean((1, 2))), 1e-5)
    speed = np.linalg.norm(np.diff(change[1], axis=0), axis=-1).T
    planted = np.asarray(planted_in(X[1], np.float32([0, 1, 0])))
    assert result.metrics.foot_slide[1] == pytest.approx(speed[planted].mean(), rel=1e-4)


def test_an_attack_that_cannot_minimise_a_distance_is_refused():
    with pytest.raises(ValueError, match=r"GMW cannot minimise the distance linf: .*whitebox"):
        toy.run(toy.scores, GMW(), distance="linf")


def test_a_clip_stops_within_the_smallest_radius():
    whole = toy.run(toy.Recorder().victim, "arc")
    radius = 1.2 * np.sort(whole.distance)[1]
    within = 1.1 * whole.distance < radius
    result = toy.run(toy.Recorder().victim, "arc", radius=[10 * radius, radius])
    assert within.any()
    assert (result.distance[within] <= radius).all()
    assert (result.queries[within] < 200).all()
    assert (result.queries[whole.distance > 1.1 * radius] > 290).all()


def test_no_result_is_further_than_a_seed_that_fools_and_a_bad_seed_does_no_harm():
    good = toy.run(toy.Recorder().victim, "arc")
    seeds = np.stack([good.adversarial[0], (good.adversarial[1] + X[1]) / 2, X[2], 3 * X[3]])
    result = toy.run(toy.Recorder().victim, "arc", initial=seeds, queries=30)
    assert result.distance[0] <= good.distance[0]
    assert result.success.all()
    assert result.metrics.on_manifold.all()


def test_a_seed_that_falls_short_is_scaled_along_the_manifold():
    good = toy.run(toy.Recorder().victim, "arc")
    result = toy.run(
        toy.Recorder().victim, "arc", initial=X + 0.85 * (good.adversarial - X), queries=30
    )
    assert (result.distance < 1.08 * good.distance).all()


def test_each_step_is_traced_once_whatever_the_budget_and_the_radius():
    chex.clear_trace_counter()

    class Counted(basar_jax.Boundary):
        @chex.assert_max_traces(n=1)
        def ask(self, setup, state):
            return super().ask(setup, state)

    for queries, radius in ((20, None), (45, 0.01)):
        assert toy.run(
            toy.Recorder().victim, Counted(), queries=queries, radius=radius
        ).success.all()


@pytest.mark.parametrize("access", Access)
@pytest.mark.parametrize("kind", ["jax", "torch"])
def test_an_attack_is_shown_no_more_than_it_needs(kind, access):
    shown = []

    class Spy(basar_jax.Boundary):
        needs: ClassVar = access

        def tell(self, setup, state, reply):
            shown.append(
                [part is not None for part in (reply.scores, reply.margin, reply.gradient)]
            )
            return state

    victim = toy.scores if kind == "jax" else torch_victim(needs("torch").nn.Flatten())
    options = {"manifold": toy.manifold(), "key": jax.random.key(0), "method": Spy()}
    jax.eval_shape(lambda: basar_jax.attack(victim, X, Y, **options))
    assert shown == [[access >= Access.SCORES] * 2 + [access == Access.GRADIENTS]]


class Pooling(basar_jax.Attack):
    """It comes in by a share that is set by the whole batch's distances."""

    project: bool = False
    pool_every: ClassVar = 5
    start_rule: ClassVar = basar_jax.StartRule(candidates=1, precision=1)

    def init(self, problem, key, start):
        return start.motion, start.distance, 0.0

    def ask(self, problem, state):
        return problem.threat.scale(problem.body, state[0], 1 - state[2])

    def tell(self, problem, state, reply):
        return reply.motion, reply.distance, state[2]

    def lesson(self, problem, state):
        return state[1]

    def learn(self, problem, state, own, lessons, begun):
        return *state[:2], 0.02 * jnp.sum(lessons, where=begun)


def test_a_pooling_stage_hears_all_clips_in_either_loop_and_in_any_number_of_lanes():
    victim, rows = toy.exact, np.arange(16)
    lanes = toy.run(victim, Pooling(), rows=rows, queries=40)
    whole = jax.jit(lambda x, y: toy.attack(victim, Pooling(), x, y))(toy.X[rows], toy.Y[rows])
    np.testing.assert_allclose(lanes.distance, whole.distance, rtol=1e-4)
    keys = jax.random.split(jax.random.key(0), 16)[:4]
    few = toy.run(basar_jax.host_victim(victim), Pooling(), rows=rows[:4], key=keys, queries=40)
    assert (few.status == Status.FOOLED).all()
    assert not np.allclose(few.distance, lanes.distance[:4], rtol=1e-3)
