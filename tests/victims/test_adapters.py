import os
import re
import subprocess
import sys

import numpy as np
import pytest

import basar_jax
import toy
from basar_kinematics import Skeleton
from basar_victims import Inputs, export_victim, load_model, load_victim
from basar_victims.layout import InputLayout
from conftest import needs

TOY = Inputs(toy.DATA.skeleton, 12, 3)


def accuracy(said):
    return float(re.search(r"Test accuracy: ([\d.]+)%", said)[1])


def test_layouts_put_each_axis_where_it_is_named():
    x = np.arange(2 * 4 * 10 * 3).reshape(2, 4, 10, 3)
    assert InputLayout("NCTVM", 2).convert(x)[1, 2, 3, 4, 1] == x[1, 3, 9, 2]
    assert InputLayout("NT(MVC)", 2).convert(x)[1, 3, 15 + 3 * 2 + 1] == x[1, 3, 7, 1]
    assert InputLayout("NCTV", 2).convert(x).shape == (2, 3, 4, 10)


def test_a_trained_stgcn_gives_the_same_labels_as_model_and_as_export(
    basar, shared, hdm05, tmp_path
):
    model, exported = tmp_path / "stgcn.safetensors", tmp_path / "stgcn.jax"
    flags = (
        f"--data={shared}/bench/hdm05.npz",
        "--model=stgcn",
        "--width=0.0625",
        "--frames=12",
        f"--out={model}",
    )
    assert accuracy(basar("train", *flags, "--epochs=8", "--learning_rate=0.02")) > 40
    basar("train", *flags, error="exists already")
    export_victim(load_model(model), exported, (8, 12, 25, 3), gradient=False)
    inputs, x = (
        Inputs(Skeleton(hdm05["parents"]), 12, 3),
        hdm05["positions"][hdm05["split"] == "test"][:, ::5],
    )
    ours, theirs = (
        basar_jax.predict(load_victim(text, inputs).function, x, chunk=5)
        for text in (f"model:{model}", f"export:{exported}")
    )
    np.testing.assert_array_equal(ours, theirs)
    assert len(set(ours.tolist())) > 5
    assert load_victim(f"model:{model}", inputs).classes == tuple(hdm05["classes"])
    with pytest.raises(ValueError, match="25 joints a person, but the data has 19"):
        load_victim(f"model:{model}", TOY)
    with pytest.raises(ValueError, match="--frames=12, but the data has 60"):
        load_victim(f"model:{model}", Inputs(inputs.skeleton, 60, 3))


def test_an_export_is_compiled_into_the_attack(basar, files, tmp_path):
    export_victim(toy.scores, tmp_path / "linear.jax", (3, 12, 19, 3))
    basar(
        "attack",
        *files.flags()[::2],
        f"--victim=export:{tmp_path}/linear.jax",
        "--limit=4",
        "--attack=boundary",
        f"--out={tmp_path}/run",
    )
    results = np.load(tmp_path / "run/results.npz")
    assert (toy.scores(results["adversarial"]).argmax(1) != results["label"]).all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("free_batch", [False, True])
