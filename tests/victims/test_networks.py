import json
import os
import zlib

import jax
import numpy as np
import pytest

import toy
from basar_kinematics import Skeleton
from basar_kinematics.skeletons import NTU, OPENPOSE, for_people
from basar_victims import Config, Inputs, Recogniser, load_network, load_victim, preprocessing
from basar_victims.legacy_torch import read_legacy
from basar_victims.networks import fourier, stgcn
from basar_victims.training import init
from conftest import needs

FIXTURES = [
    "stgcn_ntu",
    "stgcn_kinetics",
    "stgcn_ntu_1body",
    "msg3d_ntu",
    "msg3d_kinetics",
    "sgn_ntu",
]


def golden(shared, name):
    torch = needs("torch")
    """A fixture's arrays, and its state dict by the recipe in its specification."""
    folder = shared / "victims/golden"
    about, arrays = (
        json.loads((folder / f"{name}.json").read_text()),
        np.load(folder / f"{name}.npz"),
    )
    state = {}
    for key, shape in about["keys"]:
        u = np.random.RandomState(zlib.crc32(f"{about['salt']}:{key}".encode())).uniform(
            -1, 1, shape
        )
        leaf = key.rpartition(".")[2]
        if key == "A":
            value = arrays["A"]
        elif leaf == "num_batches_tracked":
            value = 0
        elif leaf in ("bias", "running_mean"):
            value = 0.1 * u
        elif leaf == "A_res":
            value = u / shape[1]
        elif len(shape) == 1 or key.startswith("edge_importance."):
            value = 1 + 0.5 * u
        else:
            value = about["gain"] * np.sqrt(3 / np.prod(shape[1:])) * u
        state[key] = torch.tensor(value, dtype=torch.float32 if shape else torch.int64)
    return arrays, state


def assert_matches(ours, stored):
    assert np.abs(np.asarray(ours) - stored).max() <= 1e-4 * np.abs(stored).max()


@pytest.mark.parametrize(("form", "name"), list(enumerate(FIXTURES)))
def test_each_fixture_matches_through_a_checkpoint_file(
    shared, tmp_path, monkeypatch, torch, form, name
):
    arrays, state = golden(shared, name)
    if form % 2:  # saved from the GPU, through DataParallel
        state = {f"module.{key}": value for key, value in state.items()}
        monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
    content = {"state_dict": state, "best": torch.tensor(0.9), "epoch": 3} if form > 3 else state
    torch.save(content, tmp_path / "model.pt", _use_new_zipfile_serialization=form % 3 == 0)
    assert (b"cuda:0" in (tmp_path / "model.pt").read_bytes()) == bool(form % 2)
    assert_matches(
        load_network(name.partition("_")[0], tmp_path / "model.pt")(arrays["x"]), arrays["logits"]
    )
    if "A" in arrays:
        parents = NTU.parents if "ntu" in name else OPENPOSE.parents
        assert_matches(stgcn.graph(Config("stgcn", parents, 1, 3, 2)), arrays["A"])


@pytest.mark.parametrize("frames", [1, 16, 37])
def test_the_fourier_convolution_is_pytorchs(torch, frames):
    rng = np.random.default_rng(frames)
    x, kernel = rng.normal(size=(2, frames, 3, 4)), rng.normal(size=(9, 4, 5))
    theirs = torch.conv2d(
        torch.tensor(x).permute(0, 3, 1, 2), torch.tensor(kernel.T[..., None]), padding=(4, 0)
    )
    ours = jax.jit(fourier.convolve, static_argnums=2)(x, fourier.transform_kernel(kernel), 9)
    np.testing.assert_allclose(ours, theirs.permute(0, 2, 3, 1), atol=1e-5)


def test_preprocessing_matches_its_fixture(shared):
    arrays = np.load(shared / "victims/golden/preprocess.npz")
    normalised = jax.jit(jax.vmap(preprocessing.prenormalise))(
        arrays["raw"].transpose(0, 4, 2, 3, 1)
    )
    assert_matches(normalised.transpose(0, 4, 2, 3, 1), arrays["normalized"])
    assert_matches(
        preprocessing.bone_stream(normalised, NTU.parents).transpose(0, 4, 2, 3, 1), arrays["bone"]
    )
    translated = jax.jit(preprocessing.translate)(
        arrays["sgn_raw"].reshape(40, 2, 25, 3).swapaxes(0, 1), 1
    )
    assert_matches(translated.swapaxes(0, 1).reshape(40, 150), arrays["sgn_translated"])
    rows, count = jax.jit(preprocessing.body_rows)(translated)
    assert_matches(rows[:count].reshape(-1, 75), arrays["sgn_rows"])
    last = jax.jit(preprocessing.sample_rows)(translated, np.full((1, 20), 0.999))
    stretch = len(arrays["sgn_rows"]) // 20
    assert_matches(last.reshape(20, 75), arrays["sgn_rows"][stretch - 1 :: stretch][:20])


def checkpoint(path, network, parents=NTU.parents, seed=0, **changes):
    torch = needs("torch")
    weights = init(Config(network, parents, 2, 3, 5, width=0.0625, scales=(3, 2)), seed)
    weights = {
        key: torch.tensor(value + 0.05)
        for key, value in (weights | changes).items()
        if value is not None
    }
    torch.save(weights, path)
    return path


