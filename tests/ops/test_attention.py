"""The conventions of attention for training, its dropout and its memory, and what it refuses."""

import subprocess
import sys
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec

import jaxnpu as npu
from jaxnpu._src.base.caller import NpuWarning
from tests.ops.cases import assert_close, normal
from tests.ops.cases.attention import TRIANGLE, operands, some_hidden, training
from tests.support import assert_same_bits

FLOAT32 = np.finfo(np.float32)


def attend(arguments, **changed):
    return npu.ops.fusion_attention(**arguments | changed)


def weights_of(queries, keys, dtype=np.float32, **options):
    """The [queries, keys] weights of one head whose products are all 0."""
    query = np.zeros((1, queries, keys), dtype)
    value = np.eye(keys, dtype=dtype)[None]
    return npu.ops.fusion_attention(query, 0 * value, value, 1, "BSH", **options)[0][0]


def picture(weights):
    return ["".join("x" if weight else "." for weight in row) for row in weights]


def gradients_of(arguments, dy, results, **changed):
    """`fusion_attention_grad` after a forward call with these arguments and results."""
    names = ("attention_in", "softmax_max", "softmax_sum", "softmax_in", "seed", "offset", "numels")
    arguments = arguments | dict(zip(names, results, strict=True)) | changed
    return npu.ops.fusion_attention_grad(dy=dy, scale_value=arguments.pop("scale"), **arguments)


@pytest.mark.parametrize("dtype", [bool, np.uint8])
def test_true_hides(dtype):
    assert weights_of(1, 3, atten_mask=np.array([[1, 0, 0]], dtype)).tolist() == [[0, 0.5, 0.5]]


@pytest.mark.parametrize(
    ("queries", "options", "expected"),
    [
        (2, {"sparse_mode": 2}, ["x...", "xx.."]),
        (2, {"sparse_mode": 3, "next_tockens": 9, "pre_tockens": 0}, ["xxx.", "xxxx"]),
        (5, {"sparse_mode": 3}, ["....", "x...", "xx..", "xxx.", "xxxx"]),
        (2, {"sparse_mode": 4, "pre_tockens": 1, "next_tockens": 0}, [".xx.", "..xx"]),
        (2, {"sparse_mode": 4, "pre_tockens": 2**63 - 1, "next_tockens": -1}, ["xx..", "xxx."]),
    ],
)
def test_the_triangle_stands_for_a_rule(queries, options, expected):
    assert picture(weights_of(queries, 4, atten_mask=TRIANGLE, **options)) == expected


@pytest.mark.parametrize("mode", [0, 2, 3, 4, 6])
def test_without_a_mask_nothing_is_causal(mode):
    assert picture(weights_of(2, 2, sparse_mode=mode, next_tockens=0)) == ["xx", "xx"]


def test_a_mask_that_agrees_with_its_mode_is_read():
    mask = np.array([[[[0, 0, 1], [1, 0, 1], [0, 0, 0]]]], bool)
    for options in (
        {"next_tockens": 1},
        {"sparse_mode": 1, "next_tockens": 0},
        {"sparse_mode": 5, "prefix": [2]},
    ):
        assert picture(weights_of(3, 3, atten_mask=mask, **options)) == ["xx.", ".x.", "xxx"]


def test_pse_is_added_before_the_scaling():
    pse = np.log(np.float32([[[[1, 9]]]]))
    assert_close(weights_of(1, 2, pse=pse, scale=0.5), [[0.25, 0.75]])


def test_a_hidden_row_is_zeros_with_the_kernels_marks():
    mask = np.zeros((5, 7), bool)
    mask[1] = True
    out, largest, total, *_ = attend(training("BNSD", 5, 7, atten_mask=mask))
    assert not out[:, :, 1].any()
    assert (largest[:, :, 1] == FLOAT32.min).all()
    assert (total[:, :, 1] == FLOAT32.max).all()


def test_tnd_has_cumulative_ends_and_a_block_of_statistics_for_each_sequence():
    arguments = training("TND", 5, 7, actual_seq_qlen=[2, 5], actual_seq_kvlen=[3, 7])
    out, largest, _, _, _, _, count = attend(arguments)
    _, by_token, *_ = attend(arguments, softmax_layout="TND")
    second = {name: arguments[name][None, start:] for name, start in [("query", 2), ("key", 3), ("value", 3)]}
    alone, block, *_ = attend(training("BSND", 0, 0), **second)
    assert_close(out[2:], alone[0])
    assert_close(largest[2:].reshape(4, 3, 8), block[0])
    assert_close(by_token[2:], block[0].swapaxes(0, 1))
    assert count == 4 * (2 * 3 + 3 * 4)


