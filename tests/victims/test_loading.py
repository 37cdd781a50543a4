"""From a flag or an object to a victim that sees what it was trained on, or to a refusal."""

import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from basar_kinematics import Skeleton
from basar_kinematics.skeletons import NTU, OPENPOSE, for_people
from basar_victims import Config, Inputs, as_victim, load_model, load_victim, preprocessing
from basar_victims.compatibility import check_class_names
from basar_victims.model_file import Model, model_bytes
from basar_victims.preparations import check_prepared, prepare
from basar_victims.repeats import repeat
from basar_victims.training import init
from conftest import needs

RANDOM = np.random.default_rng(0)
PAIR = Inputs(Skeleton(for_people((-1, 0, 1), 2)), 7, 3, classes=("walk", "fall"))
W = RANDOM.normal(size=(7 * 6 * 3, 2)).astype("f4")
X = RANDOM.normal(size=(3, 7, 6, 3)).astype("f4")
X[0, 3:], X[0, :, 3:] = 0, 0  # one person, for three frames
X[1, 5:, :3], X[1, 2:, 3:], X[1, 1, :3] = 0, 0, 0  # two, for five frames with a gap and for two


def linear(x):
    return x.reshape(len(x), -1) @ W


def test_repeats_fill_an_absent_person_and_loop_each_body():
    people, frames = repeat(X, ("people",), 3), repeat(X, ("frames",), 3)
    np.testing.assert_array_equal(people[0], np.tile(X[0, :, :3], (1, 2, 1)))
    np.testing.assert_array_equal(people[1:], X[1:])
    np.testing.assert_array_equal(frames[0], X[0, [0, 1, 2, 0, 1, 2, 0]])
    np.testing.assert_array_equal(frames[1, :, :3], X[1, [0, 1, 2, 3, 4, 0, 1], :3])
    np.testing.assert_array_equal(frames[1, :, 3:], X[1, [0, 1, 0, 1, 0, 1, 0], 3:])
    np.testing.assert_array_equal(frames[2], X[2])
    np.testing.assert_array_equal(
        repeat(X, ("people", "frames"), 3), repeat(people, ("frames",), 3)
    )
    with pytest.raises(ValueError, match="people or frames, not 'joints'"):
        as_victim(linear, replace(PAIR, repeats=("joints",)))


def test_every_kind_of_object_sees_the_repeats_in_its_layout_and_gradients_come_back(torch):
    class Linear(torch.nn.Module):
        def forward(self, x):
            return x.flatten(1) @ torch.from_numpy(W)

    inputs = replace(PAIR, layout="NCTVM", repeats=("people", "frames"))
    models = (linear, lambda x: linear(np.asarray(x)), Linear())
    traced, host, module = loaded = [as_victim(model, inputs) for model in models]
    assert [victim.function.on_host for victim in loaded] == [False, True, True]
    assert host.function.vjp is None
    expected = linear(inputs.input_layout.convert(repeat(X, inputs.repeats, 3)))
    for victim in loaded:
        np.testing.assert_allclose(victim.function(X), expected, atol=1e-5)
    gradient = jax.jit(lambda x: jax.vjp(traced.function, x)[1](expected)[0])(X)
    np.testing.assert_allclose(module.function.vjp(X)[1](expected), gradient, atol=1e-4)
    assert not gradient[0, 3:].any()
    again = as_victim(as_victim(Linear(), PAIR).function, inputs).function
    np.testing.assert_allclose(again.vjp(X)[1](expected), gradient, atol=1e-4)


@pytest.mark.parametrize("size", [None, 2])
def test_numpy_noise_is_not_compiled_into_a_constant(size):
    noisy = as_victim(lambda x: linear(x) + RANDOM.normal(size=size), PAIR)
    assert noisy.function.on_host
    steady = as_victim(lambda x: jnp.tanh(linear(x) + jnp.ones(2) + np.ones(2)), PAIR)
    assert not steady.function.on_host


