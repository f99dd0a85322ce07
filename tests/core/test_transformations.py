"""Tensors and packed sequences under JAX's transformations, and in other libraries."""

import pickle

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given

import jaxnpu as npu
from jaxnpu.testing import assert_tensors_equal, views
from tests.support import assert_same_bits, jitted_and_not, labels, nz_by_formula

X = labels((3, 5, 18))


@given(views())
def test_any_tensor_crosses_jit_cond_and_pickle(t):
    assert len(jax.tree.leaves(t)) == 1
    crossed = jax.jit(
        lambda t, flag: jax.lax.cond(flag, lambda: t, lambda: t.base.as_strided(t.shape, t.strides, t.offset))
    )
    for result in (crossed(t, False), pickle.loads(pickle.dumps(t))):
        assert_tensors_equal(result, t, check_layout=True)
    assert jax.eval_shape(lambda t: t.T, t).strides == t.strides[::-1]


class Mapping(chex.TestCase):
    @jitted_and_not
    def test_vmap_and_scan_over_whole_tensors(self):
        def tile(t):
            assert t.shape == (5, 18)
            return npu.format_cast(t * 2, "NZ")

        for t in (npu.tensor(X), npu.tensor(X, "NZ"), npu.format_cast(npu.tensor(X), "NCHW")):
            mapped = self.variant(jax.vmap(tile))(t)
            scanned = self.variant(lambda t: jax.lax.scan(lambda _, row: (None, tile(row)), None, t)[1])(t)
            for result in (mapped, scanned):
                assert result.shape == X.shape
                assert_same_bits(result.data, nz_by_formula(2 * X, 16))

    @jitted_and_not
    def test_the_format_follows_a_changed_rank(self):
        assert self.variant(jax.vmap(lambda x: npu.tensor(x)))(X[None]).format == npu.Format.NCHW

    @jitted_and_not
    def test_other_tensors_raise_on_use(self):
        for t in (
            npu.tensor(X).T,
            npu.tensor(X)[1:],
            npu.tensor(X[None], "FRACTAL_Z"),
            npu.tensor(X[0], "NZ"),
        ):
            with pytest.raises(ValueError, match=r"to_array\(\) or npu\.tensor\(t\)"):
                self.variant(jax.vmap(lambda t: t + 1))(t)

    @jitted_and_not
    def test_derivatives_through_views_and_writes(self):
        def loss(t):
            return (t.at[:, 0].set(0)[1:, :, ::5].mT.to_array() ** 2).sum()

        t, expected = npu.tensor(X, "NZ"), np.zeros_like(X)
        expected[1:, 1:, ::5] = 2 * X[1:, 1:, ::5]
        assert_same_bits(self.variant(jax.grad(loss))(t).data, nz_by_formula(expected, 16))
        tangent = self.variant(lambda t: jax.jvp(loss, (t,), (npu.ones_like(t),))[1])(t)
        assert tangent == expected.sum()

    @jitted_and_not
    def test_a_carry_keeps_its_format(self):
        def fill(t):
            return jax.lax.scan(lambda t, row: (t.at[row].add(row), None), t, jnp.arange(5))[0]

        assert_same_bits(
            self.variant(fill)(npu.zeros((5, 1), format="NZ")).data, nz_by_formula(labels((5, 1)) - 1, 16)
        )


def test_tensors_of_one_kind_share_a_trace():
    chex.clear_trace_counter()
    double = jax.jit(chex.assert_max_traces(lambda t: t * 2, n=1))
    for t in (
        npu.tensor(X, "NZ"),
        npu.format_cast(npu.tensor(X), "NZ"),
        npu.ones(X.shape, format="NZ").mT.mT,
    ):
        assert_same_bits(double(t), np.asarray(t) * 2)


def test_a_donated_write_reuses_its_buffer():
    t = npu.zeros((256, 256))
    write = jax.jit(lambda t: t.at[10:20].set(1), donate_argnums=0)
    assert write.lower(t).compile().memory_analysis().alias_size_in_bytes == t.nbytes
    assert write(t).sum() == 2560
    assert "donated" in repr(t)


def test_packed_sequences_cross_scan_pickle_and_grad():
    params = npu.rnn.init_gru(jax.random.key(0), 18, 4)
    batches = jax.vmap(lambda n: npu.rnn.pack_padded_sequence(npu.tensor(X / 99), n, capacity=9))(
        np.int32([[1] * 5, [3, 1, 2, 1, 1]])
    )
    states = jax.lax.map(lambda packed: npu.rnn.gru(params, packed)[1], pickle.loads(pickle.dumps(batches)))
    alone = npu.rnn.pack_padded_sequence(X / 99, [3, 1, 2, 1, 1])
    np.testing.assert_allclose(states[1], npu.rnn.gru(params, alone)[1], atol=1e-6)
    gradient = jax.grad(lambda packed: npu.rnn.gru(params, packed)[1].sum(), allow_int=True)(alone)
    assert np.abs(gradient.data).sum(axis=1).all()


@pytest.mark.parametrize("optimiser", [optax.sgd(0.1, momentum=0.9), optax.adamw(0.1)], ids=["sgd", "adamw"])
def test_elementwise_optimisers_are_exact_on_tiles(optimiser):
    def train(w):
        state = optimiser.init(w)
        for _ in range(3):
            updates, state = optimiser.update(jax.grad(lambda w: jnp.sin(w).sum())(w), state, w)
            w = optax.apply_updates(w, updates)
        return w

    np.testing.assert_allclose(
        train(npu.tensor(X, "NZ")).data, nz_by_formula(np.asarray(train(jnp.asarray(X))), 16), rtol=1e-6
    )


def test_inside_equinox_and_flax_modules():
    from flax import linen, nnx  # here, since Flax can lag behind the newest JAX and fail to import

    w, x = npu.tensor(X[0], "NZ"), labels((2, 5))

    class WithEquinox(eqx.Module):
        w: npu.NpuTensor

    class WithLinen(linen.Module):
        @linen.compact
        def __call__(self):
            return (x @ self.param("w", lambda _: w)).sum()

    class WithNnx(nnx.Module):
        def __init__(self):
            self.w = nnx.Param(w)

    gradients = [
        eqx.filter_jit(eqx.filter_grad(lambda model: (x @ model.w).sum()))(WithEquinox(w)).w,
        jax.jit(jax.grad(WithLinen().apply))(WithLinen().init(jax.random.key(0)))["params"]["w"],
        nnx.jit(nnx.grad(lambda model: (x @ model.w.get_value()).sum()))(WithNnx())["w"].get_value(),
    ]
    for gradient in gradients:
        assert_same_bits(gradient.data, nz_by_formula(np.repeat(x.sum(axis=0)[:, None], 18, axis=1), 16))


def test_operators_have_named_scopes():
    def pipeline(t, key):
        t = npu.stack([npu.format_cast(t, "NZ").T + 1, npu.random.normal(key, (18, 5))])
        return npu.rnn.lstm(npu.rnn.init_lstm(key, 5, 2), t)

    program = jax.jit(pipeline).lower(npu.tensor(X[0]), jax.random.key(0)).as_text(debug_info=True)
    for scope in ("format_cast", "read", "add", "stack", "random.threefry", "rnn.lstm_l0"):
        assert f"npu.{scope}" in program