def test_tokens_after_the_last_sequence_are_unwritten_unless_zeros_pad_the_ends():
    arguments = training("TND", 5, 7)
    short = attend(arguments, actual_seq_qlen=[1, 3], actual_seq_kvlen=[0, 4])
    padded = attend(arguments, actual_seq_qlen=[1, 3, 0, 0], actual_seq_kvlen=[0, 4, 0, 0])
    for unwritten, cleared in zip(short[:3], padded[:3], strict=True):
        assert_same_bits(unwritten[:3], cleared[:3])
        assert not cleared[0].any(), "this sequence has no keys"
        assert np.isnan(unwritten[3:]).all()
        assert not cleared[3:].any()


@pytest.mark.parametrize(("queries", "keys"), [(0, 3), (3, 0)])
def test_empty_sequences_give_zeros(queries, keys):
    arguments = training("BSH", queries, keys)
    results = attend(arguments)
    assert [result.shape for result in results[:2]] == [(2, queries, 24), (2, 4, queries, 8)]
    assert not any(x.any() for x in (*results[:3], *gradients_of(arguments, results[0], results)[:3]))
    assert (
        jax.eval_shape(lambda query: attend(arguments, query=query), arguments["query"])[0].shape[1]
        == queries
    )


def test_the_gradient_uses_the_callers_statistics_as_ring_attention_needs():
    arguments = training("BSH", 5, 8)
    dy = normal(2, 5, 24, dtype="float32")
    results = attend(arguments)
    dq, dk, dv, dpse, dsink = gradients_of(arguments, dy, results)
    first, second = (
        gradients_of(arguments, dy, results, key=arguments["key"][:, part], value=arguments["value"][:, part])
        for part in (slice(3), slice(3, None))
    )
    assert_close(first[0] + second[0], dq)
    assert_close(np.concatenate([first[1], second[1]], 1), dk)
    assert_close(np.concatenate([first[2], second[2]], 1), dv)
    assert (dpse, dsink.shape) == (None, (0,))


@pytest.mark.parametrize("dtype", ["float16", pytest.param("float32", marks=pytest.mark.slow)])
def test_dropout_draws_the_910bs_mask(dtype):
    generator = npu.random.Philox(2**40 + 3, offset=24, device="Ascend910B")
    (_, expected), _ = generator.dropout(np.ones((6, 16), dtype), 0.25)
    weights = weights_of(6, 16, dtype, keep_prob=0.75, seed=2**40 + 3, offset=24)
    assert_close(weights, np.asarray(expected) / 16 / 0.75)
    given = weights_of(6, 16, dtype, keep_prob=0.75, dropout_mask=np.asarray(npu.random.pack_mask(expected)))
    assert_same_bits(given, weights)


def test_the_950s_dropout_is_only_repeatable():
    with pytest.warns(NpuWarning, match="not the 950's"):
        weights_of(6, 16, "float16", keep_prob=0.75, chip="950")


@pytest.mark.slow
def test_forward_backward_and_the_gradient_operator_drop_the_same_weights():
    ends = {"actual_seq_qlen": np.array([3, 3, 140]), "actual_seq_kvlen": np.array([5, 6, 160])}
    arguments = training(
        "TND", 140, 160, keep_prob=0.6, seed=-5, offset=12, atten_mask=TRIANGLE, sparse_mode=3
    )
    dy = normal(140, 4, 6, dtype="float32")
    results = attend(arguments | ends)

    @jax.jit
    def in_jax(inputs, ends, seed):
        out, pull_back = jax.vjp(lambda inputs: attend(arguments | inputs | ends, seed=seed)[0], inputs)
        return out, pull_back(dy)[0]

    out, gradients = in_jax(operands("TND", 140, 160, "float32"), ends, -5)
    assert_close(out, results[0])
    for name, expected in zip(
        ("query", "key", "value"), gradients_of(arguments | ends, dy, results), strict=False
    ):
        assert_close(gradients[name], expected)


@pytest.mark.slow
def test_it_differentiates_inside_shard_map():
    arguments = training("BNSD", 5, 7, atten_mask=some_hidden(5, 7), sink=normal(4, dtype="float32"))
    mesh = jax.make_mesh((2,), ("batch",), axis_types=(jax.sharding.AxisType.Auto,))

    def out(query, key, value, sink):
        return attend(arguments, query=query, key=key, value=value, sink=sink)[0]

    def gradients(function):
        inputs = [arguments[name] for name in ("query", "key", "value", "sink")]
        return jax.jit(jax.grad(lambda inputs: jnp.sin(function(*inputs)).sum()))(inputs)

    by_batch = PartitionSpec("batch")
    sharded = jax.shard_map(out, mesh=mesh, in_specs=(*[by_batch] * 3, PartitionSpec()), out_specs=by_batch)
    jax.tree.map(assert_close, gradients(sharded), gradients(out))


def causal(query, key, value):
    return npu.ops.fusion_attention(query, key, value, 32, "BSND", atten_mask=TRIANGLE, sparse_mode=3)[0]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float32])
def test_8192_tokens_of_32_heads_need_under_a_gigabyte(dtype):
    x = jax.ShapeDtypeStruct((1, 8192, 32, 128), dtype)
    for function in (causal, jax.grad(lambda *inputs: causal(*inputs).sum(), argnums=(0, 1, 2))):
        assert jax.jit(function).lower(x, x, x).compile().memory_analysis().temp_size_in_bytes < 10**9


