import json
import os
import pickle
import shutil

import numpy as np
import pytest

import samples
import toy
from basar_experiments import files as storage
from basar_experiments.data import ragged, read_dataset
from basar_victims.pickles import read_pickle
from conftest import needs
from samples import everything

RNG = np.random.default_rng(0)
NTU = RNG.normal(size=(6, 20, 2, 25, 3)).astype("f4")  # clips, frames, people, joints, axes
NTU[:, 15:] = NTU[::2, :, 1] = 0
LABELS = [0, 1, 2, 0, 1, 2]


def assert_is_ntu(data):
    positions, mask = everything(data)
    np.testing.assert_array_equal(positions, NTU.reshape(6, 20, 50, 3))
    np.testing.assert_array_equal(mask, positions != 0)
    assert data.labels.tolist() == LABELS
    assert data.split.tolist() == ["train"] * 4 + ["test"] * 2
    assert data.skeleton.roots.tolist() == [20, 45]


def test_a_folder_of_hdm05_cuts_gives_classes_and_a_split_by_actor(shared):
    data = read_dataset(shared / "data/hdm05/amc")
    assert (len(data), len(data.classes), data.fps, data.dropped) == (110, 11, 120, {})
    assert {name[4:6] for name in data.names[data.split == "test"]} == {"mm", "tr"}
    assert all(
        f"_{data.classes[label]}_" in name
        for name, label in zip(data.names, data.labels, strict=True)
    )
    positions, mask = everything(data)
    assert len(set(mask[:, :, 0, 0].sum(1))) > 50
    assert not positions[~mask].any()


def test_a_bvh_folder_gives_classes_from_sub_folders_and_lists_what_it_drops(basar, tmp_path):
    contents = {
        "train/side kick/a.bvh": samples.BVH,
        "train/wave/a.bvh": samples.BVH.replace("Frames: 2", "Frames: 3") + "0 " * 9,
        "test/wave/b.bvh": samples.BVH,
        "test/wave/cut.bvh": samples.BVH[:-9],
        "test/wave/other.bvh": samples.BVH.replace("Hips", "Pelvis"),
        "loose.bvh": samples.BVH,
    }
    for name, text in contents.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text(text)
    said = basar("convert", tmp_path / "in", f"--out={tmp_path}/out.npz")
    for reason in ("cut.bvh, line 20", "other: its skeleton", "loose: it is in no class"):
        assert reason in said
    arrays = np.load(tmp_path / "out.npz")
    assert arrays["names"].tolist() == ["b", "train/side kick/a", "train/wave/a"]
    assert arrays["classes"][arrays["labels"]].tolist() == ["wave", "side kick", "wave"]
    assert arrays["split"].tolist() == ["test", "train", "train"]
    assert arrays["mask"][:, :, 0, 0].sum(1).tolist() == [2, 2, 3]
    assert (arrays["joints"].tolist(), arrays["fps"]) == (["Hips", "Upper Body"], 25)
    basar("convert", tmp_path / "in", f"--out={tmp_path}/out.npz", error="exists already")


