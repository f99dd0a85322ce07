"""How `grouped_matmul` cuts its operands, and what it refuses."""

import functools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax.sharding import PartitionSpec

import jaxnpu as npu
from tests.ops.cases import assert_close, normal
from tests.ops.cases.products import integers, positive
from tests.support import assert_same_bits

X, WEIGHT = normal(40, 8, dtype="float32"), normal(4, 8, 6, dtype="float32")
ENDS = np.array([9, 9, 10, 37])


def by_rows(x=X, weight=WEIGHT, group_list=ENDS, **options):
    options = {"split_item": 2, "group_type": 0} | options
    (y,) = npu.ops.grouped_matmul([x], [weight], group_list=group_list, **options)
    return y


by_terms = functools.partial(by_rows, group_type=2)


def test_the_result_is_a_list_even_of_one_array():
    results = npu.ops.grouped_matmul([X], [WEIGHT], group_list=ENDS, split_item=3, group_type=0)
    assert type(results) is list
    assert [y.shape for y in results] == [(40, 6)]


def test_traced_groups_of_any_sizes_give_numpys_results():
    def both(counts):
        options = {"group_list": counts, "group_list_type": 1}
        return by_rows(**options), by_terms(X.T, X, **options)

    compiled = jax.jit(both)
    for counts in ([0, 0, 0, 0], [40, 0, 0, 0], [0, 0, 0, 40], [16, 16, 1, 0], [1, 17, 0, 22]):
        jax.tree.map(assert_close, compiled(np.array(counts)), both(counts))
    # What cannot be refused is cut off at the last row.
    jax.tree.map(assert_close, compiled(np.array([30, -5, 2**30, 2**30])), both([30, 0, 10, 0]))


def test_no_rows_give_an_empty_result_and_no_terms_give_zeros():
    none = np.zeros(4, np.int64)

    def both(x):
        return by_rows(x, group_list=none), by_terms(x.T, x, none)

    for rows, sums in (both(X[:0]), jax.jit(both)(X[:0])):
        assert rows.shape == (0, 6)
        assert_same_bits(sums, np.zeros((4, 8, 8), np.float32))


def test_nans_in_rows_of_no_group_reach_no_gradient():
    is_written = np.arange(40) < ENDS[-1]
    x = np.where(is_written[:, None], X, np.nan)
    token_scale = np.where(is_written, positive(40), np.nan)

    def loss(weight, scale, ends):
        options = {"scale": [scale], "per_token_scale": [token_scale], "output_dtype": "float16"}
        y = by_rows(x, weight, ends) + by_rows(integers(40, 8), integers(4, 8, 6), ends, **options)
        return y[: ENDS[-1]].sum()

    for gradient in jax.jit(jax.grad(loss, (0, 1)))(WEIGHT, positive(4, 6), ENDS):
        assert np.isfinite(gradient).all()
        assert gradient.any()


@pytest.mark.slow
def test_second_derivatives_are_those_of_a_weight_for_each_row():
    owners = np.searchsorted(ENDS, np.arange(ENDS[-1]), side="right")

    def twice(product):
        def size_of_gradient(x, weight):
            gradients = jax.grad(lambda *operands: jnp.sin(product(*operands)).sum(), (0, 1))(x, weight)
            return sum((each**2).sum() for each in gradients)

        return jax.jit(jax.grad(size_of_gradient, (0, 1)))(X[: ENDS[-1]], WEIGHT)

    expected = twice(lambda x, weight: jnp.einsum("mk,mkn->mn", x, weight[owners]))
    jax.tree.map(assert_close, twice(by_rows), expected)


@pytest.mark.slow
def test_the_columns_of_the_weights_may_be_spread_over_devices():
    mesh = jax.sharding.Mesh(jax.devices()[:2], "columns")
    in_specs = (PartitionSpec(), PartitionSpec(None, None, "columns"))
    spread = jax.shard_map(by_rows, mesh=mesh, in_specs=in_specs, out_specs=PartitionSpec(None, "columns"))

    def gradients(product):
        return jax.jit(jax.grad(lambda *operands: jnp.sin(product(*operands)[:37]).sum(), (0, 1)))(X, WEIGHT)

    jax.tree.map(assert_close, gradients(spread), gradients(by_rows))


def test_a_group_is_scaled_as_by_quant_matmul_but_keeps_its_float32_scale_whole():
    x, weight, scale = integers(40, 64), integers(4, 64, 16), positive(4, 16)
    bias = integers(4, 16, dtype="int32")
    words = npu.quant.pack_scale(scale)
    y = jax.jit(lambda ends: by_rows(x, weight, ends, scale=[words], bias=[bias]))(ENDS)
    assert_same_bits(y[10:37], npu.ops.quant_matmul(x[10:37], weight[3], words[3], bias=bias[3]))
    assert (y[37:] == 127).all()

    sums = np.float32(npu.ops.matmul(x[:9], weight[0]))
    y = by_rows(x, weight, scale=[scale], output_dtype="float16")
    assert_same_bits(y[:9], np.float16(sums * scale[0]))
    y = by_rows(x, weight, scale=[np.full(4, 0.25 * 1.0009, np.float32)], output_dtype="float16", chip="950")
    assert_same_bits(y[:9], np.float16(sums / 4))


