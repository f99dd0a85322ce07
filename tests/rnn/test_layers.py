import dataclasses
import random

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings

import jaxnpu as npu
from jaxnpu import rnn
from jaxnpu.testing import packed_sequences
from tests.support import assert_same_bits, jitted_and_not, needs_torch, seeds

KEY = jax.random.key(0)
PARAMS = rnn.init_lstm(KEY, 3, 16)
DEEP = rnn.init_lstm(KEY, 3, 4, num_layers=2, bidirectional=True)
X = np.random.default_rng(0).standard_normal((6, 3, 3), np.float32)
pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


def close(actual, expected, tolerance=1e-5):
    expected = expected.detach().cpu().numpy() if hasattr(expected, "detach") else expected
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


def torch_lstm(params, x, lengths):
    torch = needs_torch()
    model = torch.nn.LSTM(
        x.shape[-1],
        params["weight_hh_l0"].shape[1],
        1 + ("bias_ih_l1" in params),
        bidirectional="bias_ih_l0_reverse" in params,
    )
    model.load_state_dict({key: torch.from_numpy(value) for key, value in rnn.to_state_dict(params).items()})
    return model(torch.nn.utils.rnn.pack_padded_sequence(torch.tensor(x), lengths, enforce_sorted=False))


@pytest.mark.parametrize("seed", seeds(24, quick=8))
def test_values_and_gradients_are_pytorchs(seed):
    torch, rng = needs_torch(), random.Random(seed)
    torch.manual_seed(seed)
    is_lstm, kind = (
        seed % 3 != 2,
        ("compact", "npu", "capacity", "traced", "dense", "unbatched", "compact", "npu")[seed % 8],
    )
    options = {"num_layers": rng.choice([1, 1, 2, 3]), "batch_first": rng.random() < 0.5}
    options |= {"bias": rng.random() < 0.7, "bidirectional": rng.random() < 0.5}
    options |= {"proj_size": rng.choice([0, 2])} if is_lstm else {}
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.allow_tf32 = False
    model = (torch.nn.LSTM if is_lstm else torch.nn.GRU)(3, 5, device=device, **options)
    first, steps, batch = options["batch_first"], rng.randint(4, 9), rng.randint(2, 7)
    lengths = [rng.randint(1, steps) for _ in range(batch)]
    shape = (steps, 3) if kind == "unbatched" else (batch, steps, 3) if first else (steps, batch, 3)
    x = torch.randn(shape, device=device, requires_grad=True)
    leading = (
        options["num_layers"] * (1 + options["bidirectional"]),
        *([] if kind == "unbatched" else [batch]),
    )
    sizes = [options["proj_size"] or 5, 5] if is_lstm else [5]
    state = [torch.randn(*leading, size, device=device, requires_grad=True) for size in sizes]
    is_packed, utils = kind not in ("dense", "unbatched"), torch.nn.utils.rnn

    y, final = model(
        utils.pack_padded_sequence(x, lengths, first, False) if is_packed else x,
        tuple(state) if is_lstm else state[0],
    )
    expected = [
        utils.pad_packed_sequence(y, first, 0, steps)[0] if is_packed else y,
        *(final if is_lstm else [final]),
    ]
    cotangents = [torch.randn_like(part) for part in expected]
    torch.autograd.backward(expected, cotangents)

    def run(params, x, state, traced):
        if is_packed:
            layout = kind if kind in ("compact", "npu") else rng.choice(["compact", "npu"])
            capacity = sum(lengths) + rng.randint(0, 5) if kind == "capacity" else None
            given = traced if kind in ("traced", "capacity") else lengths
            x = rnn.pack_padded_sequence(x, given, batch_first=first, layout=layout, capacity=capacity)
        layer, gradient = rnn.lstm if is_lstm else rnn.gru, "plain" if seed % 5 == 4 else "fast"
        y, final = layer(params, x, state if is_lstm else state[0], batch_first=first, gradient=gradient)
        y = rnn.pad_packed_sequence(y, batch_first=first, total_length=steps)[0] if is_packed else y
        return [y, *jax.tree.leaves(final)]

    @jax.jit
    def both(inputs, traced, cotangents):
        outputs, pull_back = jax.vjp(lambda *inputs: run(*inputs, traced), *inputs)
        return outputs, pull_back(cotangents)

    x_, state_, cotangents = jax.tree.map(lambda t: t.detach().cpu().numpy(), (x, state, cotangents))
    outputs, (d_params, d_x, d_state) = both(
        (rnn.from_state_dict(model.state_dict()), x_, state_), np.int32(lengths), cotangents
    )
    for ours, theirs in zip(outputs, expected, strict=True):
        close(ours, theirs)
    for name, weight in model.named_parameters():
        close(d_params[name], weight.grad, 1e-4)
    for ours, theirs in zip([d_x, *d_state], [x, *state], strict=True):
        close(ours, theirs.grad, 1e-4)


