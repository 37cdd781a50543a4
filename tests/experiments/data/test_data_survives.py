"""Positions, masks, labels and splits come through every conversion."""

import numpy as np
import pytest

import samples
from basar_experiments.data import Dataset, read_dataset, write_npz
from basar_kinematics.skeletons import for_people
from samples import everything

X = samples.moving((-1, 0, 1), 4, 5)


def random_dataset(rng):
    joints, people, frames, clips = rng.integers([2, 1, 1, 1], [7, 3, 6, 14]).tolist()
    order, parents = rng.permutation(joints), np.empty(joints, int)
    parents[order] = [order[rng.integers(j)] if j else -1 for j in range(joints)]
    channels = str(rng.choice(["xyz", "xy", "xyc"]))
    x = rng.uniform(0.1, 1, (clips, frames, people * joints, len(channels))).astype("f4")
    x *= rng.random((*x.shape[:3], 1)) < rng.choice([0.8, 1])
    x *= (np.arange(frames) < rng.integers(1, frames + 1, (clips, 1)))[..., None, None]
    x[0, :, joints:] = 0
    classes = [None, ["a/b", "a_b", "train", "7", "é", *"jihgfed"]][rng.integers(2)]
    return Dataset.from_arrays(
        x,
        rng.integers(12, size=clips),
        skeleton=for_people(tuple(parents), people),
        channels=channels,
        mask=[None, rng.random(x.shape[:3]) < 0.8][rng.integers(2)],
        names=[f"{'?*'[i % 2]}{i // 2}.json" for i in range(clips)],
        split=[None, rng.choice(["train", "test", "val"], clips)][rng.integers(2)],
        classes=classes,
        fps=[None, 25][rng.integers(2)],
        up=[None, (0, 0, 1)][rng.integers(2)],
    )


@pytest.mark.parametrize("seed", range(16))
def test_whatever_convert_writes_reads_back_the_same(basar, tmp_path, seed):
    data = random_dataset(np.random.default_rng(seed))
    write_npz(tmp_path / "in.npz", data)
    for out in ("out.npz", "out.npy", "out"):
        basar("convert", tmp_path / "in.npz", f"--out={tmp_path / out}")
        back = read_dataset(tmp_path / out)
        (was, may), (now, mask) = everything(data), everything(back)
        np.testing.assert_allclose(now, was, rtol=0, atol=0 if "." in out else 1e-6)
        np.testing.assert_array_equal(mask, may)
        np.testing.assert_array_equal(now[~mask], was[~mask])
        for key in ("labels", "split", "names"):
            assert getattr(back, key).tolist() == getattr(data, key).tolist()
        for key in ("classes", "joints", "skeleton", "channels", "fps", "up"):
            assert getattr(back, key) == getattr(data, key)


def test_a_converted_run_marks_the_clips_that_were_not_fooled(basar, tmp_path):
    results = {"adversarial": X, "label": [0, 1, 0, 1], "parents": [-1, 0, 1]}
    np.savez(tmp_path / "a.npz", **results, success=[True, False, True, True], format_version=2)
    for out in ("out.npz", "out.npy", "out"):
        said = basar("convert", tmp_path / "a.npz", f"--out={tmp_path / out}")
        assert "1 of 4 clips were not fooled" in said
        assert read_dataset(tmp_path / out).success.tolist() == [True, False, True, True]
    (tmp_path / "out/1/1.not_fooled.bvh").unlink()
    assert "is gone" in read_dataset(tmp_path / "out").dropped["1"]
    np.savez(tmp_path / "a.npz", **results, format_version=4)
    with pytest.raises(ValueError, match="newer basar"):
        read_dataset(tmp_path / "a.npz")


def write_bvh(folder, *names):
    for number, name in enumerate(names):
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / name / f"{number}.bvh").write_text(samples.BVH)


def test_numbered_folders_are_class_numbers_unless_a_list_names_them(tmp_path):
    write_bvh(tmp_path / "in", "1", "10", "2")
    data = read_dataset(tmp_path / "in")
    assert (data.labels.tolist(), "no class 0" in data.warnings[0]) == ([1, 10, 2], True)
    (tmp_path / "classes.txt").write_text("1\n2\n10\n")
    data = read_dataset(tmp_path / "in", classes=tmp_path / "classes.txt")
    assert (data.labels.tolist(), data.warnings, data.protocol) == ([0, 2, 1], (), None)


def test_a_class_list_orders_names_or_names_numbers(tmp_path):
    file = tmp_path / "classes.txt"
    file.write_bytes("walk, slowly\r\nfall\r\nsit\r\n\r\n".encode("utf-8-sig"))
    for given, expected in (
        ({"labels": ["fall", "walk, slowly"] * 2}, [1, 0] * 2),
        ({"labels": [0, 1] * 2}, [0, 1] * 2),
        ({"labels": [0, 1] * 2, "classes": ["sit", "fall"]}, [2, 1] * 2),
    ):
        np.savez(tmp_path / "a.npz", positions=X, parents=[-1, 0, 1], **given)
        data = read_dataset(tmp_path / "a.npz", classes=file)
        assert (data.labels.tolist(), data.classes) == (expected, ("walk, slowly", "fall", "sit"))
        assert file in data.files
    np.savez(tmp_path / "a.npz", positions=X, parents=[-1, 0, 1], labels=["fall", "run"] * 2)
    with pytest.raises(ValueError, match="'run'"):
        read_dataset(tmp_path / "a.npz", classes=file)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("Train training TEST testing", "train train test test"),
        ("train_set val valid Validation", "train test test test"),
        ("train valid test test", "train val test test"),
        ("train holdout test test", None),
    ],
)
def test_splits_in_their_usual_spellings(tmp_path, words, expected):
    np.savez(
        tmp_path / "a.npz", positions=X, labels=[0] * 4, parents=[-1, 0, 1], split=words.split()
    )
    write_bvh(tmp_path / "in", *(f"{word}/walk" for word in words.split()))
    for path in (tmp_path / "a.npz", tmp_path / "in"):
        if expected is None:
            with pytest.raises(ValueError, match="'holdout'"):
                read_dataset(path)
            continue
        data = read_dataset(path)
        assert data.split[np.argsort(data.names)].tolist() == expected.split()
        assert len(data.training_rows) == expected.count("train")
        if "val" in words:
            assert len(data.rows_of("val")) == (expected.count("val") or expected.count("test"))