def test_a_pytorch_model_gives_the_same_labels_as_torch_and_as_onnx(
    hdm05, tmp_path, torch, free_batch
):
    needs("onnxruntime")
    from examples import torch_model

    torch.manual_seed(0)
    model, x = torch_model.Net(25, 11), hdm05["positions"][hdm05["split"] == "test"]
    given = torch.from_numpy(x).permute(0, 3, 1, 2)[..., None]
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(15):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(
            model(given), torch.tensor(hdm05["labels"][hdm05["split"] == "test"]).long()
        ).backward()
        optimiser.step()
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    (tmp_path / "mine.py").write_text(
        "import torch\nfrom examples.torch_model import Net\nmodel = Net(25, "
        f"11)\nmodel.load_state_dict(torch.load({str(tmp_path / 'weights.pt')!r}))\n"
    )
    axes = {"x": {0: "batch"}} if free_batch else None
    torch.onnx.export(
        model.eval(),
        (given[:4],),
        tmp_path / "mine.onnx",
        input_names=["x"],
        dynamic_axes=axes,
        dynamo=False,
    )

    inputs = Inputs(Skeleton(hdm05["parents"]), 60, 3, layout="NCTVM")
    with torch.no_grad():
        expected = model(given).argmax(1).numpy()
    assert len(set(expected)) > 5
    for text in (f"torch:{tmp_path}/mine.py:model", f"onnx:{tmp_path}/mine.onnx"):
        np.testing.assert_array_equal(load_victim(text, inputs).function(x).argmax(1), expected)
    with pytest.raises(ValueError, match="takes 25 joints, but the data has 19"):
        load_victim(f"onnx:{tmp_path}/mine.onnx", Inputs(toy.DATA.skeleton, 60, 3, layout="NCTVM"))
    with pytest.raises(ValueError, match="set --layout"):
        load_victim(f"onnx:{tmp_path}/mine.onnx", TOY)


CHILD = """
import os, sys, time
print("loading")
def chatty(x):
    print("noise" * 50000); os.write(1, b"\\x00raw")
    assert "jax" not in sys.modules
    return x.sum((1, 2, 3))
def hangs(x): time.sleep(60)
def dies(x): os._exit(7)
def raises(x): raise KeyError("no such layer")
"""


def test_a_child_that_prints_hangs_dies_or_raises_is_handled(tmp_path, capfd):
    (tmp_path / "child.py").write_text(CHILD)

    def ask(name, **options):
        return load_victim(
            f"process:{tmp_path}/child.py:{name}", Inputs(toy.DATA.skeleton, 12, 3, **options)
        ).function(toy.X)

    np.testing.assert_array_equal(ask("chatty"), toy.X.sum((1, 2, 3)))
    assert "noise" in capfd.readouterr().err
    for name, cause in (
        ("hangs", "no answer in 3 s"),
        ("dies", "status 7"),
        ("raises", "KeyError: 'no such layer'"),
        ("absent", "defines no"),
    ):
        with pytest.raises(ValueError, match=cause):
            ask(name, timeout=3 if name == "hangs" else 60)
    with pytest.raises(ValueError, match="cannot start --python=nowhere"):
        ask("chatty", python="nowhere")


def test_a_child_gets_no_flag_of_xla_from_a_command(files, tmp_path):
    """Another JAX, or TensorFlow, aborts on a flag that it does not know."""
    (tmp_path / "child.py").write_text("import os\nraise KeyError(os.environ.get('XLA_FLAGS'))")
    flags = f"--data={files.data}", f"--victim=process:{tmp_path}/child.py:f", f"--out={tmp_path}/o"
    done = subprocess.run(
        [sys.executable, "-m", "basar_experiments.cli", "attack", *flags],
        env={name: value for name, value in os.environ.items() if name != "XLA_FLAGS"},
        capture_output=True,
        text=True,
    )
    assert "KeyError: None" in done.stderr


def test_a_process_victim_gives_the_same_run_as_a_host_one(basar, files, tmp_path):
    for kind in ("host", "process"):
        basar("attack", *files.flags(kind=kind), "--limit=4", f"--out={tmp_path / kind}")
    toy.assert_same_results(tmp_path / "host", tmp_path / "process")


@pytest.mark.parametrize(
    ("kind", "module", "extra"), [("torch", "torch", "torch"), ("onnx", "onnxruntime", "onnx")]
)
def test_a_missing_extra_names_its_install_command(files, monkeypatch, kind, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ValueError, match=re.escape(f"pip install '.[{extra}]'")):
        load_victim(f"{kind}:{files.data}", TOY)


@pytest.mark.parametrize("kind", ["model", "export", "onnx", "stgcn"])
def test_a_file_of_another_kind_gets_one_line(basar, files, tmp_path, kind):
    basar(
        "attack",
        f"--data={files.data}",
        f"--victim={kind}:{files.data}",
        f"--out={tmp_path}",
        error="toy.npz",
    )