@pytest.mark.parametrize(
    ("batch", "features", "hidden", "bias"),
    [(8, 5, 7, True), (9, 5, 7, True), (9, 5, 130, True), (9, 5, 130, False), (9, 1400, 130, True)],
    ids=["few lanes", "joined", "joined in halves", "halves without a bias", "too wide to join"],
)
def test_every_form_of_the_products(batch, features, hidden, bias):
    torch = needs_torch()
    torch.manual_seed(0)
    model = torch.nn.LSTM(features, hidden, bias=bias)
    x, cotangent = torch.randn(3, batch, features, requires_grad=True), torch.randn(3, batch, hidden)
    expected = model(x)[0]
    expected.backward(cotangent)

    @jax.jit
    def both(*inputs):
        y, pull_back = jax.vjp(lambda params, x: rnn.lstm(params, x)[0], *inputs)
        return y, *pull_back(cotangent.numpy())

    y, d_params, d_x = both(rnn.from_state_dict(model.state_dict()), x.detach().numpy())
    close(y, expected)
    close(d_x, x.grad, 1e-4)
    for name, weight in model.named_parameters():
        close(d_params[name], weight.grad, 1e-4)


class OutputShape(chex.TestCase):
    """op-plugin merge request 5761."""

    @jitted_and_not
    def test_both_layouts(self):
        y, (h, c) = torch_lstm(PARAMS, X, [6, 5, 3])
        for layout, rows in (("npu", 18), ("compact", 14)):
            ours, state = self.variant(rnn.lstm)(
                PARAMS, rnn.pack_padded_sequence(X, [6, 5, 3], layout=layout)
            )
            assert ours.data.shape == (rows, 16)
            close(ours.data[ours.mask], y.data)
            close(np.stack(state), np.stack([h.detach(), c.detach()]))
            assert not ours.data[~ours.mask].any()

    @jitted_and_not
    def test_where_batch_sizes_lives_picks_the_shape(self):
        y, (h, _) = torch_lstm(PARAMS, X, [6, 5, 3])
        padded = needs_torch().nn.utils.rnn.pad_packed_sequence(y)[0]
        kernel, data = self.variant(rnn.lstm_kernel), npu.tensor(X.reshape(18, 3), "NZ")
        tiled = {key: npu.tensor(value, "NZ" if value.ndim == 2 else None) for key, value in PARAMS.items()}
        on_host = kernel(PARAMS, X.reshape(18, 3), y.batch_sizes.numpy())
        on_npu = kernel(tiled, data, npu.tensor(y.batch_sizes, dtype="int32"))
        close(on_host[0], padded.reshape(18, 16))
        close(on_npu[0], padded)
        close(on_npu[1], h)
        assert [isinstance(part, npu.NpuTensor) for part in on_host + on_npu] == [False] * 3 + [True] * 3


@pytest.mark.slow
@settings(max_examples=8)
@given(packed_sequences())
def test_any_packed_batch(packed):
    x, lengths = rnn.pad_packed_sequence(packed)
    y, (h, _) = rnn.lstm(DEEP, packed)
    expected, (expected_h, _) = torch_lstm(DEEP, np.asarray(x), lengths.tolist())
    close(np.asarray(y.data)[y.mask], expected.data)
    close(h, expected_h)


def test_one_compilation_serves_every_batch():
    chex.clear_trace_counter()

    @jax.jit
    @chex.assert_max_traces(n=1)
    def run(x, lengths):
        return rnn.lstm(DEEP, rnn.pack_padded_sequence(x, lengths, capacity=40))

    rng = np.random.default_rng(1)
    for _ in range(60):
        x, lengths = rng.standard_normal((9, 8, 3), np.float32), np.minimum(rng.geometric(0.27, 8), 9)
        y, (h, c) = run(x, lengths)
        if lengths.sum() > 40:
            assert np.isnan(h).all()
        else:
            close(c, torch_lstm(DEEP, x, lengths)[1][1])
    for bad in ([-1] + [1] * 7, [10] + [1] * 7, [9] * 8):
        y, (h, c) = run(x, np.array(bad))
        assert (y.batch_sizes == -1).all()
        assert all(np.isnan(part).all() for part in (y.data, h, c, rnn.pad_packed_sequence(y)[0]))


