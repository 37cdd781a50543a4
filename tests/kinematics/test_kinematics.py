import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

import basar_kinematics as bk
import toy
from basar_kinematics import vectors

# A forest whose joints are out of order, with a chain for one tree and a zero-length bone (5).
FOREST = bk.Skeleton([2, 2, -1, 0, 2, 4, 5, 8, 9, -1, 7])


def forest_motion(seed, dims=3):
    bones = np.random.default_rng(seed).normal(size=(4, 6, len(FOREST), dims))
    bones[:, :, 5] = 0
    return (FOREST.ancestry @ bones).astype("f4")


def round_trip(rig, motions):
    return jax.jit(jax.vmap(lambda x: bk.forward_kinematics(rig, bk.inverse_kinematics(rig, x))))(
        motions
    )


def valid(manifold, originals, motions):
    return np.asarray(
        jax.jit(jax.vmap(lambda x, y: bk.on_manifold(bk.bind(manifold, x), y)))(originals, motions)
    )


@pytest.mark.parametrize(
    ("parents", "cause"),
    [([1, 0], "cycle"), ([-1, 1], "cycle"), ([-1, 2], "not a joint"), ([], "1 to")],
)
def test_a_bad_skeleton_is_refused(parents, cause):
    with pytest.raises(ValueError, match=cause):
        bk.Skeleton(parents)


def test_the_trunk_runs_from_the_root_to_the_furthest_branching_joint():
    assert np.array(toy.DATA.joints)[toy.DATA.skeleton.trunk].tolist() == [
        "pelvis",
        "spine",
        "chest",
    ]
    assert np.flatnonzero(FOREST.trunk).tolist() == [2, 9]


def test_rotations_agree_with_scipy():
    rotations = Rotation.random(200, rng=0)
    quaternion = np.array(vectors.exp_map(jnp.array(rotations.as_rotvec().T, jnp.float32)))
    np.testing.assert_allclose(quaternion.T, rotations.as_quat(True, scalar_first=True), atol=1e-6)
    np.testing.assert_allclose(
        np.array(vectors.log_map(-quaternion)).T, rotations.as_rotvec(), atol=3e-6
    )
    turned = np.array(vectors.rotate(quaternion, (1.0, 2.0, 3.0))).T
    np.testing.assert_allclose(turned, rotations.apply([1, 2, 3]), atol=1e-5)


@pytest.mark.parametrize("dims", [2, 3])
def test_fk_after_ik_returns_the_positions_of_any_forest(dims):
    manifold = bk.fit_manifold(FOREST, forest_motion(0, dims), limited=True)
    unseen = forest_motion(1, dims)
    unseen[0, 0, 3] = unseen[0, 0, 0]  # a bone that vanishes for one frame
    unseen[0, 1, 3] = unseen[0, 1, 2]  # and one folded right back
    assert manifold.layout.hollow == (5,)
    np.testing.assert_allclose(round_trip(manifold.rig, unseen), unseen, atol=5e-5)
    assert valid(manifold, unseen, unseen).all()


def test_the_manifold_test_has_the_stated_length_tolerance_and_ignores_rigid_motion():
    x = toy.X[:1].repeat(4, 0)
    turned = x[0] @ Rotation.from_euler("xyz", [1, 2, 3]).as_matrix().astype("f4") + 3
    broken = np.where(np.arange(12)[:, None, None] == 5, np.nan, x[0])
    motions = np.stack([x[0] * (1 + 4e-4), x[0] * (1 + 7e-4), turned, broken])
    assert valid(toy.manifold(), x, motions).tolist() == [True, False, True, False]


def test_numerical_ik_agrees_with_scipy():
    parents, rig = toy.DATA.skeleton.parents, toy.manifold().rig
    x = toy.X[2, 5:7]
    target, lengths = (
        x + np.random.default_rng(0).normal(0, 0.02, x.shape).astype("f4"),
        toy.lengths(x, parents),
    )
    ours = jax.jit(
        lambda t: bk.forward_kinematics(rig, bk.nearest_pose(rig, t, jnp.array(lengths)))
    )(target)

    def positions(free):
        bones = free.reshape(-1, 3)
        scaled = bones / np.linalg.norm(bones, axis=1, keepdims=True) * lengths[0][:, None]
        return toy.DATA.skeleton.ancestry @ np.vstack([bones[:1], scaled[1:]])

    first = np.vstack([x[0, :1], (x[0] - x[0, list(parents)])[1:]]).ravel().astype(float)
    fit = least_squares(lambda free: (positions(free) - target[0]).ravel(), first, xtol=1e-12)
    np.testing.assert_allclose(ours[0], positions(fit.x), atol=1e-4)


def test_values_and_gradients_are_finite_at_straight_limbs_and_zero_length_bones():
    manifold = bk.fit_manifold(FOREST, forest_motion(0))
    straight = np.broadcast_to(
        FOREST.ancestry.sum(1)[:, None] * np.float32([1, 0, 0]), (6, 11, 3)
    ).astype("f4")

    @jax.jit
    @jax.value_and_grad
    def total(x):
        body, rig = bk.bind(manifold, x), manifold.rig
        pose = bk.nearest_pose(rig, x, bk.bone_lengths(FOREST, x), steps=1)
        return bk.forward_kinematics(rig, pose).sum() + bk.project(body, x, 0.01).sum()

    for x in (straight, 0 * straight, forest_motion(2)[0]):
        value, gradient = total(x)
        assert np.isfinite(value)
        assert np.isfinite(gradient).all()


def test_a_limit_file_gives_back_the_manifold_and_its_edits_count(tmp_path):
    file, manifold = tmp_path / "limits.json", toy.manifold()
    text = bk.limits_text(manifold, toy.DATA.joints)
    file.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    read = bk.read_limits(file)
    assert read.layout == manifold.layout
    jax.tree.map(np.testing.assert_array_equal, read, manifold)

    content = json.loads(text)
    waving, bowing = toy.X[1:2], toy.X[5:6]
    bowed = np.asarray(
        jax.jit(lambda x, y: bk.decode(b := bk.bind(manifold, x), bk.encode(b, y)))(
            waving[0], bowing[0]
        )
    )[None]
    content["joints"][2]["flexion"] = [-1, 1]
    file.write_text(json.dumps(content))
    assert valid(manifold, waving, bowed).all()
    assert not valid(bk.read_limits(file), waving, bowed).any()

    content["joints"][2]["flexion"] = [20, -20]
    for broken, cause in (
        (json.dumps(content), "flexion of chest"),
        (text[:-9], "line"),
        ("{}", "format_version"),
        ('{"format_version": 2}', "newer"),
    ):
        file.write_text(broken)
        with pytest.raises(ValueError, match=cause):
            bk.read_limits(file)
