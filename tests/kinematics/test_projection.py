import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import lsq_linear, minimize
from scipy.spatial.transform import Rotation

import basar_kinematics as bk
import toy

project = jax.jit(
    lambda manifold, x, y, mask, w: bk.project(bk.bind(manifold, x, mask), y, w), static_argnums=4
)
is_valid = jax.jit(lambda manifold, x, y, mask: bk.on_manifold(bk.bind(manifold, x, mask), y))
FREE = np.ones(toy.X.shape[1:], bool)


@pytest.mark.parametrize("w", [0, 0.01, 1, 10])
@pytest.mark.parametrize("frames", [2, 3, 60])
def test_the_solver_agrees_with_scipy_with_active_limits(w, frames):
    rng = np.random.default_rng(0)
    original, smooth = rng.uniform(-0.5, 0.5, (frames, 8)), rng.random((frames - 2, 8)) < 0.9
    target = original + rng.normal(0, 0.7, original.shape) + rng.normal(0, 0.5, 8)
    ours = np.asarray(
        bk.solve_angles(jnp.float32(target), jnp.float32(original), -0.5, 0.6, w, jnp.array(smooth))
    )
    assert ((ours < -0.4999) | (ours > 0.5999)).mean() > 0.1
    for angle in range(8):
        bend = np.sqrt(w) * np.diff(np.eye(frames), 2, axis=0)[smooth[:, angle]]
        matrix, wanted = (
            np.vstack([np.eye(frames), bend]),
            np.r_[target[:, angle], bend @ original[:, angle]],
        )
        theirs = lsq_linear(matrix, wanted, (-0.5, 0.6), method="bvls", tol=1e-14).x
        np.testing.assert_allclose(ours[:, angle], theirs, atol=1e-4)


def test_projection_makes_a_blend_valid_and_leaves_the_original_alone():
    x, manifold = toy.X[0], toy.manifold()
    np.testing.assert_allclose(project(manifold, x, x, FREE, 1.0), x, atol=1e-5)
    for other in toy.X[1:6]:
        blend = (x + other) / 2
        projected = project(manifold, x, blend, FREE, 1.0)
        assert not is_valid(manifold, x, blend, FREE)
        assert is_valid(manifold, x, projected, FREE)
        np.testing.assert_allclose(
            toy.lengths(projected, manifold.skeleton.parents),
            toy.lengths(x, manifold.skeleton.parents),
            atol=1e-5,
        )
        assert np.linalg.norm(projected - blend) < 0.8 * np.linalg.norm(x - blend)


def test_projection_keeps_each_frames_own_lengths_and_smooths_jitter():
    rng, manifold = np.random.default_rng(0), toy.manifold()
    x = toy.X[2] * rng.uniform(0.9, 1.1, (12, 1, 1)).astype("f4")
    jitter = rng.normal(0, 0.01, x.shape).astype("f4")
    projected = np.asarray(project(manifold, x, x + jitter, FREE, 1.0))
    np.testing.assert_allclose(
        toy.lengths(projected, manifold.skeleton.parents),
        toy.lengths(x, manifold.skeleton.parents),
        atol=1e-5,
    )
    assert np.linalg.norm(np.diff(projected - x, 2, axis=0)) < 0.25 * np.linalg.norm(
        np.diff(jitter, 2, axis=0)
    )


@pytest.mark.parametrize("frozen", [["pelvis"], ["l_wrist"], ["l_toe", "r_toe"]])
def test_frozen_joints_anchor_the_body(frozen):
    x, manifold = toy.X[0], toy.manifold()
    mask = FREE & ~np.isin(toy.DATA.joints, frozen)[:, None]
    projected = np.asarray(project(manifold, x, 0.8 * x + 0.2 * toy.X[1], mask, 1.0))
    assert projected[~mask].tobytes() == x[~mask].tobytes()
    assert np.abs(projected - x).max() > 0.03
    np.testing.assert_allclose(
        toy.lengths(projected, manifold.skeleton.parents),
        toy.lengths(x, manifold.skeleton.parents),
        atol=1e-5,
    )


def test_moves_stay_valid_on_a_flat_rigid_pelvis():
    rng, skeleton = np.random.default_rng(0), bk.Skeleton([-1, 0, 0, 0])
    pelvis = np.float32([[0, 0, 0], [0, 1, 0], [0.9, -0.4, 0], [-0.9, -0.4, 0]])
    x = (pelvis @ Rotation.random(20, rng=rng).as_matrix()).astype("f4")
    manifold, free = bk.fit_manifold(skeleton, x[None]), np.ones(x.shape, bool)
    turned = x @ Rotation.from_euler("z", 0.5).as_matrix().astype("f4")
    projected = project(manifold, x, turned + rng.normal(0, 0.05, x.shape).astype("f4"), free, 0.0)
    assert is_valid(manifold, x, projected, free)
    assert np.linalg.norm(projected - turned) < 0.5 * np.linalg.norm(x - turned)


def test_the_origin_of_centred_data_is_a_joint_and_not_a_gap():
    x, manifold = toy.X[0] - toy.X[0][:, 1:2], toy.manifold()
    mask = FREE & x.any(-1, keepdims=True)
    projected = project(manifold, x, x + 0.05 * mask, mask, 1.0)
    np.testing.assert_allclose(
        toy.lengths(projected, manifold.skeleton.parents),
        toy.lengths(x, manifold.skeleton.parents),
        atol=1e-5,
    )


@pytest.mark.parametrize("w", [0.0, 1.0])
def test_projection_on_positions_agrees_with_scipy_on_2d_data_with_gaps(w):
    rng, skeleton = np.random.default_rng(0), bk.Skeleton([-1, 0, 1, 1, 3, 0])
    x = np.concatenate(
        [
            skeleton.ancestry @ rng.normal(size=(6, 2)) + rng.normal(0, 0.05, (5, 6, 2)),
            rng.random((5, 6, 1)),
        ],
        -1,
    ).astype("f4")
    x[2, 3] = x[4, 0] = 0
    mask = (x[..., 2:] > 0) & (np.arange(3) < 2)
    target = x + rng.normal(0, 0.08, x.shape).astype("f4") * mask
    ours = np.asarray(project(bk.fit_manifold(skeleton, x[None], mask[None]), x, target, mask, w))
    assert ours[~mask].tobytes() == x[~mask].tobytes()

    there = mask[..., 0]
    whole, smooth = (
        there & there[:, skeleton.tails] & ~skeleton.is_root,
        there[2:] & there[1:-1] & there[:-2],
    )

    def motion(free):
        filled = x.astype(float)
        filled[mask] = free
        return filled

    def cost(free):
        return np.sum((motion(free) - target) ** 2) + w * np.sum(
            np.diff(motion(free) - x, 2, axis=0)[smooth] ** 2
        )

    def stretch(free):
        return (
            toy.lengths(motion(free)[..., :2], skeleton.parents)
            - toy.lengths(x[..., :2], skeleton.parents)
        )[whole]

    theirs = minimize(
        cost,
        x[mask].astype(float),
        method="SLSQP",
        constraints={"type": "eq", "fun": stretch},
        tol=1e-12,
    )
    assert theirs.success
    np.testing.assert_allclose(ours[mask], theirs.x, atol=1e-4)
    np.testing.assert_allclose(stretch(ours[mask]), 0, atol=1e-6)
