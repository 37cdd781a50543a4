import contextlib
import json
import re

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import samples
from basar_experiments.data import read_dataset
from basar_kinematics.formats import Capture, bvh_text, read_amc, read_asf, read_bvh


def test_amc_matches_the_matlab_reference(shared):
    folder = shared / "data/hdm05"
    references = sorted((folder / "fk_reference").glob("*.npz"))
    assert len(references) == 6
    for file in references:
        capture = read_amc(
            folder / f"amc/{file.stem}.amc", read_asf(folder / f"amc/{file.stem[:6]}.asf")
        )
        assert list(capture.joints) == np.load(file)["joint_names"].tolist()
        np.testing.assert_allclose(capture.positions, np.load(file)["positions"], atol=1e-3)
    assert read_dataset(shared / "data/cmu/11_01.amc").shape == (597, 31, 3)


def test_every_real_bvh_matches_its_expected_positions(shared):
    expected = json.loads((shared / "data/bvh/expected.json").read_text())["files"]
    assert len(expected) == 11
    for name, about in expected.items():
        capture = read_bvh(shared / "data/bvh" / name)
        assert capture.positions.shape == (about["frames"], about["joints"], 3)
        assert 1 / capture.fps == pytest.approx(about["frame_time"])
        for joint, at in about["positions"].items():
            np.testing.assert_allclose(
                capture.positions[[0, -1], capture.joints.index(joint)],
                [at["first"], at["last"]],
                atol=1e-4,
            )


@pytest.mark.parametrize("seed", range(20))
def test_a_random_tree_is_written_to_bvh_and_read_back(tmp_path, seed):
    rng = np.random.default_rng(seed)
    joints = int(rng.integers(1, 30))
    order = rng.permutation(joints)
    parents = np.empty(joints, int)
    parents[order] = [order[rng.integers(j)] if j else -1 for j in range(joints)]
    x = rng.normal(size=(rng.integers(1, 5), joints, 3)) * (rng.random((joints, 1)) < 0.9)
    (tmp_path / "a.bvh").write_text(
        bvh_text(Capture(x, tuple(parents), tuple(map(str, range(joints))), 50))
    )
    read = read_bvh(tmp_path / "a.bvh")
    was = np.array(read.joints, int)
    np.testing.assert_allclose(read.positions, x[:, was], atol=1e-6)
    assert [was[p] if p >= 0 else -1 for p in read.parents] == parents[was].tolist()


@pytest.mark.parametrize("order", ["XYZ", "XZY", "YXZ", "YZX", "ZXY", "ZYX"])
def test_rotation_orders_agree_with_scipy(tmp_path, order):
    text = samples.BVH.replace(
        "Zrotation Xrotation Yrotation", " ".join(f"{axis}rotation" for axis in order)
    )
    (tmp_path / "a.bvh").write_text(text)
    expected = Rotation.from_euler(order, [10, 20, 30], degrees=True).apply([0, 5, 1]) + np.array(
        [1, 2, 3]
    )
    np.testing.assert_allclose(read_bvh(tmp_path / "a.bvh").positions[0, 1], expected)

    (tmp_path / "a.asf").write_text(
        samples.ASF.replace("RX RY RZ", " ".join(f"R{axis}" for axis in order))
    )
    (tmp_path / "a.amc").write_text(samples.AMC)
    expected = 2 * (
        Rotation.from_euler(order.lower(), [10, 20, 30], degrees=True).apply([0, 4, 0])
        + np.array([1, 2, 3])
    )
    np.testing.assert_allclose(
        read_amc(tmp_path / "a.amc", read_asf(tmp_path / "a.asf")).positions[0, 1], expected
    )


def test_rows_past_a_bvh_headers_count_are_left_out_with_a_warning(basar, tmp_path):
    (tmp_path / "a.bvh").write_text(samples.BVH.replace("Frames: 2", "Frames: 1"))
    said = basar("convert", tmp_path / "a.bvh", f"--out={tmp_path}/a.npz")
    assert "line 20: the header states 1 frames, but there are 2 rows" in said
    assert np.load(tmp_path / "a.npz")["positions"][0, :, 0].tolist() == [[1, 2, 3]]


FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "tabs": lambda text: re.sub(r"(?<=\S) ", " \t", text).encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", " \n\n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "latin-1 comment": lambda text: text.replace("# comment", "# für Bonn").encode("latin1"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", samples.TEXTS)
def test_ordinary_files_give_the_same_as_clean_ones(tmp_path, kind, form):
    clean, typed = tmp_path / "clean", tmp_path / "my clips"
    for folder in (clean, typed):
        folder.mkdir()
    for name, text in samples.TEXTS[kind].items():
        (clean / name).write_text(text)
        stem, suffix = name.split(".")
        (typed / f"{stem} (1).{suffix.upper()}").write_bytes(FORMS[form](text))
        (typed / f"._{name}").write_bytes(b"\0\5\26\7")
    (typed / "notes.txt").write_text("stray")
    a, b = read_dataset(clean), read_dataset(typed)
    np.testing.assert_array_equal(a.take([0]), b.take([0]))
    assert (len(b), b.joints, b.dropped) == (1, a.joints, {})


@pytest.mark.parametrize(
    ("kind", "old", "new", "cause"),
    [
        (
            "bvh",
            "Frames: 2",
            "Frames: 1000000000",
            "line 17: the frame count is 1000000000, but the limit",
        ),
        ("bvh", "Frames: 2", "Frames: 3", "line 20: the file ends before frame 3 of 3"),
        ("bvh", "1 2 3 10", "1 2 10", "line 19: a frame needs 9 numbers, but has 8"),
        ("bvh", "1 2 3 10", "1 2 nan 10", "line 19: a frame has a value that is NaN"),
        ("bvh", "1 2 3 10", "1 2 3,5 10", "line 19: .*3,5"),
        ("bvh", "Xposition", "Wposition", "line 5: expected 6 different channels"),
        ("bvh", "End Site", "JOINT a\n{\n" * 300, "nested deeper than the limit"),
        ("bvh", "End Site", "JOINT a\n{\nOFFSET 0 0 0\n}\n" * 3000, "more joints than the limit"),
        ("amc", "arm 45\n2", "2", "line 6: frame 1 has 0 lines for 'arm'"),
        ("amc", "arm 45", "leg 45", "line 6: .*not 'leg'"),
        ("amc", "\n2\n", "\n5\n", "frame 5 follows frame 1"),
        ("amc", "spine arm", "spine leg", r"a\.asf, line \d+: there is no bone 'leg'"),
        ("amc", "root spine\n    spine arm", "arm spine\n    spine arm", "cycle"),
        ("skeleton", "2\n1\n", "1000000000\n1\n", "line 1: the frame count is 1000000000"),
        ("skeleton", "2\n1\n", "3\n1\n", "line 57: the file ends before the end of frame 3"),
        ("skeleton", "\n25\n", "\n24\n", "line 4: a body has 25 joints"),
        ("json", '"frame_index": 1', '"frame_index": 1000000000', "entry 1 of data: frame_index"),
        ("json", '"pose": [', '"pose": [1,', "entry 0 of data: a person needs 36 numbers"),
        ("json", '"score"', '"scores"', "'score' is missing"),
        ("json", "]", "", r"not valid JSON: .* line \d+"),
    ],
)
def test_a_malformed_file_gets_its_name_line_and_cause(tmp_path, kind, old, new, cause):
    for name, text in samples.TEXTS[kind].items():
        (tmp_path / name).write_text(text.replace(old, new, 1))
    (file,) = tmp_path.glob(f"*.{kind}")
    with pytest.raises(ValueError, match=cause) as caught:
        read_dataset(file)
    assert file.name in str(caught.value)


@pytest.mark.parametrize("kind", samples.TEXTS)
def test_damaged_files_are_read_or_refused_but_never_crash(tmp_path, kind):
    rng, refused = np.random.default_rng(0), 300
    junk = [
        "",
        "-1",
        "0",
        "1e999",
        "x",
        "{",
        "}",
        "end",
        "\n",
        ":root",
        "null",
        "[]",
        "9" * 5000,
        "²",
        "\0",
    ]
    for _ in range(300):
        for name, text in samples.TEXTS[kind].items():
            words = re.split(r"(\s+)", text)
            words[2 * rng.integers(len(words) // 2)] = junk[rng.integers(len(junk))]
            damaged = ["".join(words), text[: rng.integers(len(text))], text][rng.integers(3)]
            (tmp_path / name).write_text(damaged)
        with contextlib.suppress(ValueError):
            assert np.isfinite(read_dataset(tmp_path).take([0]).positions).all()
            refused -= 1
    assert 50 < refused < 280