NAMES = """
import numpy as np
def texts(x): return ["fall", "walk", "fall"]
def objects(x): return np.array(texts(x), object)
def scores(x):
    x *= 0
    return np.full((len(x), 2), 0.1)
"""


@pytest.mark.parametrize("kind", ["host", "process"])
def test_a_function_may_answer_with_class_names(tmp_path, kind):
    (tmp_path / "names.py").write_text(NAMES)

    def ask(name, inputs=PAIR):
        return load_victim(f"{kind}:{tmp_path}/names.py:{name}", inputs).function(X)

    assert ask("texts").tolist() == ask("objects").tolist() == [1, 0, 1]
    assert ask("scores").tolist() == [[0.1, 0.1]] * 3
    assert X.any()
    with pytest.raises(ValueError, match=r"'fall', which is none of the data's classes \(walk, "):
        ask("texts", replace(PAIR, classes=("walk", "run")))


def test_a_process_holds_its_own_pytorch_to_full_precision(tmp_path):
    # A stand-in with the flags of PyTorch 1.7, which pinned environments still have.
    (tmp_path / "old.py").write_text(
        "import sys\nfrom types import SimpleNamespace as Flags\n"
        "assert 'torch' not in sys.modules\n"
        "cudnn, matmul = Flags(allow_tf32=True), Flags(allow_tf32=True)\n"
        "sys.modules['torch'] = Flags(backends=Flags(cudnn=cudnn, cuda=Flags(matmul=matmul)))\n"
        "def f(x): return [cudnn.allow_tf32, matmul.allow_tf32]\n"
    )
    assert load_victim(f"process:{tmp_path}/old.py:f", PAIR).function(X).tolist() == [False] * 2


def test_an_onnx_victim_lists_its_external_data(tmp_path, monkeypatch):
    needs("onnxruntime")
    onnx = needs("onnx")
    make, real = onnx.helper, onnx.TensorProto.FLOAT
    graph = make.make_graph(
        [make.make_node("Flatten", ["x"], ["f"]), make.make_node("MatMul", ["f", "w"], ["y"])],
        "linear",
        [make.make_tensor_value_info("x", real, [2, 1, 7, 6, 3])],
        [make.make_tensor_value_info("y", real, [2, 2])],
        [onnx.numpy_helper.from_array(W, "w")],
    )
    model = make.make_model(graph, ir_version=8, opset_imports=[make.make_opsetid("", 13)])
    file, data = tmp_path / "model.onnx", tmp_path / ("weights é" * 20)
    onnx.save(model, file, save_as_external_data=True, location=data.name, size_threshold=0)
    monkeypatch.setitem(sys.modules, "onnx", None)
    loaded = load_victim(f"onnx:{file}", replace(PAIR, layout="N1TVC"))
    assert loaded.files == (file, data)
    np.testing.assert_allclose(loaded.function(X), linear(X), atol=1e-5)