@pytest.mark.parametrize("chip", ["910B", "950"])
def test_a_quantised_weight_rounds_as_in_weight_quant_batchmatmul(chip):
    x, codes = normal(40, 64), integers(4, 64, 16, low=-8, high=8)
    scale, offset = normal(4, 16), normal(4, 16, seed=1)
    y = by_rows(
        x, npu.pack_int4(codes, axis=1), antiquant_scale=[scale], antiquant_offset=[offset], chip=chip
    )
    assert_same_bits(y[:9], npu.ops.weight_quant_batchmatmul(x[:9], codes[0], scale[0], offset[0], chip=chip))


def test_bfloat16_takes_a_bfloat16_bias_only_on_the_950():
    call = functools.partial(by_rows, normal(40, 8), normal(4, 8, 6))
    bias = normal(4, 6)
    assert_same_bits(call(bias=[bias], chip="950"), call(bias=[np.float32(bias)]))
    with pytest.raises(TypeError, match="on the 910B, bias must be float32"):
        call(bias=[bias])


INT8 = {"x": integers(40, 8), "weight": integers(4, 8, 6)}
FLOAT8 = {name: codes.astype(ml_dtypes.float8_e5m2) for name, codes in INT8.items()}
TO_FLOAT16 = {"scale": [positive(4, 6)], "output_dtype": "float16"}
grouped = npu.ops.grouped_matmul


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: grouped(X, [WEIGHT]), TypeError, "x must be a list"),
        (lambda: grouped([], [], group_type=-1), ValueError, "at least one array"),
        (lambda: grouped([X, X], [WEIGHT[0]], group_type=-1), ValueError, "equally long"),
        (
            lambda: grouped([X, X], [X.T, X.T], group_list=[40, 70], split_item=2, group_type=0),
            ValueError,
            "80",
        ),
        (lambda: grouped([X], [X.T, X.T], group_list=[40], split_item=2, group_type=0), ValueError, r"\[2\]"),
        (lambda: by_rows(group_type=None), ValueError, "group_type must be -1, 0 or 2, got None"),
        (lambda: by_rows(group_type=-1), ValueError, "no group_list"),
        (lambda: by_rows(split_item=0), ValueError, "split_item must be 2 or 3"),
        (lambda: by_rows(group_list=None), ValueError, "group_list is required"),
        (lambda: by_rows(group_list=[9, 0, 1, 27]), ValueError, "cumulative ends .* negative size"),
        (lambda: by_rows(group_list_type=1), ValueError, "counts .* reach 65, but x has M = 40"),
        (lambda: by_rows(group_list=[9, 40]), ValueError, r"weight must have shape \[2, K, N\]"),
        (lambda: by_rows(group_list=np.float32(ENDS)), TypeError, "group_list must be integers"),
        (lambda: by_rows(bias=[WEIGHT[0, 0]]), ValueError, r"bias must have shape \[4, 6\]"),
        (lambda: by_rows(output_dtype="float16"), TypeError, "output_dtype must be float32"),
        (lambda: by_rows(scale=[positive(4, 6)]), TypeError, "floats takes no scale"),
        (lambda: by_rows(np.float16(X), normal(4, 8, 6)), TypeError, "got float16 and bfloat16"),
        (lambda: by_rows(np.float16(X), INT8["weight"]), TypeError, "needs antiquant_scale"),
        (lambda: by_rows(**INT8), TypeError, "needs scale"),
        (lambda: by_rows(**INT8, scale=[positive(4, 6)]), TypeError, "scale must be int64 or uint64"),
        (lambda: by_rows(**INT8, **TO_FLOAT16, per_token_scale=[positive(4)]), ValueError, r"\[40\]"),
        (
            lambda: by_rows(**FLOAT8, **TO_FLOAT16, per_token_scale=[positive(4)]),
            NotImplementedError,
            "groups",
        ),
        (lambda: by_terms(**INT8, **TO_FLOAT16), TypeError, "group_type=2 takes floats or MX"),
        (lambda: by_terms(X.T, X, bias=[X[0]]), ValueError, "takes no bias"),
        (lambda: by_rows(INT8["x"], np.zeros((4, 8, 1), np.int32)), NotImplementedError, "weight in int4"),
        (lambda: by_rows(group_list_type=2), NotImplementedError, "group_list_type=2"),
        (lambda: by_rows(act_type=1), NotImplementedError, "act_type=1"),
        (lambda: by_rows(offset=[X]), NotImplementedError, "offset"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()
