"""PyTorch models as their authors wrote them: scores, gradients, and PyTorch's global flags."""

import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest
import torch
from torch import nn

from basar_victims import torch_victim

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(5, 4, 6, 3)).astype("f4")  # two people of three joints
COTANGENT = RANDOM.normal(size=(5, 7)).astype("f4")


@pytest.fixture(autouse=True)
def one_thread():
    """On models this small, PyTorch's threads only wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


class Net(nn.Module):
    """Takes any layout. `before` changes its input, and `after` its scores."""

    def __init__(self, before=lambda x: x, after=lambda scores: scores):
        super().__init__()
        torch.manual_seed(0)
        self.recurrent = nn.LSTM(18, 8, 2, batch_first=True, dropout=0.5)
        self.head = nn.Sequential(nn.BatchNorm1d(8), nn.Linear(8, 7))
        self.before, self.after = before, after

    def forward(self, x):
        return self.after(self.head(self.recurrent(self.before(x).reshape(-1, 4, 18))[0][:, -1]))


def assert_like_autograd(victim, arrange=lambda x: x, rows=5):
    x = torch.tensor(X[:rows], requires_grad=True)
    expected = Net().eval()(arrange(x))
    expected.backward(torch.tensor(COTANGENT[:rows]))
    scores, pullback = victim.vjp(X[:rows])
    for answer in (scores, victim(X[:rows])):
        assert answer.shape == (rows, 7)
        np.testing.assert_allclose(answer, expected.detach(), atol=1e-6)
    np.testing.assert_allclose(pullback(COTANGENT[:rows]), x.grad, atol=1e-6)
    np.testing.assert_allclose(pullback(2 * COTANGENT[:rows]), 2 * x.grad, atol=1e-6)


@pytest.mark.parametrize(
    ("layout", "arrange"),
    [
        ("NTVC", lambda x: x),
        ("NCTV", lambda x: x.permute(0, 3, 1, 2)),
        ("NCTVM", lambda x: x.unflatten(2, (2, 3)).permute(0, 4, 1, 3, 2)),
        ("NT(CMV)", lambda x: x.transpose(2, 3)),
        ("N1MTVC", lambda x: x.unflatten(2, (2, 3)).transpose(1, 2)),
    ],
)
def test_gradients_come_back_through_the_layout(layout, arrange):
    assert_like_autograd(torch_victim(Net(), layout, people=2), arrange)


@pytest.mark.parametrize("outer", [torch.no_grad, torch.inference_mode])
def test_the_model_is_left_as_it_was_and_an_outer_mode_is_no_obstacle(outer):
    model = Net(before=lambda x: x.mul_(1))
    model.head[1].eval()
    victim, expected = torch_victim(model), torch_victim(Net()).vjp(X)[1](COTANGENT)
    with outer():
        np.testing.assert_array_equal(victim.vjp(X)[1](COTANGENT), expected)
    assert all(parameter.grad is None for parameter in model.parameters())
    assert [part.training for part in model.modules()] == [True, True, True, True, False]
    assert model.head[0].num_batches_tracked == 0
    assert victim.on_host
    assert len({victim, victim, torch_victim(model)}) == 2


@pytest.mark.parametrize(
    "changes",
    [
        {"before": lambda x: x.detach()},
        {"before": lambda x: torch.from_numpy(x.numpy())},
        {"after": torch.no_grad()(lambda scores: scores + 1)},
        {"after": lambda scores: scores.detach().numpy()},
        {"after": lambda scores: scores.argmax(1)},
    ],
)
def test_scores_that_are_cut_off_from_the_input_have_no_gradients(changes):
    victim = torch_victim(Net(**changes))
    assert len(victim(X)) == 5
    with pytest.raises(ValueError, match="cut off from its input"):
        victim.vjp(X)


def test_gradients_that_are_zero_are_gradients():
    assert not torch_victim(Net(before=torch.round)).vjp(X)[1](COTANGENT).any()


def test_cudnn_is_off_only_for_the_gradients_of_a_recurrent_model():
    class CudnnRnn(torch.autograd.Function):
        """Stands in for the GPU's kernel, under its name."""

        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            raise RuntimeError("cudnn RNN backward can only be called in training mode")

    seen = []

    def plain(x):
        seen.append(torch.backends.cudnn.enabled)
        return x

    assert_like_autograd(torch_victim(Net(plain)))
    assert seen == [True, True]
    assert_like_autograd(
        torch_victim(Net(lambda x: CudnnRnn.apply(x) if plain(x) is x and seen[-1] else x))
    )
    assert seen[2:] == [True, False, True]
    assert torch.backends.cudnn.enabled


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize(
    "after",
    [
        lambda s: (s, s[:, :2]),
        lambda s: [s, None],
        lambda s: {"features": s[:, :2], "logits": s},
        lambda s: {"loss": s.sum(), "action": s},
        lambda s: namedtuple("Output", "features logits")(s[:, :2], s),
        lambda s: s.squeeze(),
        lambda s: (s.squeeze(), None),
        lambda s: s.squeeze().flip(1).flip(1),
    ],
)
def test_scores_are_found_in_any_output(after, rows):
    assert_like_autograd(torch_victim(Net(after=after)), rows=rows)