def test_published_victims_prepare_the_projects_layout_as_their_authors_do(shared, tmp_path):
    arrays = np.load(shared / "victims/golden/preprocess.npz")
    joint, bone = (checkpoint(tmp_path / f"{seed}.pt", "msg3d", seed=seed) for seed in (0, 1))
    victim = load_victim(
        f"msg3d:{joint},{bone}", Inputs(Skeleton(for_people(NTU.parents, 2)), 40, 3)
    ).function
    expected = load_network("msg3d", joint)(arrays["normalized"]) + load_network("msg3d", bone)(
        arrays["bone"]
    )
    assert_matches(victim(arrays["raw"].transpose(0, 2, 4, 3, 1).reshape(4, 40, 50, 3)), expected)


def test_kinetics_is_centred_inside_the_victim_and_a_lone_person_gets_an_empty_partner(tmp_path):
    file = checkpoint(tmp_path / "model.pt", "stgcn", OPENPOSE.parents)
    x = np.random.default_rng(0).random((2, 9, 18, 3), "f4")
    x[:, :, 4] = 0
    centred = np.where(x[..., 2:] > 0, x - np.float32([0.5, 0.5, 0]), 0)
    expected = load_network("stgcn", file)(np.stack([centred, 0 * x], -1).transpose(0, 3, 1, 2, 4))
    assert_matches(
        load_victim(f"stgcn:{file}", Inputs(Skeleton(OPENPOSE.parents), 9, 3)).function(x), expected
    )


def test_an_absent_person_is_not_recomputed():
    config = Config("tcn", toy.DATA.skeleton.parents, 2, 3, 6, 0.25)
    plain = Recogniser(config, {key: value + 0.1 for key, value in init(config, 0).items()})
    cached = plain.for_frames(12)
    x = np.concatenate([toy.X[:3], toy.X[3:6] * np.float32([0, 1, 0])[:, None, None, None]], 2)
    np.testing.assert_allclose(cached(x), plain(x), rtol=1e-5)
    spoiled = jax.tree.map(lambda a: a + 1 if a is cached.absent[12] else a, cached)
    assert (np.abs(spoiled(x) - plain(x)).max(1) > 0.01).tolist() == [True, False, True]


def test_sgn_answers_alike_every_time_and_its_seed_chooses_the_frames():
    config = Config("sgn", toy.DATA.skeleton.parents, 1, 3, 6, 0.125)
    weights, x = init(config, 0), np.concatenate([toy.X[:2], toy.X[2:4]] * 3, 1)
    first, again, other = (Recogniser(config, weights, seed=seed)(x) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert np.abs(first - other).max() > 1e-4


class Runs:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_bad_checkpoint_is_named_and_runs_no_code(tmp_path, torch):
    key, file = "st_gcn_networks.4.tcn.2.weight", tmp_path / "model.pt"
    for changes, cause in (
        ({key: None}, f"{key}' is missing"),
        ({key: np.zeros((2, 2))}, f"{key}' has shape"),
        ({"extra.weight": np.zeros(1)}, "extra.weight"),
    ):
        with pytest.raises(ValueError, match=cause):
            load_network("stgcn", checkpoint(file, "stgcn", **changes))
    with pytest.raises(ValueError, match="is this a sgn checkpoint"):
        load_network("sgn", file)
    with pytest.raises(ValueError, match="25 joints a person, but the data has 19"):
        load_victim(f"stgcn:{file}", Inputs(toy.DATA.skeleton, 12, 3))
    for content, cause in (
        ({"epoch": 1}, "no weights"),
        ({"w": Runs(tmp_path / "ran")}, "plain tensors"),
    ):
        for zipped in (True, False):
            torch.save(content, file, _use_new_zipfile_serialization=zipped)
            with pytest.raises(ValueError, match=cause):
                load_network("stgcn", file)
    assert not (tmp_path / "ran").exists()


def test_a_legacy_checkpoint_has_pytorchs_values_and_a_damaged_one_is_refused(tmp_path, torch):
    model, file = (
        torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3)),
        tmp_path / "m",
    )
    optimiser = torch.optim.Adam(model.parameters())
    model(torch.randn(5, 4)).sum().backward()
    optimiser.step()
    base = torch.arange(24.0).reshape(4, 6)
    tensors = model.state_dict() | {"view": base.T[1:, ::2], "base": base, "own": model[0].weight}
    tensors |= {str(kind): base.to(kind) for kind in (torch.half, torch.bfloat16, torch.double)}
    tensors["empty"] = torch.zeros(0, 3)
    others = (
        optimiser.state_dict(),
        torch.optim.lr_scheduler.MultiStepLR(optimiser, [3]).state_dict(),
    )
    torch.save([tensors, others], file, _use_new_zipfile_serialization=False)
    with file.open("rb") as stream:
        read = read_legacy(stream)[0]
    assert read.keys() == tensors.keys()
    for key, value in tensors.items():
        np.testing.assert_array_equal(read[key].astype("f4"), value.detach().float(), strict=True)

    whole = file.read_bytes()
    for size in range(0, len(whole), 97):
        file.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"not a (PyTorch )?checkpoint"):
            load_network("stgcn", file)
