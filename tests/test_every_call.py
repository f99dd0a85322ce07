"""One valid call of every public function: under JAX's checking modes, and again with nothing to compile."""

import contextlib
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxnpu as npu
from jaxnpu import quant, random, rnn, tree
from tests.support import compilations, labels

X, KEY, ROWS = jnp.asarray(labels((5, 32)) / 99, jnp.bfloat16), jax.random.key(0), np.array([3, 0])
BATCH, LENGTHS = jnp.ones((6, 3, 2), jnp.bfloat16), np.array([6, 0, 3])
SHAPE, GENERATORS = (2, 8), [random.Philox(0, device=name) for name in ("950", "910B")]


def tensor_calls(t):
    yield npu.tensor(t, "FRACTAL_Z", axes="CN"), npu.from_physical(t.data, "NZ", t.shape)
    yield npu.to_logical(npu.to_physical(t, "NZ"), "NZ", t.shape), npu.format_cast(t, "ND"), npu.resize(t, 7)
    yield (
        npu.clone(t.T),
        npu.contiguous(t.T),
        npu.copy_into(t[1:], 2),
        t.T.astype("float32"),
        t.bitcast("int32"),
    )
    yield (
        npu.stack([t, t + t], 1),
        npu.concatenate([t, t]),
        npu.unstack(t),
        npu.masked_select(t, t > 1, size=4),
    )
    yield t[ROWS], t[ROWS, 3], t.at[ROWS].add(1), t.at[1:3, ::2].multiply(2), t.as_strided((2, 2), (7, 9)) + 1
    yield t.with_padding(2), t.T.with_padding(t[0, 0]), t.padding, t.index_at(t.locate((1, 2)))
    yield t[jnp.argmax(t[:, 0])], t.max(), t.mean(0), t.T.ravel(), t @ t.T
    yield (
        npu.zeros(SHAPE),
        npu.ones(SHAPE),
        npu.full(SHAPE, 2.0),
        npu.zeros_like(t.T),
        npu.ones_like(t),
        npu.full_like(t, 3),
    )
    yield [
        npu.copy_into(e, 1) for e in (npu.empty(SHAPE), npu.empty_like(t), npu.empty_strided(SHAPE, (1, 2)))
    ]
    yield tree.like(tree.to_arrays(tree.map(lambda t: t.T, tree.format_cast([t], "NZ"))), [t.T])


def quant_calls(t):
    values, scales = quant.quantize_mx(t, "float4_e2m1fn")
    yield (
        quant.dequantize_mx(values, scales),
        quant.pack_mx_scales(scales),
        quant.from_hifloat8(quant.to_hifloat8(t)),
    )
    yield npu.unpack_int4(npu.pack_int4(values)), quant.unpack_scale(quant.pack_scale(1.0))[0]


def threefry_calls(t):
    yield (
        random.uniform(KEY, SHAPE, t.dtype),
        random.normal(KEY, SHAPE, t.dtype),
        random.exponential(KEY, SHAPE),
    )
    yield random.bits(KEY, SHAPE), random.randint(KEY, SHAPE, -3, 9), random.dropout(KEY, t, 0.5)
    yield random.pack_mask(random.bernoulli(KEY, 0.5, SHAPE))


def philox_calls(t):
    for gen in GENERATORS:
        yield gen.uniform(SHAPE, t.dtype, -1, 2), gen.normal(SHAPE, t.dtype), gen.exponential(SHAPE, t.dtype)
        yield gen.randint(SHAPE, -3, 9), gen.bernoulli(0.5, SHAPE), gen.dropout(t, 0.5)
    yield GENERATORS[0].permutation(9)


def rnn_calls(t):
    lstm, gru = rnn.init_lstm(KEY, 2, 4, num_layers=2), rnn.init_gru(KEY, 2, 4)
    packed = rnn.pack_padded_sequence(BATCH, LENGTHS, capacity=11)
    yield (
        rnn.pad_packed_sequence(rnn.lstm(lstm, packed, dropout=0.5, key=KEY)[0]),
        packed.mask,
        packed.lengths,
    )
    yield rnn.gru(gru, BATCH, lengths=LENGTHS), rnn.gru_cell(gru, BATCH[0]), packed.to_layout("npu")
    one = rnn.from_state_dict(
        rnn.from_dynamic_rnn(*rnn.to_dynamic_rnn(lstm, gate_order="ijfo"), gate_order="ijfo")
    )
    yield rnn.lstm_cell(one, BATCH[0]), rnn.lstm_kernel(one, BATCH.reshape(18, 2), [3, 3, 2, 1, 1, 1])
    yield (
        rnn.pack_sequence([t, t[:2]]),
        rnn.pad_sequence([t, t[:2]]),
        rnn.unpack_sequence(rnn.pack_sequence([[1]])),
    )


MESH = jax.make_mesh((2,), ("x",), (AxisType.Auto,), devices=jax.devices("cpu"))


@jax.jit  # outside jit, JAX compiles a map for each call
def sharding_calls(t):
    t = npu.device_put(t, NamedSharding(MESH, P(None, "x")))
    return [npu.shard_map(lambda t: t.T, mesh=MESH, in_specs=P(None, "x"), out_specs=P("x"))(t)]


GROUPS = [tensor_calls, quant_calls, threefry_calls, philox_calls, rnn_calls, sharding_calls]
WITHOUT_JAX_WORK = {
    *("compare", "from_torch", "load", "save", "storage_sizes", "slice_plan", "choose_capacities"),
    *("to_state_dict", "logical", "summary", "supports"),
}


def test_no_function_is_left_out():
    text = "".join(map(inspect.getsource, GROUPS))
    functions = {name for m in (npu, quant, random, rnn, tree) for name in m.__all__ if name[0].islower()}
    assert {name for name in functions if f".{name}(" not in text} == WITHOUT_JAX_WORK


@pytest.mark.parametrize("calls", GROUPS)
def test_the_checking_modes_accept_it_and_a_second_call_compiles_nothing(calls):
    t = npu.tensor(X, "NZ")
    with contextlib.ExitStack() as modes:
        for mode in (jax.numpy_dtype_promotion("strict"), jax.debug_nans(), jax.debug_infs()):
            modes.enter_context(mode)
        list(calls(t))
        with compilations() as seen:
            list(calls(t))
    assert seen == []


@pytest.mark.parametrize("calls", GROUPS)
def test_checkify_finds_nothing(calls):
    checks = checkify.index_checks | checkify.user_checks | checkify.div_checks
    error = jax.jit(lambda t: checkify.checkify(lambda t: list(calls(t)), checks)(t)[0])(npu.tensor(X, "NZ"))
    assert error.get() is None