def test_a_dict_that_leaves_the_scores_open_is_refused():
    with pytest.raises(ValueError, match=r"\['a', 'b'\]: name the scores 'logits'"):
        torch_victim(Net(after=lambda s: {"a": s, "b": s}))(X)


@pytest.mark.parametrize("size", [1, 3, 160])
def test_a_fixed_batch_size_is_found(size):
    code = torch.zeros(size, 4, 6, 3)  # SGN joins its input to a one-hot code of the batch's size
    victim = torch_victim(Net(lambda x: torch.cat([x, code], 1)[:, :4]))
    for rows in (1, 5, 3):
        assert_like_autograd(victim, rows=rows)


def test_a_fault_that_no_batch_size_mends_is_the_models_own():
    with pytest.raises(RuntimeError, match="invalid for input of size 125"):
        torch_victim(Net(lambda x: x.flatten(1)[:, :25].reshape(len(x), 7)))(X)


@pytest.mark.filterwarnings("ignore")
def test_an_exported_program_runs_alone_and_inside_a_module():
    program = torch.export.export(Net().eval(), (torch.tensor(X[:3]),))
    for model in (program, program.module(), nn.Sequential(program.module(), nn.Dropout(0.5))):
        assert_like_autograd(torch_victim(model))


# The flags are global, and some of their states cannot be set again, so this has its own process.
FLAGS = """
import numpy as np, torch
from basar_victims import torch_victim
from basar_victims.adapters.host import from_function
b = torch.backends

def flags():
    found = [o.fp32_precision for o in (b.cuda.matmul, b.cudnn.conv, b.cudnn.rnn, b.mkldnn.matmul)]
    for read in (lambda: b.cudnn.allow_tf32, torch.get_float32_matmul_precision):
        try:
            found.append(read())
        except RuntimeError:
            found.append(None)
    return [*found, b.fp32_precision, b.cudnn.enabled, b.cudnn.benchmark, b.cudnn.deterministic]

class Spy(torch.nn.Module):
    def forward(self, x):
        seen.append(flags())
        return x.reshape(len(x), -1)

x = np.ones((2, 1, 1, 3), "f4")
for setting in (
    "pass",
    "b.cudnn.benchmark = b.cudnn.deterministic = True; b.cudnn.enabled = False",
    "b.cuda.matmul.allow_tf32 = True",
    "torch.set_float32_matmul_precision('medium')",
    "torch.set_float32_matmul_precision('highest'); b.fp32_precision = 'tf32'",
    "b.cudnn.conv.fp32_precision = 'ieee'; b.cuda.matmul.fp32_precision = 'tf32'",
    "b.fp32_precision = 'ieee'",
):
    exec(setting)
    before, seen = flags(), []
    torch_victim(Spy())(x)
    torch_victim(Spy()).vjp(x)[1](x[:, 0, 0])
    from_function(Spy(), ())(x)
    assert flags() == before and len(seen) == 3, (setting, before, flags())
    for inside in seen:
        assert set(inside[:4]) <= {"ieee", "none"} and inside[-3:] == before[-3:], (setting, inside)
        assert before[4] is None or inside[4] is False, (setting, inside)
        assert before[5] is None or inside[5] == "highest", (setting, inside)
"""


def test_queries_run_in_full_precision_and_the_users_flags_are_kept():
    done = subprocess.run([sys.executable, "-c", FLAGS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
