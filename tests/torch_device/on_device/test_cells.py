"""`nn.LSTMCell` and `nn.GRUCell` on the device, beside `npu.rnn` and the CPU."""

import copy

import pytest
import torch
from torch import nn

import jaxnpu as npu
from jaxnpu._src.base.arrays import to_numpy
from tests.ops.cases import flat
from tests.support import assert_same_bits, compilations

each_cell = pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell])


@each_cell
@pytest.mark.parametrize(
    ("dtype", "of_weights", "bias"),
    [
        (torch.float16, torch.float16, True),
        (torch.bfloat16, torch.float32, True),
        pytest.param(torch.bfloat16, torch.bfloat16, False, marks=pytest.mark.slow),
        pytest.param(torch.float16, torch.float32, False, marks=pytest.mark.slow),
    ],
)
def test_half_precision_results_are_those_of_rnn(kind, dtype, of_weights, bias):
    torch.manual_seed(0)
    cell = kind(8, 16, bias=bias, dtype=of_weights)
    params = {name: to_numpy(value) for name, value in cell.state_dict().items()}
    step = npu.rnn.lstm_cell if kind is nn.LSTMCell else npu.rnn.gru_cell
    cell.npu()
    state = expected = None
    for x in torch.randn(2, 3, 8).to(dtype):
        state = cell(x.npu(), state)
        expected = step(params, to_numpy(x), expected)
    for ours, theirs in zip(flat(state), flat(expected), strict=True):
        assert_same_bits(to_numpy(ours), theirs)


@pytest.mark.parametrize("kind", [nn.LSTMCell, pytest.param(nn.GRUCell, marks=pytest.mark.slow)])
def test_second_derivatives_in_float64(kind):
    torch.manual_seed(0)
    cell = kind(2, 3, dtype=torch.float64)
    values = torch.randn(3, 2, dtype=torch.float64)

    def penalty_gradients(cell, x):
        h = flat(cell(x, cell(x)))[0]
        (slope,) = torch.autograd.grad(h.square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, *cell.parameters()])

    ours = penalty_gradients(copy.deepcopy(cell).npu(), values.npu().requires_grad_())
    expected = penalty_gradients(cell, values.requires_grad_())
    torch.testing.assert_close(ours, expected, check_device=False, rtol=1e-10, atol=1e-12)


def test_batches_from_none_to_four_share_their_programs():
    cell = nn.GRUCell(2, 3).npu()
    cell(torch.ones(2, device="npu")).sum().backward()
    with compilations() as compiled:
        for batch in range(5):
            h = cell(torch.ones(batch, 2, device="npu"))
            h.sum().backward()
            assert h.shape == (batch, 3)
    assert compiled == []


def test_one_bias_without_the_other():
    torch.manual_seed(0)
    tensors = [torch.randn(shape) for shape in [(3, 2), (3, 1), (3, 2), (3, 1)]]
    bias = torch.randn(3)
    h = torch.gru_cell(*(t.npu() for t in tensors), None, bias.npu())
    torch.testing.assert_close(h.cpu(), torch.gru_cell(*tensors, None, bias))


def test_padding_hides_no_wrong_batch():
    with pytest.raises(RuntimeError, match=r"must have shape \(3, 3\), got \(2, 3\)"):
        nn.GRUCell(2, 3).npu()(torch.ones(3, 2).npu(), torch.ones(2, 3).npu())
