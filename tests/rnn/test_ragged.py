"""Streams of ragged batches: fixed shapes, empty sequences, `lengths=` and the cells."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify

import jaxnpu as npu
from jaxnpu import rnn
from tests.support import assert_same_bits, compilations, labels, needs_torch

LENGTHS = np.array([0, 3, 2, 0, 1])
X = np.random.default_rng(0).standard_normal((4, 5, 3), np.float32)


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs.detach().numpy(), rtol=1e-4, atol=1e-5, equal_nan=False)


def by_lengths(layer, params, x, state, lengths):
    return layer(params, x, state, lengths=lengths)


def by_packing(**options):
    def run(layer, params, x, state, lengths):
        y, final = layer(params, rnn.pack_padded_sequence(x, lengths, **options), state)
        return rnn.pad_packed_sequence(y, total_length=len(x))[0], final

    return run


@pytest.mark.parametrize(
    ("name", "route", "traced"),
    [
        ("LSTM", by_lengths, True),
        ("GRU", by_lengths, False),
        ("LSTM", by_packing(capacity=7), True),
        ("GRU", by_packing(layout="npu"), False),
    ],
)
def test_empty_sequences_match_pytorch_on_each_sequence_alone(name, route, traced):
    torch = needs_torch()
    torch.manual_seed(0)
    model, x = getattr(torch.nn, name)(3, 4, bidirectional=True), torch.tensor(X, requires_grad=True)
    state = torch.randn(2 if name == "LSTM" else 1, 2, 5, 4, requires_grad=True)
    y, final = torch.zeros(4, 5, 8), state.clone()
    for at, length in enumerate(LENGTHS):
        if length:
            y[:length, at], last = model(
                x[:length, at], tuple(state[:, :, at]) if name == "LSTM" else state[0, :, at]
            )
            final[:, :, at] = torch.stack(last) if name == "LSTM" else last
    (y.sin().sum() + final.cos().sum()).backward()

    def loss(params, x, state, lengths):
        start = tuple(state) if name == "LSTM" else state[0]
        y, final = route(getattr(rnn, name.lower()), params, x, start, lengths if traced else LENGTHS)
        final = jnp.stack(jax.tree.leaves(final))
        return jnp.sin(y).sum() + jnp.cos(final).sum(), (y, final)

    dirty = np.where((np.arange(4)[:, None] < LENGTHS)[..., None], X, np.nan)
    inputs = rnn.from_state_dict(model.state_dict()), dirty, state.detach().numpy(), LENGTHS
    (d_params, *d_inputs), outputs = jax.jit(jax.grad(loss, (0, 1, 2), has_aux=True))(*inputs)
    for ours, theirs in zip((*outputs, *d_inputs), (y, final, x.grad, state.grad), strict=True):
        assert_close(ours, theirs)
    for key, value in model.named_parameters():
        assert_close(d_params[key], value.grad)


def test_a_batch_of_only_empty_sequences_passes_its_state_through():
    packed, h = rnn.pack_padded_sequence(X, [0] * 5), labels((1, 5, 4))
    y, final = rnn.gru(rnn.init_gru(jax.random.key(0), 3, 4), packed, h)
    assert (packed.data.shape, y.data.shape, packed.lengths.tolist()) == ((0, 3), (0, 4), [0] * 5)
    assert_same_bits(final, h)


@pytest.mark.parametrize("name", ["LSTMCell", "GRUCell"])
def test_the_cells_are_pytorchs(name):
    torch = needs_torch()
    torch.manual_seed(0)
    cell, x, state = getattr(torch.nn, name)(3, 4), torch.tensor(X), None
    for row in x:
        state = cell(row, state)
    h = state[0] if name == "LSTMCell" else state
    h.square().sum().backward()
    step = rnn.lstm_cell if name == "LSTMCell" else rnn.gru_cell

    def loss(params):
        state = jax.lax.scan(lambda s, x: (step(params, x, s), None), step(params, X[0]), X[1:])[0]
        return jnp.square(jax.tree.leaves(state)[0]).sum()

    params = npu.tree.format_cast({key: value.numpy() for key, value in cell.state_dict().items()}, "NZ")
    value, gradients = jax.jit(jax.value_and_grad(loss))(params)
    assert_close(value, h.square().sum())
    for key, parameter in cell.named_parameters():
        assert_close(gradients[key], parameter.grad)
    assert_close(jax.tree.leaves(step(params, X[0, 0]))[0], jax.tree.leaves(cell(x[0, 0]))[0])


@pytest.mark.parametrize("layout", ["compact", "npu"])
def test_a_stream_of_batches_compiles_nothing_and_has_one_shape(layout):
    rng, shapes = np.random.default_rng(0), set()
    with compilations() as seen:
        for count in range(1, 7):
            ids = [rng.integers(0, 99, rng.integers(0, 9)) for _ in range(count)]
            packed = rnn.pack_sequence(ids, steps=8, batch_size=6, capacity=40, layout=layout)
            shapes.add((jax.tree.structure(packed), *((x.shape, x.dtype) for x in jax.tree.leaves(packed))))
            back = [x.tolist() for x in rnn.unpack_sequence(packed)]
            assert back == [x.tolist() for x in ids] + [[]] * (6 - count)
            assert rnn.pad_sequence(ids).shape == (max(map(len, ids)), count)
    assert (seen, len(shapes)) == ([], 1)


def test_lists_are_packed_and_padded_as_pytorch_does_on_the_host_and_under_jit():
    torch, sequences = needs_torch(), [X[:2, 0], X[:, 1], X[:1, 2]]
    theirs = [torch.tensor(x) for x in sequences]
    packed = torch.nn.utils.rnn.pack_sequence(theirs, enforce_sorted=False)
    for wrap in (lambda f: f, jax.jit):
        ours = wrap(rnn.pack_sequence)(sequences)
        assert_same_bits(ours.data, packed.data)
        assert ours.lengths.tolist() == [2, 4, 1]
        padded = wrap(lambda xs: rnn.pad_sequence(xs, batch_first=True, padding_value=-1))(sequences)
        assert_same_bits(padded, torch.nn.utils.rnn.pad_sequence(theirs, True, -1))
    assert_same_bits(rnn.unpack_sequence(packed)[1], sequences[1])


@pytest.mark.parametrize("route", [by_lengths, by_packing(capacity=7)])
def test_checkify_reports_bad_traced_lengths_and_nothing_else(route):
    params, errors = rnn.init_lstm(jax.random.key(0), 3, 4), checkify.all_checks
    run = jax.jit(checkify.checkify(lambda n: route(rnn.lstm, params, X, None, n)[0], errors))
    assert run(LENGTHS)[0].get() is None
    for bad in ([5, 0, 0, 0, 0], [-1, 1, 1, 1, 1]):
        error, y = run(np.array(bad))
        assert "lengths must lie" in error.get()
        assert np.isnan(y).all()


def test_the_kernel_takes_an_empty_sequence_eagerly_as_under_jit():
    params = rnn.init_lstm(jax.random.key(0), 3, 4)
    packed = rnn.pack_padded_sequence(X[:3, :2], [3, 0], layout="npu")
    y, (h, c) = rnn.lstm(params, X[:3, :2], lengths=[3, 0])
    for kernel in (rnn.lstm_kernel, jax.jit(rnn.lstm_kernel)):
        results = kernel(params, packed.data, packed.batch_sizes)
        for ours, expected in zip(results, (y.reshape(6, 4), h, c), strict=True):
            np.testing.assert_allclose(ours, expected, atol=1e-6)


def test_a_batch_of_empty_sequences_has_a_capacity():
    assert rnn.choose_capacities([[0, 0], [0, 3]], 2) == (1, 3)
    assert rnn.choose_capacities([[0, 0]], steps=4) == (4,)
