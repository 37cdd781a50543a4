"""What is attacked is what was performed: once, by the actors, each in their own slot."""

import pickle

import numpy as np
import pytest

import samples
from basar_experiments.commands import train
from basar_experiments.data import read_dataset
from basar_experiments.data.repeats import repeated
from basar_kinematics.skeletons import NTU, OPENPOSE
from samples import everything, moving

LABELS = [0, 1, 2] * 2
ONCE = np.stack([moving(NTU.parents, seed=seed) for seed in (0, 1)], 2)  # (N, T, M, V, C)
ONCE[:4, :, 1] = 0


def assert_held_once(data, once, stored, repeats):
    positions, mask = everything(data)
    assert data.repeats == repeats
    np.testing.assert_array_equal(positions, once.reshape(positions.shape))
    np.testing.assert_array_equal(mask, positions != 0)
    again = repeated(data, np.arange(len(data)))
    np.testing.assert_array_equal(again, stored.reshape(positions.shape))


def test_a_lone_actor_in_both_slots_is_held_once(basar, tmp_path):
    once = ONCE.copy()
    once[:, 11:] = once[5, :3, 1] = 0
    stored = once.copy()
    stored[:3, :, 1] = once[:3, :, 0]  # clip 3 has zeros there, so it could not be given back
    np.savez(tmp_path / "a.npz", x_test=stored.reshape(6, 16, 150), y_test=np.eye(120)[LABELS])
    data, kept = read_dataset(tmp_path / "a.npz"), [0, 1, 2, 4, 5]
    assert_held_once(data, once[kept], stored[kept], ("people",))
    assert (list(data.dropped), data.classes[0]) == (["test_3"], "drink water")
    for out in ("out.npz", "out.npy", "out"):
        assert "both slots" in basar("convert", tmp_path / "a.npz", f"--out={tmp_path / out}")
        assert read_dataset(tmp_path / out).repeats == ("people",)
    assert_held_once(read_dataset(tmp_path / "out.npy"), once[kept], stored[kept], ("people",))
    theirs = np.load(tmp_path / "out.npy")
    np.testing.assert_array_equal(theirs, stored[kept].transpose(0, 4, 1, 3, 2))

    np.savez(tmp_path / "b.npz", x_test=once.reshape(6, 16, 150), y_test=np.eye(3)[LABELS])
    assert_held_once(read_dataset(tmp_path / "b.npz"), once, once, ())


def test_training_sees_the_repeats_as_a_victim_will(basar, tmp_path, monkeypatch):
    stored = ONCE[:, :, [0, 0]]
    np.savez(tmp_path / "a.npz", x_train=stored.reshape(6, 16, 150), y_train=np.eye(3)[LABELS])

    def look(config, read, labels, *others):
        seen = others[-1](None, read(np.arange(6)), labels, 0.0)
        np.testing.assert_array_equal(seen, stored.reshape(6, 16, 50, 3))
        raise ValueError("seen")

    monkeypatch.setattr(train, "train", look)
    basar("train", f"--data={tmp_path}/a.npz", f"--out={tmp_path}/model", error="seen")


def test_looped_clips_are_held_once(tmp_path):
    once, stored = ONCE.copy(), ONCE.copy()
    once[0, 2] = 0  # a gap, which is looped too
    for clip, lengths in enumerate([(7, 7), (6, 6), (16, 16), (15, 15), (5, 9), (4, 16)]):
        for person, length in enumerate(lengths):
            once[clip, length:, person] = 0
            stored[clip, :, person] = once[clip, np.arange(16) % length, person]
    np.save(tmp_path / "val_data_joint.npy", stored.transpose(0, 4, 1, 3, 2))
    (tmp_path / "val_label.pkl").write_bytes(pickle.dumps((list("abcdef"), LABELS)))
    assert_held_once(read_dataset(tmp_path), once, stored, ("frames",))
    stretched = everything(read_dataset(tmp_path, frames=11)).positions
    np.testing.assert_allclose(stretched[1, ::2], once[1, :6].reshape(6, 50, 3), atol=1e-5)


def test_the_spine_that_msg3d_holds_at_the_origin_stays_there(tmp_path):
    x = ONCE[:, :, :1] - ONCE[:, :, :1, 1:2]
    x[0, :3, 0, 0] = 0
    np.save(tmp_path / "val_data_joint.npy", x.transpose(0, 4, 1, 3, 2))
    (tmp_path / "val_label.pkl").write_bytes(pickle.dumps((list("abcdef"), LABELS)))
    positions, mask = everything(read_dataset(tmp_path))
    np.testing.assert_array_equal(mask[..., 0], positions.any(-1))


def test_resampling_follows_people_who_swap_rank_leave_and_are_replaced(tmp_path):
    pose = samples.in_image(moving(OPENPOSE.parents, 1)[0], 0.1)

    def at(t, x, score):
        return np.c_[pose[t, :, :2] + [x, 0], np.full(18, score)]

    frames = [[at(t, 0, 0.8), at(t, 1, 0.7 + t % 2 / 5)] for t in range(16)]
    frames[6] = frames[6][1:]
    frames[12:] = [[at(t, 2, 0.9), at(t, 0, 0.8)] for t in range(12, 16)]
    (tmp_path / "a.json").write_text(samples.kinetics_text(frames, 0))
    (x,), (mask,) = everything(read_dataset(tmp_path / "a.json", frames=40))
    place, there = x[:, [0, 18], 0] - pose[0, 0, 0], mask[:, [0, 18], 0]
    np.testing.assert_allclose(place[there[:, 0], 0], 0, atol=0.05)
    np.testing.assert_allclose(place[:, 1], np.where(np.arange(40) < 30, 1, 2), atol=0.05)


TALL = moving(NTU.parents, 1)[0] * [0.3, 1, 1]
CHAIR, SHELF = TALL[0] * [9, 0.5, 1], TALL[0] * [0.5, 0.5, 0.5]


@pytest.mark.parametrize(
    ("network", "first", "second"),
    [("", TALL, None), ("stgcn", SHELF, CHAIR), ("msg3d", CHAIR, TALL), ("sgn", TALL, SHELF)],
)
def test_each_network_gets_the_bodies_that_its_script_picks(tmp_path, network, first, second):
    (tmp_path / "a.skeleton").write_text(samples.skeleton_text([[SHELF, CHAIR, x] for x in TALL]))
    (x,), _ = everything(read_dataset(tmp_path / "a.skeleton", network=network))
    np.testing.assert_allclose(x[:, :25], np.broadcast_to(first, TALL.shape), rtol=1e-5)
    if second is not None:  # by default either still body may be the second
        np.testing.assert_allclose(x[:, 25:], np.broadcast_to(second, TALL.shape), rtol=1e-5)


@pytest.mark.parametrize("network", ["", "sgn"])
def test_a_body_keeps_its_slot_when_the_files_order_changes(tmp_path, network):
    frames = [dict(list({1: x * 2, 2: x}.items())[:: (-1) ** t]) for t, x in enumerate(TALL)]
    (tmp_path / "a.skeleton").write_text(samples.skeleton_text(frames))
    (x,), _ = everything(read_dataset(tmp_path / "a.skeleton", network=network))
    np.testing.assert_allclose(x, np.concatenate([TALL * 2, TALL], 1), rtol=1e-5)
