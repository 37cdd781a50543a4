import jax
import numpy as np
import pytest

import basar_jax
import toy
from basar_jax import GMW
from basar_kinematics import decode, encode, on_manifold

SKELETON = toy.DATA.skeleton


def test_random_exploration_is_equation_3():
    key, (adversarial, original) = jax.random.key(1), toy.X[:2]
    weights = np.asarray(basar_jax.joint_weights(SKELETON))
    assert weights.tolist() == [0.5] * 3 + [1] * 16
    ours = basar_jax.random_exploration(key, adversarial, original, 0.1, weights)
    noise = np.asarray(jax.random.normal(key, original.shape))
    for axis in range(3):
        towards, r = (original - adversarial)[..., axis], noise[..., axis]
        d = towards / np.linalg.norm(towards)
        scaled = 0.1 * r / np.linalg.norm(r) * np.linalg.norm(towards)
        expected = adversarial[..., axis] + weights * (scaled - (scaled * d).sum() * d)
        np.testing.assert_allclose(ours[..., axis], expected, atol=1e-6)
    np.testing.assert_array_equal(
        basar_jax.random_exploration(key, original, original, 0.1), original
    )


explore = jax.jit(basar_jax.random_exploration)
projection = jax.jit(basar_jax.manifold_projection)
is_valid = jax.jit(lambda manifold, x, y: on_manifold(basar_jax.bind(manifold, x), y))


@jax.jit
def on_own_bones(x, start):
    body = basar_jax.bind(toy.manifold(), x)
    return decode(body, encode(body, start))


def exact(x):
    return toy.scores(x.astype(float), toy.MEANS.astype(float))


def algorithm_1(x, label, starts, key, project, iterations):
    """The paper's loops, for one clip. Returns every motion that they ask about."""
    asked, draws, manifold = [], 0, toy.manifold()
    weights = basar_jax.joint_weights(SKELETON)

    def adversarial(motion):
        asked.append(np.asarray(motion))
        return exact(asked[-1][None]).argmax() != label

    def valid(motion):
        return projection(motion, x, manifold) if project else motion

    current = next(
        s for s in (on_own_bones(x, s) if project else s for s in starts) if adversarial(s)
    )
    lam, beta = 0.05, 0.95
    while not adversarial(trial := valid(current + beta * (x - current))):
        beta *= 0.9
    current = trial
    for _ in range(iterations):
        while True:
            trial, draws = (
                explore(jax.random.fold_in(key, draws), current, x, lam, weights),
                draws + 1,
            )
            if adversarial(trial):
                break
            lam *= 0.9
        current, lam = trial, min(1.5 * lam, 0.05)
        while not adversarial(trial := current + beta * (x - current)):
            beta /= 2
        current, beta = trial, min(2 * beta, 0.9)
        if project:
            trial = projection(current, x, manifold)
            for _ in range(4):
                if adversarial(trial):
                    current = trial
                    break
                trial = current + 0.5 * (trial - current)
    return asked


@pytest.mark.parametrize("project", [False, True])
def test_the_batched_walk_takes_the_steps_of_a_sequential_algorithm_1(project):
    recorder, keys = toy.Recorder(exact), jax.random.split(jax.random.key(0), 4)
    result = toy.run(recorder.victim, GMW(project=project), key=keys)
    pool, labels = toy.X[toy.TRAIN], toy.Y[toy.TRAIN]
    for place, row in enumerate(toy.CLIPS):
        x, label = toy.X[row], toy.Y[row]
        others = pool[labels != label]
        nearest = others[np.argmin(((others - x) ** 2).sum((1, 2, 3)))]
        expected = algorithm_1(
            x, label, [nearest], jax.random.split(keys[place])[1], project, iterations=12
        )
        # Query 0 is the clean check, and the driver repeats the best motion as queries 16 and 64.
        seen = [
            batch[place] for n, batch in enumerate(recorder.batches[:200]) if n not in (0, 16, 64)
        ]
        assert len(expected) > 30
        np.testing.assert_allclose(seen[: len(expected)], expected, atol=2e-4)
        assert is_valid(toy.manifold(), x, result.adversarial[place]) == project


def test_the_iteration_and_epsilon_stops_end_the_walk_early():
    whole = toy.run(toy.Recorder().victim, GMW(project=False))
    few = toy.run(toy.Recorder().victim, GMW(project=False, iterations=3))
    assert few.success.all()
    assert few.queries.max() < 70 < whole.queries.min()
    middle = float(np.median(few.metrics.l))
    near = toy.run(toy.Recorder().victim, GMW(project=False, epsilon=middle))
    np.testing.assert_array_equal(near.queries < 290, whole.metrics.l < middle)


def test_the_walk_stops_when_no_step_down_to_1e_10_succeeds():
    start = toy.X[toy.TRAIN][1]

    def only_that_start(x):
        return np.where((x == start).all((1, 2, 3)), 1, 0)

    starts = np.broadcast_to(start, toy.X[toy.TRAIN].shape), np.ones_like(toy.Y[toy.TRAIN])
    result = toy.run(
        basar_jax.host_victim(only_that_start),
        GMW(project=False, start="random"),
        labels=np.zeros(4, int),
        starts=starts,
        queries=2000,
    )
    assert result.success.all()
    assert result.queries.max() < 1000


def test_random_starts_vary_with_the_key_and_meet_the_goal():
    def first_start(seed):
        recorder = toy.Recorder()
        toy.run(
            recorder.victim,
            GMW(project=False, start="random"),
            key=jax.random.key(seed),
            target=5,
            queries=2000,
        )
        return recorder.batches[1]

    a, b = first_start(0), first_start(1)
    assert (a != b).any()
    assert (toy.scores(np.concatenate([a, b])).argmax(1) == 5).all()