def test_bad_traced_lengths_reach_a_masked_loss_and_every_gradient():
    def loss(params, x, lengths):
        y, _ = rnn.lstm(params, rnn.pack_padded_sequence(x, lengths, capacity=8))
        return jnp.where(y.mask[:, None], y.data, 0).sum()

    value, gradients = jax.jit(jax.value_and_grad(loss))(PARAMS, X, np.int32([6, 5, 3]))
    assert all(np.isnan(part).all() for part in (value, *gradients.values()))
    with jax.enable_x64():
        assert np.isnan(jax.jit(loss)(PARAMS, X, np.int64([2**32 + 2, 3, 2])))


@pytest.mark.parametrize("capacity", [None, 18])
@pytest.mark.parametrize("gradient", ["fast", "plain"])
def test_padding_reaches_no_output_and_no_gradient(capacity, gradient):
    lengths = np.array([2, 6, 3])
    padding = np.arange(6)[:, None] >= lengths

    @jax.jit
    @jax.value_and_grad
    def loss(inputs):
        packed = rnn.pack_padded_sequence(inputs[1], lengths, layout="npu", capacity=capacity)
        y, (h, c) = rnn.lstm(inputs[0], packed, gradient=gradient)
        return y.data.sum() + h.sum() + c.sum()

    dirty = loss((DEEP, np.where(padding[..., None], np.float32([np.nan, np.inf, 1e30]), X)))
    chex.assert_trees_all_equal(dirty, loss((DEEP, X)))
    chex.assert_tree_all_finite(dirty)
    assert not dirty[1][1][padding].any()


@pytest.mark.slow
def test_forward_mode_second_order_and_vmap():
    def loss(x, lengths=(2, 6, 3), gradient="fast"):
        return (
            rnn.lstm(PARAMS, rnn.pack_padded_sequence(x, lengths, capacity=12), gradient=gradient)[0].data
            ** 2
        ).sum()

    slope = jax.jit(jax.grad(loss))
    tangent = jax.jit(lambda x: jax.jvp(lambda x: loss(x, gradient="plain"), (x,), (X[::-1],))[1])(X)
    close(tangent, np.vdot(slope(X), X[::-1]))
    curvature = jax.jit(jax.grad(lambda x: jnp.vdot(slope(x), X[::-1])))(X)
    close(curvature, (slope(X + X[::-1] / 100) - slope(X - X[::-1] / 100)) * 50, 1e-3)
    lengths = np.int32([[2, 6, 3], [1, 1, 5]])
    mapped = jax.jit(jax.vmap(jax.grad(loss)))(np.stack([X, -X]), lengths)
    close(mapped, np.stack([slope(X, lengths[0]), slope(-X, lengths[1])]))


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_sixteen_bit_state_is_rounded_at_every_step(dtype):
    def stored(x):
        return np.asarray(x).astype(dtype).astype(np.float32)

    def reference(keep):
        w, h, c, ys = jax.tree.map(stored, PARAMS), np.zeros((3, 16), np.float32), 0, []
        for step in x:
            sums = (
                step @ w["weight_ih_l0"].T
                + stored(w["bias_ih_l0"] + w["bias_hh_l0"])
                + h @ w["weight_hh_l0"].T
            )
            i, f, g, o = np.split(sums, 4, axis=-1)
            c = c / (1 + np.exp(-f)) + np.tanh(g) / (1 + np.exp(-i))
            h, c = keep(np.tanh(c) / (1 + np.exp(-o))), keep(c)
            ys.append(stored(h))
        return np.stack(ys)

    x = stored(X)
    y, _ = rnn.lstm(PARAMS, x.astype(dtype))
    assert y.dtype == dtype
    assert (stored(y) == reference(stored)).mean() > 0.97
    assert (stored(y) == reference(lambda x: x)).mean() < 0.9


def test_dropout_between_layers_whatever_the_layout():
    params = rnn.init_gru(KEY, 3, 4, num_layers=2)
    first, second = ({key[:-1] + "0": params[key] for key in params if key[-1] == n} for n in "01")
    keep = jax.random.bernoulli(jax.random.fold_in(KEY, 0), 0.75, (6, 3, 4))
    expected = rnn.gru(second, rnn.gru(first, X)[0] * keep / 0.75)[0]
    close(rnn.gru(params, X, dropout=0.25, key=KEY)[0], expected)
    for layout in ("compact", "npu"):
        y, _ = rnn.gru(params, rnn.pack_padded_sequence(X, [2, 6, 3], layout=layout), dropout=0.25, key=KEY)
        close(rnn.pad_packed_sequence(y)[0], expected * (np.arange(6)[:, None] < [2, 6, 3])[..., None])


