"""Plain arrays, single clips, NW-UCLA, OpenPose's frames, and arrays in memory."""

import json
import pickle

import numpy as np
import pytest

import samples
from basar_experiments.data import Dataset, read_dataset
from basar_kinematics import Skeleton
from basar_kinematics.skeletons import BODY25, COCO, H36M, KINECT, NTU
from samples import everything, in_image, moving

LABELS = [0, 1, 2] * 2
PAIRS = np.stack([moving(H36M.parents, seed=seed) for seed in (0, 1)], 2)  # (N, T, M, V, C)


@pytest.mark.parametrize(
    ("layout", "array"),
    [
        ("NTVC", PAIRS.reshape(6, 16, 34, 3)),
        ("NCTVM", PAIRS.transpose(0, 4, 1, 3, 2)),
        ("NT(MVC)", PAIRS.reshape(6, 16, -1)),
        ("t1n(cv)m", PAIRS.transpose(1, 0, 4, 3, 2).reshape(16, 1, 6, -1, 2)),
    ],
)
def test_a_plain_array_in_any_layout(basar, tmp_path, layout, array):
    np.save(tmp_path / "X.npy", array)
    np.save(tmp_path / "y.npy", LABELS)
    command = "convert", tmp_path / "X.npy", f"--out={tmp_path}/a.npz"
    basar(*command, error="--data_layout")
    command += f"--data_layout={layout}", "--skeleton=h36m17", "--channels=xyz"
    basar(*command, error="--labels")
    assert "h36m17, 2 people" in basar(*command, f"--labels={tmp_path}/y.npy")
    arrays = np.load(tmp_path / "a.npz")
    np.testing.assert_array_equal(arrays["positions"], PAIRS.reshape(6, 16, 34, 3))
    assert arrays["labels"].tolist() == LABELS


def test_labels_as_people_save_them(tmp_path):
    np.save(tmp_path / "X.npy", PAIRS)
    np.save(tmp_path / "hot.npy", np.eye(3)[LABELS])
    np.save(tmp_path / "names.npy", np.array(list("abcabc"))[:, None])
    np.savetxt(tmp_path / "y.txt", LABELS)
    (tmp_path / "y.json").write_text(json.dumps(LABELS))
    (tmp_path / "y.csv").write_bytes(b'Label,\r\n"a, 1",\r\nb,\r\nc,\r\n"a, 1",\r\nb,\r\nc,')
    (tmp_path / "two.csv").write_text("".join(f"clip{i};{i % 3}\n" for i in range(6)))
    (tmp_path / "gap.txt").write_text("0\n1\nn/a\n0\n1\n2\n")
    (tmp_path / "short.txt").write_text("0\n1\n")

    def read(name):
        options = {"data_layout": "NTMVC", "skeleton": "h36m17", "labels": tmp_path / name}
        return read_dataset(tmp_path / "X.npy", **options)

    for name in ("hot.npy", "names.npy", "y.txt", "y.json", "y.csv"):
        assert (read(name).labels.tolist(), read(name).files[-1].name) == (LABELS, name)
    for name, cause in (
        ("two.csv", "line 1 has 2 columns"),
        ("short.txt", "2 labels for 6"),
        ("gap.txt", "'n/a' among"),
    ):
        with pytest.raises(ValueError, match=cause):
            read(name)


def test_single_clip_pickles_and_folders_of_them(tmp_path):
    x = in_image(moving(COCO.parents), 100)
    for i, clip in enumerate(x):
        record = {"frame_dir": "", "label": LABELS[i], "keypoint": clip[None, : 10 + i, :, :2]}
        (folder := tmp_path / ("train" if i < 4 else "val")).mkdir(exist_ok=True)
        record["keypoint_score"] = clip[None, : 10 + i, :, 2]
        (folder / f"c{i}.pkl").write_bytes(pickle.dumps(record))
    (tmp_path / "train/cut.pkl").write_bytes(pickle.dumps(record)[:99])
    data = read_dataset(tmp_path)
    assert (data.labels.tolist(), list(data.dropped)) == (LABELS, ["cut"])
    assert data.split.tolist() == ["train"] * 4 + ["test"] * 2
    np.testing.assert_array_equal(everything(data).positions[5], x[5, :15])
    (one,), _ = everything(read_dataset(tmp_path / "train/c1.pkl"))
    np.testing.assert_array_equal(one, x[1, :11])


def test_annotations_as_other_tools_write_them(tmp_path):
    x = moving(NTU.parents, 2)

    def read(split, *records):
        stored = x.transpose(0, 2, 1, 3).copy().transpose(0, 2, 1, 3)  # not in C or Fortran order
        listed = [{"keypoint": stored[i : i + 1], "label": 0} | r for i, r in enumerate(records)]
        content = {"split": split, "annotations": listed}
        (tmp_path / "a.pkl").write_bytes(pickle.dumps(content, 5))
        return read_dataset(tmp_path / "a.pkl")

    data = read({}, {"frame_dir": None, "label": "walk"}, {"frame_dir": None, "label": "fall"})
    np.testing.assert_array_equal(everything(data).positions, x)
    assert (data.names.tolist(), data.labels.tolist(), data.protocol) == (["0", "1"], [1, 0], None)
    both = [{"frame_dir": name, "filename": f"{name}.mp4"} for name in "ab"]
    data = read({"xsub_train": ["a.mp4"], "xsub_val": ["b.mp4"]}, *both)
    assert (data.split.tolist(), data.protocol) == (["train", "test"], "xsub")
    with pytest.raises(ValueError, match="'learn'"):
        read({"learn": ["a.mp4"], "test": ["b.mp4"]}, *both)


