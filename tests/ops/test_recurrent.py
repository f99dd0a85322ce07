"""The recurrent operators beside `npu.rnn`, and what they refuse."""

import jax
import numpy as np
import pytest

import jaxnpu as npu
from tests.ops.cases.recurrent import BIASES, CELL, GRU, LSTM
from tests.support import assert_same_bits


def test_lstm_gives_every_steps_state_with_the_roundings_of_rnn():
    y, h, c, *gates = npu.ops.lstm(**LSTM)
    assert {(type(each), each.shape) for each in (y, h, c, *gates)} == {(np.ndarray, (5, 3, 6))}
    params = npu.rnn.from_dynamic_rnn(LSTM["weight"], LSTM["bias"], gate_order="ifjo")
    state = (LSTM["h"][0], LSTM["c"][0])
    for t, x in enumerate(LSTM["input"]):
        state = npu.rnn.lstm_cell(params, x, state)
        jax.tree.map(assert_same_bits, (y[t], h[t], c[t]), (state[0], *state))


def test_lstm_cell_takes_pytorchs_weights_transposed():
    params = {"weight_ih": CELL["w_ih"].T, "weight_hh": CELL["w_hh"].T}
    params |= {"bias_ih": BIASES["b_ih"], "bias_hh": BIASES["b_hh"]}
    _, h, c, *_ = npu.ops.lstm_cell(**CELL, **BIASES)
    jax.tree.map(assert_same_bits, (h, c), npu.rnn.lstm_cell(params, CELL["input"], (CELL["h"], CELL["c"])))


def test_lstm_cell_adds_float32_biases_before_it_rounds():
    biases = {"b_ih": np.full(24, 4097, np.float32), "b_hh": np.full(24, -4096, np.float32)}
    summed = {"b_ih": np.ones(24, np.float16), "b_hh": np.zeros(24, np.float16)}
    assert_same_bits(npu.ops.lstm_cell(**CELL, **biases)[0], npu.ops.lstm_cell(**CELL, **summed)[0])


def test_gru_has_the_roundings_of_rnn_and_the_type_of_its_bias():
    params = {"weight_ih_l0": GRU["weight_input"].T, "weight_hh_l0": GRU["weight_hidden"].T}
    params |= {"bias_ih_l0": GRU["bias_input"], "bias_hh_l0": GRU["bias_hidden"]}
    results = npu.ops.gru(**GRU | {"input": np.float32(GRU["input"])})
    assert {(each.dtype.name, each.shape) for each in results} == {("float16", (5, 3, 6))}
    assert_same_bits(results[0], npu.rnn.gru(params, GRU["input"], GRU["hx"])[0])


@pytest.mark.parametrize(("steps", "batch"), [(0, 3), (5, 0)])
def test_no_steps_or_no_sequences(steps, batch):
    state = {name: LSTM[name][:, :batch] for name in ("h", "c")}
    results = jax.eval_shape(lambda: npu.ops.lstm(**LSTM | state | {"input": LSTM["input"][:steps, :batch]}))
    assert {each.shape for each in results} == {(steps, batch, 6)}


MASKED = LSTM | {"flag_seq": True}


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("lstm", LSTM | {"input": np.zeros((5, 3, 2))}, TypeError, "input must be float16 or float32"),
        ("lstm", LSTM | {"bias": LSTM["bias"][1:]}, ValueError, "last size must be 4 H"),
        ("lstm", LSTM | {"weight": LSTM["weight"].T}, ValueError, r"weight must have shape \[8, 24\]"),
        ("lstm", LSTM | {"c": LSTM["c"][:, 1:]}, ValueError, r"c must have shape \[1, 3, 6\] or \[3, 6\]"),
        ("lstm", MASKED | {"seq_mask": [1.0]}, ValueError, r"seq_mask must have shape \[5, 3, 6\]"),
        ("lstm", MASKED | {"seq_mask": [5, 4, 3]}, NotImplementedError, "seq_mask in int32"),
        ("lstm", MASKED | {"seq_mask": LSTM["seq_mask"] / 2}, NotImplementedError, "other values"),
        ("lstm_cell", CELL | {"w_ih": CELL["w_ih"].T}, ValueError, r"w_ih must have shape \[2, 24\]"),
        ("lstm_cell", CELL | {"b_hh": BIASES["b_hh"]}, ValueError, "only one is given"),
        ("gru", GRU | {"weight_hidden": GRU["weight_hidden"].T}, ValueError, r"shape \[6, 18\]"),
    ],
)
def test_bad_calls(name, arguments, error, message):
    with pytest.raises(error, match=message):
        getattr(npu.ops, name)(**arguments)


@pytest.mark.parametrize(("function", "arguments"), [(npu.ops.lstm, LSTM), (npu.ops.gru, GRU)])
@pytest.mark.parametrize("unread", [{"num_layers": 2}, {"dropout": 0.5}, {"batch_first": True}])
def test_an_argument_that_the_card_ignores_draws_a_warning(function, arguments, unread):
    ((name, value),) = unread.items()
    with pytest.warns(UserWarning, match=f"ignores {name}={value}"):
        y, *_ = function(**arguments | unread)
    assert_same_bits(y, function(**arguments)[0])