def test_onnx_on_a_gpu_finds_pips_cuda_and_does_not_time_its_algorithms(tmp_path, monkeypatch):
    def session(path, options, providers):
        events.append(providers)
        raise RuntimeError("this one has no GPU")

    runtime, events, cuda = needs("onnxruntime"), [], "CUDAExecutionProvider"
    monkeypatch.setattr(runtime, "get_available_providers", lambda: [cuda])
    monkeypatch.setattr(runtime, "preload_dlls", lambda: events.append("preloaded"))
    monkeypatch.setattr(runtime, "InferenceSession", session)
    (tmp_path / "model.onnx").touch()
    with pytest.raises(ValueError, match="no GPU"):
        load_victim(f"onnx:{tmp_path}/model.onnx", PAIR)
    options = {"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
    assert events == ["preloaded", [(cuda, options), "CPUExecutionProvider"]]


NUMBERS = [str(i) for i in range(12)]
CODES = [f"A{i:03}" for i in range(1, 13)]
WORDS = list("abcdefghijkl")


@pytest.mark.parametrize(
    ("one", "other", "fault"),
    [
        (NUMBERS, sorted(NUMBERS), 2),
        (CODES, sorted(NUMBERS), 2),
        (NUMBERS, ["0", "2", "5"], 1),
        (CODES, CODES[1:], 0),
        (WORDS, WORDS[::-1], 0),
        (CODES, WORDS, None),
        (NUMBERS, WORDS, None),
        (NUMBERS, CODES[:5], None),
        (NUMBERS, [*NUMBERS[1:], "12"], None),
    ],
)
def test_class_names_are_compared_where_they_say_something(one, other, fault):
    for pair in ((one, other), (other, one)):
        if fault is None:
            check_class_names(*pair)
        else:
            with pytest.raises(ValueError, match=f"the model's class {fault} is"):
                check_class_names(*pair)


def trained(path, network, parents, trained_on=None):
    config = Config(network, parents, 1, 3, 2, width=0.0625, scales=(2, 2))
    model = Model(config, init(config, 0), PAIR.classes, (), None, trained_on)
    path.write_bytes(model_bytes(model))
    return path


def test_a_model_that_does_not_fit_the_data_is_refused(tmp_path):
    file = trained(tmp_path / "model", "tcn", NTU.parents, trained_on="")
    inputs = Inputs(Skeleton(NTU.parents), 7, 3, classes=PAIR.classes, repeats=("frames",))
    victim = load_victim(f"model:{file}", inputs).function
    assert victim.row_wise
    assert victim.cpu_chunk == load_model(file).cpu_chunk
    for changes, cause in (
        ({"classes": ("walk", "fall", "sit")}, "has 2 classes, but the data has 3"),
        ({"classes": ("fall", "walk")}, "class 0 is 'walk', but the data's is 'fall'"),
        ({"prepared": "msg3d"}, "prepared for msg3d, which cannot be undone"),
    ):
        with pytest.raises(ValueError, match=cause):
            load_victim(f"model:{file}", replace(inputs, **changes))


def test_python_and_the_commands_agree_on_prepared_data(tmp_path):
    file = trained(tmp_path / "model", "tcn", OPENPOSE.parents, trained_on="stgcn")
    raw = RANDOM.random((2, 7, 18, 3), "f4")
    flipped = preprocessing.centre_image(raw, flip=True)
    inputs = Inputs(Skeleton(OPENPOSE.parents), 7, 3, "msg3d")
    expected = load_victim(f"model:{file}", inputs).function(flipped)
    np.testing.assert_array_equal(load_model(file, prepared="msg3d")(flipped), expected)
    np.testing.assert_array_equal(as_victim(load_model(file), inputs).function(flipped), expected)
    np.testing.assert_allclose(load_model(file)(raw), expected, atol=1e-6)
    assert np.abs(load_model(file)(flipped) - expected).max() > 1e-4


@pytest.mark.parametrize(
    ("network", "trained_on", "refused"),
    [
        ("stgcn", "", {"msg3d", "sgn"}),
        ("sgn", "", {"msg3d"}),
        ("msg3d", "", set()),
        ("stgcn", "sgn", {"msg3d"}),
        ("sgn", "msg3d", set()),
        ("stgcn", None, set()),
    ],
)
def test_ntu_data_is_refused_where_its_preparation_cannot_be_undone(network, trained_on, refused):
    found = set()
    for prepared in ("", "stgcn", "msg3d", "sgn"):
        try:
            check_prepared(Config(network, NTU.parents, 2, 3, 2), prepared, trained_on)
        except ValueError:
            found.add(prepared)
    assert found == refused


def test_msg3d_gets_the_same_input_from_sgns_arrays_as_from_raw_clips():
    config, raw = Config("msg3d", NTU.parents, 2, 3, 2), RANDOM.normal(size=(2, 7, 25, 3))
    raw[:, 5:] = 0
    both = jax.jit(
        lambda x: [
            prepare(config, clip[None], None, prepared, "")
            for clip, prepared in ((x, ""), (preprocessing.translate(x, 1), "sgn"))
        ]
    )
    np.testing.assert_allclose(*both(raw), atol=1e-5)
