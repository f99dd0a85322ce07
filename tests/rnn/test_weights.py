import subprocess
import sys
import zipfile

import jax
import numpy as np
import pytest

import jaxnpu as npu
from jaxnpu import rnn
from tests.support import assert_same_bits, needs_torch

PARAMS = rnn.init_lstm(jax.random.key(0), 3, 4, num_layers=2, bidirectional=True)


def test_initial_weights_have_pytorchs_keys_shapes_and_range():
    theirs = needs_torch().nn.LSTM(3, 16, 2, bidirectional=True, proj_size=5).state_dict()
    ours = rnn.to_state_dict(
        rnn.init_lstm(jax.random.key(0), 3, 16, num_layers=2, bidirectional=True, proj_size=5)
    )
    assert [(key, value.shape) for key, value in ours.items()] == [
        (key, value.shape) for key, value in theirs.items()
    ]
    assert all(0.2 < np.abs(value).max() <= 0.25 for value in ours.values())


def test_a_cell_under_a_prefix():
    torch = needs_torch()
    model = torch.nn.ModuleDict({"cell": torch.nn.LSTMCell(3, 4), "head": torch.nn.Linear(4, 2)})
    x = torch.randn(2, 3)
    for prefix in ("cell.", "cell"):
        _, (h, _) = rnn.lstm(rnn.from_state_dict(model.state_dict(), prefix), x[None])
        np.testing.assert_allclose(h[0], model["cell"](x)[0].detach(), atol=1e-6)
    with pytest.raises(ValueError, match=r"prefixes.*\['cell\.'\]"):
        rnn.from_state_dict(model.state_dict())


@pytest.mark.parametrize("key", PARAMS)
def test_a_missing_or_misshapen_key_is_named(key):
    for params in ({k: v for k, v in PARAMS.items() if k != key}, PARAMS | {key: PARAMS[key][:-1]}):
        with pytest.raises(ValueError, match=rf"^lstm\.{key} "):
            rnn.from_state_dict({f"lstm.{k}": v for k, v in params.items()}, "lstm.")


def test_torch_npu_1697_gate_orders():
    weight = np.float32([[1, 2, 3, 4], [0, 0, 0, 0]])
    for order, expected in (("ifjo", (0.6103, 0.7274)), ("ijfo", (0.5965, 0.7048))):
        params = rnn.from_dynamic_rnn(weight, np.zeros(4, np.float32), gate_order=order)
        np.testing.assert_allclose(np.ravel(rnn.lstm(params, [[1.0]])[1]), expected, atol=5e-5)
    with pytest.raises(ValueError, match="gate_order"):
        rnn.from_dynamic_rnn(weight, gate_order="ifgo")


def test_the_matrix_of_dynamic_rnn():
    weight, bias = rnn.to_dynamic_rnn(PARAMS, gate_order="ijfo", layer=1, reverse=True)
    columns = np.r_[0:4, 8:12, 4:8, 12:16]
    assert_same_bits(weight[:8], PARAMS["weight_ih_l1_reverse"][columns].T)
    assert_same_bits(weight[8:], PARAMS["weight_hh_l1_reverse"][columns].T)
    assert_same_bits(bias, (PARAMS["bias_ih_l1_reverse"] + PARAMS["bias_hh_l1_reverse"])[columns])


@pytest.mark.real_data
def test_resemblyzers_speaker_encoder(tmp_path):
    torch = needs_torch()
    download = ["download", "-q", "--no-deps", "--only-binary=:all:", "-d", tmp_path, "Resemblyzer==0.1.4"]
    subprocess.run([sys.executable, "-m", "pip", *download], check=True)
    checkpoint = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extract("resemblyzer/pretrained.pt", tmp_path)
    params = rnn.from_state_dict(npu.load(checkpoint), "model_state.lstm.")
    params = {key: npu.format_cast(value, "NZ") for key, value in params.items()}
    assert params["weight_ih_l0"].storage_sizes == (3, 64, 16, 16)

    model = torch.nn.ModuleDict({"lstm": torch.nn.LSTM(40, 256, 3)})
    state = torch.load(checkpoint, "cpu", weights_only=True)["model_state"]
    model.load_state_dict({key: value for key, value in state.items() if key.startswith("lstm.")})
    x, lengths = np.random.default_rng(0).random((60, 5, 40), np.float32) / 20, [31, 60, 1, 17, 45]
    with torch.no_grad():
        y, (h, c) = model["lstm"](
            torch.nn.utils.rnn.pack_padded_sequence(torch.tensor(x), lengths, False, False)
        )
    ours, state = jax.jit(rnn.lstm)(params, rnn.pack_padded_sequence(x, lengths))
    for mine, theirs in zip((ours.data, *state), (y.data, h, c), strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-5, atol=1e-5)
