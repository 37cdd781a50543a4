"""Inputs as people have them, from the reader through to the victim."""

import numpy as np
import pytest

from basar_experiments.data import read_dataset
from basar_experiments.runs.in_memory import experiment_of
from basar_jax import Access
from conftest import needs


def shown_to_the_victim(data):
    seen = []

    def victim(x):
        seen.append(np.asarray(x))
        return np.zeros(len(x))

    experiment_of(victim, data).subject.ask(
        data.take(np.arange(len(data))).positions, Access.LABELS
    )
    return np.concatenate(seen)


def test_a_lone_actor_is_attacked_once_and_shown_twice(shared):
    once, twice = (
        read_dataset(shared / "cases/ntu120_twice" / name)
        for name in ("NTU60_CS.npz", "NTU120_CSub.npz")
    )
    np.testing.assert_array_equal(*(d.take(np.arange(len(d))).mask for d in (once, twice)))
    first, second = np.split(shown_to_the_victim(twice), 2, axis=2)
    assert first.any()
    np.testing.assert_array_equal(first, second)


def test_a_looped_clip_is_attacked_once_and_shown_as_it_was_stored(shared):
    file = shared / "cases/msg3d_looped/val_data_joint.npy"
    data, stored = read_dataset(file), np.load(file).transpose(0, 2, 4, 3, 1)
    assert (data.take(np.arange(len(data))).mask.any((2, 3)).sum(1) == 6).all()
    shown = shown_to_the_victim(data)
    np.testing.assert_array_equal(shown, stored.reshape(shown.shape))


@pytest.mark.parametrize(
    ("case", "victim", "flags"),
    [
        ("tuple_output/data.npz", "torch:{}/model.py:Net", []),
        ("squeezed_output/data.npz", "torch:{}/model.py:Net", ["--batch=1"]),
        ("text_labels/data.npz", "host:{}/model.py:f", []),
        ("onnx_clip_axis/data.npz", "onnx:{}/model.onnx", ["--layout=N1MTVC"]),
        ("h36m_pickle/data.pkl", "host:{}/model.py:f", ["--skeleton=h36m17"]),
        ("score_in_keypoint/data.pkl", "host:{}/model.py:f", ["--channels=xyc"]),
    ],
)
def test_a_model_as_it_is_gets_its_clips_right(basar, shared, tmp_path, case, victim, flags):
    if package := {"torch": "torch", "onnx": "onnxruntime"}.get(victim.partition(":")[0]):
        needs(package)
    data = shared / "cases" / case
    flags = f"--data={data}", f"--victim={victim.format(data.parent)}", *flags
    # A share with no shard stops after the clean pass.
    said = basar("attack", *flags, "--limit=1", "--shard=1/2", f"--out={tmp_path}")
    assert "Clean accuracy: 100.0%" in said


def test_one_probability_a_clip_is_told_to_give_two_columns(basar, shared, tmp_path):
    folder = shared / "cases/sigmoid_vector"
    flags = f"--data={folder}/data.npz", f"--victim=host:{folder}/model.py:f", f"--out={tmp_path}"
    basar("attack", *flags, error="two columns")