@pytest.mark.slow
def test_numpy_holds_few_scores():
    x = np.zeros((1, 2048, 32, 1), np.float32)
    tracemalloc.start()
    causal(x, x, x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 32 * 2048**2 * 4 / 8


@pytest.mark.slow
def test_numpy_arrays_need_no_jax():
    call = "npu.ops.fusion_attention([[[1.0]]], [[[1.0]]], [[[1.0]]], 1, 'BSH')"
    code = f"import sys, jaxnpu as npu; {call}; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


BATCHED = training("BNSD", 5, 7)
RAGGED = training("TND", 5, 7, actual_seq_qlen=[2, 5], actual_seq_kvlen=[3, 7])
SHOWN = np.zeros((2, 1, 5, 7), bool)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (BATCHED | {"input_layout": "NTD"}, ValueError, "input_layout must be"),
        (BATCHED | {"head_num": 2}, ValueError, r"query must have shape \[B, 2, S, D\]"),
        (BATCHED | operands("BNSD", 5, 7, key_heads=3), ValueError, "multiple of the key's"),
        (BATCHED | {"query": BATCHED["query"][:1]}, ValueError, "batch of 1"),
        (BATCHED | {"key": normal(2, 2, 7, 8)}, TypeError, "key must be float32"),
        (BATCHED | {"value": normal(2, 2, 7, 9, dtype="float32")}, ValueError, "at most 8 wide"),
        (BATCHED | {"atten_mask": SHOWN[:, :, :1]}, ValueError, r"got \[2, 1, 1, 7\]"),
        (BATCHED | {"atten_mask": np.float32(SHOWN)}, TypeError, "bool or uint8"),
        (BATCHED | {"atten_mask": SHOWN, "sparse_mode": 3}, ValueError, r"\[2048, 2048\]"),
        (BATCHED | {"atten_mask": ~TRIANGLE, "sparse_mode": 3}, ValueError, "just above its diagonal"),
        (BATCHED | {"atten_mask": SHOWN, "next_tockens": 0}, ValueError, "outside the band"),
        (BATCHED | {"atten_mask": SHOWN, "pre_tockens": 3}, ValueError, "outside the band"),
        (BATCHED | {"atten_mask": SHOWN, "pre_tockens": 1, "next_tockens": -2}, ValueError, "has no key"),
        (BATCHED | {"atten_mask": SHOWN, "sparse_mode": 5, "prefix": [7, 6]}, ValueError, "prefix of 6"),
        (BATCHED | {"atten_mask": SHOWN, "sparse_mode": 6}, NotImplementedError, "sparse_mode=6"),
        (BATCHED | {"padding_mask": SHOWN}, NotImplementedError, "padding_mask"),
        (BATCHED | {"pse": np.float32(SHOWN)}, ValueError, "pse must have shape"),
        (BATCHED | {"sink": normal(4)}, TypeError, "sink must be float32"),
        (BATCHED | {"keep_prob": 0}, ValueError, "keep_prob"),
        (BATCHED | {"keep_prob": 0.5, "seed": 1.5}, TypeError, "seed must be one integer"),
        (BATCHED | {"keep_prob": 0.5, "dropout_mask": np.zeros(34, np.uint8)}, ValueError, "280 weights"),
        (BATCHED | {"softmax_layout": "TND"}, ValueError, "not BNSD"),
        (BATCHED | {"actual_seq_qlen": [5], "actual_seq_kvlen": [7]}, ValueError, "not BNSD"),
        (RAGGED | {"actual_seq_qlen": None}, ValueError, "needs actual_seq_qlen"),
        (RAGGED | {"actual_seq_qlen": [3, 2]}, ValueError, "cannot fall"),
        (RAGGED | {"actual_seq_kvlen": [3, 8]}, ValueError, "T = 7"),
        (RAGGED | {"actual_seq_kvlen": [7]}, ValueError, "as many sequences"),
        (RAGGED | {"sparse_mode": 5}, ValueError, "sparse_mode must be"),
        (RAGGED | {"pse": normal(72, dtype="float32")}, NotImplementedError, "pse"),
    ],
)
def test_bad_calls(arguments, error, message):
    with pytest.raises(error, match=message):
        attend(arguments)


def test_known_masks_and_lengths_are_checked_under_jit_too():
    arguments = RAGGED | {"atten_mask": np.zeros((3, 4), bool), "next_tockens": 0}
    with pytest.raises(ValueError, match="outside the band"):
        jax.eval_shape(lambda query: attend(arguments, query=query), RAGGED["query"])


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"softmax_sum": None}, "are required"),
        ({"keep_prob": 0.5, "numels": 0}, "numels makes a dropout mask"),
    ],
)
def test_bad_calls_of_the_gradient(changed, message):
    results = attend(BATCHED)
    with pytest.raises(ValueError, match=message):
        gradients_of(BATCHED, results[0], results, **changed)