def test_dropping_everything_gives_the_layer_below_a_gradient_of_zero():
    params = rnn.init_gru(KEY, 3, 4, num_layers=2)
    gradient = jax.grad(lambda x: rnn.gru(params, x, dropout=1.0, key=KEY)[0].sum())(X)
    np.testing.assert_array_equal(gradient, np.zeros_like(X))


def test_flax_3746_two_biases():
    params = jax.tree.map(lambda w: jnp.full_like(w, 0.5), rnn.init_lstm(KEY, 1, 1))
    packed = rnn.pack_sequence([[[1.0], [2.0], [3.0]], [[4.0], [5.0]], [[6.0]]])
    close(jax.jit(rnn.lstm)(params, packed)[1][0].ravel(), [0.9336, 0.9369, 0.7401], 5e-5)


def test_reports_of_layers_that_failed():
    y, (h, _) = rnn.lstm(rnn.init_lstm(KEY, 3, 3, num_layers=3, bias=False), X[:4, :1].astype(jnp.bfloat16))
    assert (y.shape, h.shape) == ((4, 1, 3), (3, 1, 3))  # op-plugin 5080 and 4614
    chex.assert_tree_all_finite(rnn.gru(rnn.init_gru(KEY, 3, 3, bias=False), X))  # op-plugin 2378
    packed = rnn.pack_padded_sequence(jnp.ones((2, 10, 6)), jnp.array([10, 4]), batch_first=True)
    y = rnn.pad_packed_sequence(rnn.lstm(rnn.init_lstm(KEY, 6, 3), packed)[0], batch_first=True)[0]
    assert y[1].any(axis=-1).tolist() == [True] * 4 + [False] * 6  # flax 3208


def test_a_batch_that_pytorch_packed():
    torch = needs_torch()
    theirs = torch.nn.utils.rnn.pack_padded_sequence(torch.tensor(X), [2, 6, 3], enforce_sorted=False)
    assert_same_bits(
        rnn.lstm(PARAMS, theirs)[1][0], rnn.lstm(PARAMS, rnn.pack_padded_sequence(X, [2, 6, 3]))[1][0]
    )


PACKED = rnn.pack_padded_sequence(X, [6, 5, 3])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: rnn.lstm(PARAMS, X[..., :2]), "I = 3"),
        (lambda: rnn.lstm(PARAMS, X[:, :0]), "not empty"),
        (lambda: rnn.lstm(PARAMS, X.astype(np.int32)), "float"),
        (lambda: rnn.lstm(PARAMS, X, jnp.zeros((2, 3, 16))), "pair"),
        (
            lambda: rnn.lstm(PARAMS, PACKED, (jnp.zeros((1, 3, 16)), jnp.zeros((3, 16)))),
            r"state c.*\(1, 3, 16\)",
        ),
        (lambda: rnn.lstm(PARAMS, X, dropout=0.5), "needs a key"),
        (lambda: rnn.lstm(PARAMS, X, dropout=2, key=KEY), r"\[0, 1\]"),
        (lambda: rnn.lstm(PARAMS, X, gradient="exact"), "'plain'"),
        (lambda: rnn.gru(PARAMS, X), "an LSTM"),
        (lambda: rnn.lstm(rnn.init_gru(KEY, 3, 4), X), "a GRU"),
        (lambda: rnn.lstm_kernel(PARAMS, PACKED.data, PACKED.batch_sizes), "18 rows, got 14"),
        (lambda: rnn.lstm_kernel(PARAMS, X[:, 0], [3, 2, 1]), "9 rows, got 6"),
        (lambda: rnn.lstm_kernel(PARAMS, X[:, 0], [2, 1, 2]), "never rise"),
        (lambda: rnn.lstm_kernel(PARAMS, X[:, 0], [2, 2, 1], capacity=4), "capacity"),
        (lambda: jax.jit(rnn.lstm_kernel)(PARAMS, PACKED.data, PACKED.batch_sizes), "got 14"),
        (lambda: dataclasses.replace(PACKED, data=X[0]), "capacity of 3 rows"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt()


def test_traced_batch_sizes_that_rise_give_nan():
    assert np.isnan(jax.jit(rnn.lstm_kernel)(PARAMS, X[:, 0], np.int32([2, 1, 2]))[0]).all()