def test_an_amc_is_never_read_with_another_actors_skeleton(tmp_path):
    (tmp_path / "HDM_bd.asf").write_text(samples.ASF)
    (tmp_path / "HDM_mm_squat_001_120.amc").write_text(samples.AMC)
    with pytest.raises(ValueError, match="no ASF file belongs"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("on_demand", [False, True])
def test_skeleton_files_get_the_standard_splits(tmp_path, monkeypatch, on_demand):
    monkeypatch.setattr(ragged, "KEEP_UP_TO", 1 if on_demand else 2000)
    body = NTU[1, 0, 0]
    lost = np.where(np.arange(25)[:, None] == 3, np.nan, body)
    frames = [[body], [], [lost, body + 1, body + 2]]
    for name in ("S001C001P001R001A002", "S002C002P003R001A120", "S018C003P045R001A001"):
        (tmp_path / f"{name}.skeleton").write_text(samples.skeleton_text(frames))
    (tmp_path / "S001C001P001R002A002.skeleton").write_text(samples.skeleton_text([[]] * 9))
    (tmp_path / "S019C001P001R001A002.skeleton").write_text(samples.skeleton_text(frames)[:-99])
    (tmp_path / "S020C001P001R001A002.skeleton").write_text(samples.skeleton_text(frames)[:-9])
    splits = {"xsub": "train test train", "xview": "test train train", "xset": "test train train"}
    for protocol, expected in splits.items():
        data = read_dataset(tmp_path, protocol=protocol)
        assert (data.split.tolist(), data.protocol) == (expected.split(), protocol)
    assert (data.classes[49], data.classes[119], data.up) == (
        "punching/slapping other person",
        "finger-guessing game",
        (0, 1, 0),
    )
    assert "ends before the end of frame 3" in data.dropped.pop("S019C001P001R001A002")
    assert "a joint needs 12 fields" in data.dropped.pop("S020C001P001R001A002")
    assert (data.labels.tolist(), data.shape) == ([1, 119, 0], (300, 50, 3))
    assert data.dropped == {"S001C001P001R002A002": "there is nobody in it"}
    positions, mask = everything(data)
    np.testing.assert_allclose(positions[2, 2, 25:], body + 1, rtol=1e-6)
    assert mask[2, :4, :, 0].sum(1).tolist() == [25, 0, 49, 0]


def test_stgcn_arrays_are_read_with_their_other_split(tmp_path):
    for split, rows in (("train", slice(4)), ("val", slice(4, 6))):
        np.save(tmp_path / f"{split}_data_joint.npy", NTU[rows].transpose(0, 4, 1, 3, 2))
        names, labels = [f"{i}.skeleton" for i in range(6)][rows], list(np.array(LABELS)[rows])
        (tmp_path / f"{split}_label.pkl").write_bytes(pickle.dumps((names, labels), protocol=2))
    for path in (tmp_path / "val_data_joint.npy", tmp_path):
        assert_is_ntu(data := read_dataset(path))
        assert (data.prepared, data.names[5]) == ("msg3d", "5")
    (tmp_path / "val_data_joint.npy").write_bytes(
        (tmp_path / "val_data_joint.npy").read_bytes()[:-8]
    )
    with pytest.raises(ValueError, match=r"val_data_joint\.npy: not a whole"):
        read_dataset(tmp_path)


def test_ctrgcn_and_sgn_files_are_read_without_loading_them(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MAP_FROM", 1000)
    x, y = NTU.reshape(6, 20, 150), np.eye(3)[LABELS]
    np.savez(tmp_path / "NTU60_CS.npz", x_train=x[:4], y_train=y[:4], x_test=x[4:], y_test=y[4:])
    assert isinstance(storage.Arrays(tmp_path / "NTU60_CS.npz")["x_test"].base, np.memmap)
    assert_is_ntu(read_dataset(tmp_path / "NTU60_CS.npz"))
    with needs("h5py").File(tmp_path / "NTU_CS.h5", "w") as file:
        file.update(x=x[:3], y=y[:3], valid_x=x[3:4], valid_y=y[3:4], test_x=x[4:], test_y=y[4:])
    assert_is_ntu(read_dataset(tmp_path / "NTU_CS.h5"))


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_annotation_pickles_in_2d_and_3d(tmp_path, protocol):
    def write(records, split):
        annotations = [
            {"frame_dir": f"c{i}", "label": np.int64(LABELS[i])} | r for i, r in enumerate(records)
        ]
        (tmp_path / "a.pkl").write_bytes(
            pickle.dumps({"split": split, "annotations": annotations}, protocol)
        )
        return read_dataset(tmp_path / "a.pkl")

    ragged_people = [
        {"keypoint": np.asfortranarray(clip.swapaxes(0, 1)[: 1 + i % 2].astype(">f4"))}
        for i, clip in enumerate(NTU)
    ]
    assert_is_ntu(
        write(
            ragged_people,
            {"xsub_train": ["c0", "c1", "c2", "c3"], "xsub_val": ["c4", "c5"], "xview_val": ["c0"]},
        )
    )

    points, score = (
        RNG.uniform(1, 500, (1, 7, 17, 2)).astype("f2"),
        RNG.uniform(0.1, 1, (1, 7, 17)).astype("f2"),
    )
    score[0, 2, 5] = 0
    data = write([{"keypoint": points, "keypoint_score": score}, {}], {})
    (positions,), (mask,) = everything(data)
    np.testing.assert_array_equal(positions, np.concatenate([points[0], score[0, ..., None]], -1))
    assert (mask.sum((0, 1)).tolist(), data.joints[1]) == ([118, 118, 0], "l_eye")
    assert "keypoint" in data.dropped["c1"]


def test_the_real_pickle_without_motion_says_so(shared):
    with pytest.raises(ValueError, match="no 'keypoint' array"):
        read_dataset(shared / "data/pyskl/sample.pkl")


def test_a_pickle_with_anything_but_plain_data_is_refused_unexecuted(tmp_path):
    class Runs:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for content, cause in (
        ({"annotations": [Runs()]}, "mkdir"),
        (np.array([{}]), "array of type"),
        (range(3), "range"),
    ):
        (tmp_path / "a.pkl").write_bytes(pickle.dumps(content))
        with pytest.raises(ValueError, match=cause):
            read_pickle(tmp_path / "a.pkl")
    assert not (tmp_path / "ran").exists()


def test_the_real_kinetics_clip_keeps_its_two_most_confident_people(shared, tmp_path):
    file = shared / "data/kinetics/--33Lscn6sk.json"
    (tmp_path / "kinetics_val").mkdir()
    shutil.copy(file, tmp_path / "kinetics_val")
    (tmp_path / "kinetics_val/empty.json").write_text('{"data": []}')
    table = {
        file.stem: {"label_index": 129, "label": "flipping pancake", "has_skeleton": True},
        "empty": {"label_index": 1, "has_skeleton": False},
    }
    (tmp_path / "kinetics_val_label.json").write_text(json.dumps(table))
    data = read_dataset(tmp_path)
    assert (data.classes[data.labels[0]], data.split[0], list(data.dropped)) == (
        "flipping pancake",
        "test",
        ["empty"],
    )
    (positions,), (mask,) = everything(data)
    assert not mask[..., 2].any()
    for entry in json.loads(file.read_text())["data"]:
        people = sorted(entry["skeleton"], key=lambda person: -sum(person["score"]))[:2]
        expected = np.ravel([person["pose"] for person in people])
        np.testing.assert_allclose(
            positions[entry["frame_index"], :, :2].ravel(),
            np.pad(expected, (0, 72 - len(expected))),
            atol=1e-6,
        )


def test_resampling_keeps_bone_lengths_and_drops_padding(files, tmp_path):
    mask = np.arange(17) < np.full((48, 1), 12)
    np.savez(
        tmp_path / "padded.npz",
        **files.arrays
        | {"positions": np.pad(toy.X, ((0, 0), (0, 5), (0, 0), (0, 0))), "mask": mask},
    )
    positions, mask = everything(read_dataset(tmp_path / "padded.npz", frames=34))
    assert mask.all()
    np.testing.assert_allclose(positions[:, ::3], toy.X, atol=1e-6)
    parents = toy.DATA.skeleton.parents
    np.testing.assert_allclose(
        toy.lengths(positions, parents), toy.lengths(toy.X, parents)[:, :1].repeat(34, 1), atol=1e-6
    )


def test_results_go_out_as_bvh_and_as_nctvm_and_come_back_the_same(basar, files, tmp_path):
    basar("attack", *files.flags(), "--limit=4", f"--out={tmp_path}/run")
    results = np.load(tmp_path / "run/results.npz")
    basar("convert", tmp_path / "run", f"--out={tmp_path}/adversarial.npy")
    basar("convert", tmp_path / "run", f"--out={tmp_path}/bvh")
    theirs = np.load(tmp_path / "adversarial.npy")
    assert theirs.shape == (4, 3, 12, 19, 1)
    assert (toy.scores(theirs[..., 0].transpose(0, 2, 3, 1)).argmax(1) != results["label"]).all()
    np.testing.assert_array_equal(
        everything(read_dataset(tmp_path / "adversarial.npy")).positions, results["adversarial"]
    )
    back = read_dataset(tmp_path / "bvh")
    positions = back.take([back.names.tolist().index(name) for name in results["names"]]).positions
    np.testing.assert_allclose(
        positions[:, :, [back.joints.index(j) for j in results["joints"]]],
        results["adversarial"],
        atol=1e-6,
    )
