"""The recurrent operators' formats, gradients and programs on the device."""

import jax
import numpy as np
import pytest
import torch_npu

import jaxnpu as npu
from jaxnpu._src.base.arrays import to_numpy, to_torch
from tests.ops.cases import assert_close
from tests.ops.cases.recurrent import BIASES, CELL, GRU, LSTM, OF_GRU, OF_LSTM
from tests.support import compilations

ND, NZ = 2, 29


def on_device(arguments, wanted=()):
    return {
        name: to_torch(value).npu().requires_grad_(name in wanted) if isinstance(value, np.ndarray) else value
        for name, value in arguments.items()
    }


def formats(results):
    return [torch_npu.get_npu_format(t) for t in results]


def test_formats(internal_formats):
    lstm = on_device(LSTM)
    tiled = {"input": torch_npu.npu_format_cast(lstm["input"], NZ)}
    results = torch_npu.npu_lstm(**lstm)
    assert formats(results) == [ND] * 3 + [NZ] * 5
    assert_close(to_numpy(results[3]), npu.ops.lstm(**LSTM)[3])
    assert formats(torch_npu.npu_lstm(**lstm | tiled | {"train": False})) == [NZ] * 3 + [ND] * 5
    assert formats(torch_npu.npu_lstm_cell(**on_device(CELL | BIASES))) == [ND] * 3 + [NZ] * 5
    assert formats(torch_npu.npu_gru(**on_device(GRU))) == [NZ, ND, NZ, NZ, NZ, NZ]


def test_nothing_is_tiled_while_internal_formats_are_off():
    assert formats(torch_npu.npu_gru(**on_device(GRU))) == [ND] * 6


@pytest.mark.parametrize(
    ("name", "arguments", "wanted", "states"), [("lstm", LSTM, OF_LSTM, 2), ("gru", GRU, OF_GRU, 1)]
)
def test_only_the_last_steps_states_pass_on_a_gradient(name, arguments, wanted, states):
    tensors = on_device(arguments, wanted)
    results = getattr(torch_npu, f"npu_{name}")(**tensors)
    assert [t.requires_grad for t in results] == [place <= states for place in range(len(results))]
    with pytest.warns(UserWarning, match="at all steps but the last"):
        sum(t.float().sum() for t in results[: 1 + states]).backward()

    def loss(arrays):
        y, *rest = getattr(npu.ops, name)(**arguments | arrays)
        return y.sum() + sum(part[-1].sum() for part in rest[:states])

    for key, expected in jax.jit(jax.grad(loss))({key: arguments[key] for key in wanted}).items():
        assert_close(to_numpy(tensors[key].grad), expected)


def test_padded_steps_are_idle_in_reverse_where_the_gradient_is_not_the_cards():
    arguments = LSTM | {"direction": True}
    y, *_ = torch_npu.npu_lstm(**on_device(arguments, ["input"]))
    assert_close(to_numpy(y), npu.ops.lstm(**arguments)[0])
    with pytest.warns(UserWarning, match="these are the true gradients"):
        y.sum().backward()


def test_an_unread_argument_warns():
    with pytest.warns(UserWarning, match="npu_gru ignores batch_first=True"):
        torch_npu.npu_gru(**on_device(GRU | {"batch_first": True}))


def test_many_shapes_share_a_forward_and_a_backward_program():
    def train(steps, batch):
        shaped = {"input": np.ones((steps, batch, 2), np.float16), "hx": np.ones((1, batch, 6), np.float16)}
        y, *_ = torch_npu.npu_gru(
            **on_device(GRU | shaped | {"seq_length": np.ones(steps, np.int32)}, OF_GRU)
        )
        y.sum().backward()
        return y.shape

    train(1, 1)
    with compilations() as compiled:
        assert all(train(steps, steps % 5) == (steps, steps % 5, 6) for steps in range(17))
    assert compiled == []


@pytest.mark.parametrize(
    ("changed", "error", "message"),
    [
        ({"h": LSTM["h"][:, 1:]}, RuntimeError, r"h must have shape \[1, 3, 6\] .*, got \[1, 2, 6\]"),
        ({"input": LSTM["input"][0]}, RuntimeError, r"input must have shape \[T, B, I\], got \[3, 2\]"),
        ({"flag_seq": True, "seq_mask": LSTM["seq_mask"] / 2}, NotImplementedError, "other values"),
    ],
)
def test_padding_hides_no_bad_call(changed, error, message):
    with pytest.raises(error, match=message):
        torch_npu.npu_lstm(**on_device(LSTM | changed))