def test_nw_ucla(tmp_path):
    x = moving(KINECT.parents, 3)
    for view, clip in enumerate(x, 1):
        (tmp_path / f"a11_s01_e00_v0{view}.json").write_text(samples.ucla_text(clip, 7 + view))
    data = read_dataset(tmp_path)
    np.testing.assert_array_equal(everything(data).positions, x)
    assert (data.labels.tolist(), data.split.tolist()) == ([7, 8, 9], ["train", "train", "test"])
    assert data.skeleton.parents == KINECT.parents
    assert len(read_dataset(tmp_path / "a11_s01_e00_v01.json").rows_of("test")) == 1


def test_openposes_file_for_each_frame(tmp_path):
    x = in_image(moving(BODY25.parents, 2, 12), 100)
    for clip, folder in enumerate(("wave/left", "walk")):
        (tmp_path / folder).mkdir(parents=True)
        for t, pose in enumerate(x[clip]):
            people = [] if t == 4 else [pose * [1, 1, 0.5], pose][clip:]
            name = f"{('left', 'take2')[clip]}_{t}_keypoints.json"
            (tmp_path / folder / name).write_text(samples.openpose_text(people))
    x[:, 4] = 0
    data = read_dataset(tmp_path)
    assert (data.names.tolist(), data.classes) == (["take2", "left"], ("walk", "wave"))
    positions, mask = everything(data)
    np.testing.assert_array_equal(positions[:, :, :25], x[::-1])
    assert mask[:, 0].sum(1).tolist() == [[25, 25, 0], [50, 50, 0]]
    one = read_dataset(tmp_path / "walk")
    assert (one.shape, one.skeleton.parents) == ((12, 25, 3), BODY25.parents)


def test_a_kinetics_clip_with_no_score_says_so(tmp_path):
    (tmp_path / "a.json").write_text(samples.kinetics_text([[np.ones((18, 3)) * [1, 1, 0]]], 0))
    with pytest.raises(ValueError, match="every score is 0"):
        read_dataset(tmp_path / "a.json")


@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.npz", "a.pkl", ""])
def test_an_unknown_file_points_to_from_arrays_and_the_npz_layout(tmp_path, name):
    (tmp_path / "a.csv").write_text("1,2")
    (tmp_path / "a.json").write_text('{"frames": []}')
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"poses": []}))
    np.savez(tmp_path / "a.npz", poses=[1])
    with pytest.raises(ValueError, match=r"Dataset\.from_arrays.*\.npz layout"):
        read_dataset(tmp_path / name)


def test_from_arrays_takes_ragged_lists_and_text_labels():
    clips = [PAIRS[0, :9], PAIRS[1, :, :1], PAIRS[2, :12]]
    options = {"layout": "NTMVC", "split": ["Train", "train", "val"], "fps": 50}
    for skeleton in ("h36m17", H36M.parents, np.array(H36M.parents), Skeleton(H36M.parents)):
        data = Dataset.from_arrays(clips, ["walk", "fall", "walk"], skeleton=skeleton, **options)
        positions, mask = everything(data)
        np.testing.assert_array_equal(positions[0, :9], PAIRS[0, :9].reshape(9, 34, 3))
        assert mask[..., 0].sum((1, 2)).tolist() == [9 * 34, 16 * 17, 12 * 34]
        assert (data.labels.tolist(), data.classes) == ([1, 0, 1], ("fall", "walk"))
        assert (data.split.tolist(), data.fps) == (["train", "train", "test"], 50)
    masks = [np.arange(len(clip)) > 1 for clip in clips]
    data = Dataset.from_arrays(clips, [0, 1, 0], skeleton="h36m17", mask=masks, **options)
    assert everything(data).mask[..., 0].sum((1, 2)).tolist() == [7 * 34, 14 * 17, 10 * 34]


@pytest.mark.parametrize(
    ("positions", "labels", "cause"),
    [
        (PAIRS[:, :, 0], LABELS, 'skeleton="h36m17"'),
        (PAIRS, LABELS, 'layout="NTVC" takes numbers with 4 axes'),
        (PAIRS[:, :, 0], LABELS[:5], "6 clips"),
        (PAIRS[:, :, 0], [0.5] * 6, "whole numbers"),
        ([PAIRS[0, :, 0], PAIRS[0, :, 0, :5]], [0, 1], "clip 1: its joints"),
        ([], [], "no clips"),
    ],
)
def test_from_arrays_names_what_is_wrong(positions, labels, cause):
    with pytest.raises(ValueError, match=cause):
        Dataset.from_arrays(positions, labels)
