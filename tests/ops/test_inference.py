"""The conventions of attention for inference, how it reads a cache, and what it refuses."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxnpu as npu
from tests.ops.cases import assert_close, normal
from tests.ops.cases.attention import TABLE, TRIANGLE, serving, some_hidden
from tests.support import assert_same_bits


def attend(arguments, **changed):
    return npu.ops.fused_infer_attention_score(**arguments | changed)


PAGED = serving(
    "TND", 6, 0, block_table=TABLE, block_size=4, key=normal(6, 4, 16), value=normal(6, 4, 12)
) | {
    "actual_seq_lengths": [3, 4, 6],
    "actual_seq_lengths_kv": [10, 2, 5],
}
BATCHED = serving("BNSD", 5, 7)
ONE_STEP = serving("BNSD", 1, 7)


def test_key_lengths_are_plain_with_pages_and_else_cumulative_in_tnd():
    def gathered(cache):
        rows = [
            cache[pages].reshape(12, 2, -1)[:length] for pages, length in zip(TABLE, [10, 2, 5], strict=True)
        ]
        return np.concatenate(rows)

    plain = {"key": gathered(PAGED["key"]), "value": gathered(PAGED["value"]), "block_table": None}
    assert_close(attend(PAGED)[0], attend(PAGED | plain, actual_seq_lengths_kv=[10, 12, 17])[0])


def test_lse_is_infinite_for_a_row_without_keys_and_empty_without_the_flag():
    out, lse = attend(PAGED, actual_seq_lengths_kv=[10, 0, 5], softmax_lse_flag=True)
    assert (lse[3] == np.inf).all()
    assert np.isfinite(np.delete(lse, 3, 0)).all()
    assert not out[3].any()
    assert attend(PAGED)[1].shape == (0,)


def test_one_step_ignores_the_mode_and_the_queries_lengths_but_not_with_rope():
    options = {"sparse_mode": 2, "actual_seq_lengths": [0, 0]}
    assert_same_bits(attend(ONE_STEP | options)[0], attend(ONE_STEP)[0])
    rope = {"query_rope": normal(2, 4, 1, 4), "key_rope": normal(2, 2, 7, 4), "atten_mask": TRIANGLE}
    out, _ = attend(ONE_STEP | options | rope)
    assert_close(out, ONE_STEP["value"][:, :, :1].repeat(2, 1))


def test_one_steps_mask_has_a_row_for_each_sequence():
    mask = np.arange(7) >= np.array([[3], [6]])
    assert_close(attend(ONE_STEP, atten_mask=mask)[0], attend(ONE_STEP, actual_seq_lengths_kv=[3, 6])[0])


def test_one_length_serves_every_sequence_and_further_ones_are_not_read():
    expected, _ = attend(BATCHED, actual_seq_lengths_kv=[3, 3])
    for lengths in ([3], [3, 3, 99]):
        assert_same_bits(attend(BATCHED, actual_seq_lengths_kv=lengths)[0], expected)


@pytest.mark.parametrize(
    ("layout", "order"),
    [("BSND_BNSD", (0, 2, 1, 3)), ("BSND_NBSD", (2, 0, 1, 3)), ("BNSD_NBSD", (1, 0, 2, 3))],
)
def test_a_layout_of_two_parts_writes_the_second(layout, order):
    arguments = serving(layout, 5, 7)
    assert_same_bits(attend(arguments)[0], attend(arguments, input_layout=layout[:4])[0].transpose(order))


def test_nsd_is_a_batch_of_one():
    first = {name: BATCHED[name][0] for name in ("query", "key", "value")}
    assert_same_bits(attend(BATCHED | first, input_layout="NSD")[0], attend(BATCHED)[0][0])


@pytest.mark.slow
def test_float32_decodes_with_traced_lengths_beside_unwritten_slots():
    is_written = np.zeros((6, 4), bool)
    for pages, length in zip(TABLE, [10, 2, 5], strict=True):
        is_written[pages.repeat(4)[:length], np.arange(length) % 4] = True
    clean = {name: normal(6, 4, 3 * 64, dtype="float32", seed=len(name)) for name in ("key", "value")}
    dirty = {name: np.where(is_written[..., None], cache, np.float32("nan")) for name, cache in clean.items()}
    arguments = PAGED | {"query": normal(6, 9, 64, dtype="float32"), "num_heads": 9, "num_key_value_heads": 3}
    arguments |= {"atten_mask": TRIANGLE, "sparse_mode": 3}
    traced = {
        name: np.array(PAGED[name]) for name in ("actual_seq_lengths", "actual_seq_lengths_kv", "block_table")
    }
    expected, _ = attend(arguments | clean)
    assert_same_bits(attend(arguments | dirty)[0], expected)
    assert_close(jax.jit(lambda arrays: attend(arguments | arrays)[0])(dirty | traced), expected)


@pytest.mark.slow
@pytest.mark.parametrize("format", [None, "NZ"])
def test_a_step_under_jit_neither_copies_nor_untiles_the_cache(format):
    def step(query, cache, table, lengths):
        paging = {"block_table": table, "block_size": 128, "actual_seq_lengths_kv": lengths}
        return npu.ops.fused_infer_attention_score(query, cache, cache, num_heads=8, **paging)[0]

    def new_cache():
        zeros = jnp.zeros((256, 128, 1024), jnp.bfloat16)
        return npu.tensor(zeros, format) if format else zeros

    inputs = normal(4, 1, 1024), jax.eval_shape(new_cache), np.zeros((4, 64), np.int32), np.zeros(4, np.int32)
    scratch = jax.jit(step).lower(*inputs).compile().memory_analysis().temp_size_in_bytes
    assert scratch < 256 * 128 * 1024 * 2 / 8


@pytest.mark.slow
def test_a_tiled_cache_gets_a_tiled_gradient():
    gradient = jax.jit(jax.grad(lambda key: attend(PAGED, key=key)[0].sum()))
    tiled = gradient(npu.tensor(PAGED["key"], "NZ"))
    assert tiled.format == npu.Format.FRACTAL_NZ
    assert_close(tiled, gradient(PAGED["key"]))


def paged_attention(**changed):
    arguments = {
        "query": normal(3, 4, 8),
        "key_cache": PAGED["key"].reshape(6, 4, 2, 8),
        "value_cache": PAGED["value"].reshape(6, 4, 2, 6),
        "num_kv_heads": 2,
        "num_heads": 4,
        "scale_value": 0.3,
        "block_table": TABLE.astype(np.int64),
        "context_lens": np.array([10, 0, 5]),
        "out": normal(3, 4, 6),
    }
    return npu.ops.paged_attention(*(arguments | changed).values())


def test_paged_attention_is_one_step_of_the_other_operator():
    expected, _ = attend(
        PAGED, query=normal(3, 4, 8), actual_seq_lengths=[1, 2, 3], actual_seq_lengths_kv=[10, 0, 5]
    )
    assert_same_bits(paged_attention(), expected)


def test_paged_attention_takes_no_sequences():
    empty = {"query": normal(0, 4, 8), "out": normal(0, 4, 6), "context_lens": np.zeros(0, np.int32)}
    assert paged_attention(**empty).shape == (0, 4, 6)


def test_attention_update_merges_parts_of_the_keys_and_skips_an_empty_one():
    def flat_results(**changed):
        out, lse = attend(BATCHED, softmax_lse_flag=True, **changed)
        return out.reshape(-1, 6), lse.ravel()

    rest = {"key": BATCHED["key"][:, :, 3:], "value": BATCHED["value"][:, :, 3:]}
    parts = [
        flat_results(actual_seq_lengths_kv=[3]),
        flat_results(**rest),
        flat_results(actual_seq_lengths_kv=[0]),
    ]
    outs, lses = zip(*parts, strict=True)
    for merged, expected in zip(npu.ops.attention_update(lses, outs, 1), flat_results(), strict=True):
        assert_close(merged, expected)
    assert npu.ops.attention_update(lses, outs, 0)[1] is None


def test_scaled_masked_softmax_sets_hidden_places_to_minus_10000():
    x = np.full((32, 32), -10000, np.float32)
    x[0] = np.arange(32)
    mask = some_hidden(32, 32)
    mask[0] = True
    assert (npu.ops.scaled_masked_softmax(x, mask) == 1 / 32).all()


@pytest.mark.parametrize("wrap", [np.asarray, jnp.asarray])
def test_a_fixed_triangle_takes_the_place_of_the_mask(wrap):
    weights = npu.ops.scaled_masked_softmax(wrap(np.zeros((32, 32), "f4")), some_hidden(32, 32), 1, True)
    np.testing.assert_allclose(weights, np.tri(32) / np.arange(1, 33)[:, None], rtol=1e-6)


def test_scaled_masked_softmax_scales_float16_in_float16():
    x = 20 * normal(1, 1, 3, 5, dtype="float16")
    shown = np.zeros(x.shape, bool)
    expected = npu.ops.scaled_masked_softmax(x * np.float16(0.3), shown, chip="950")
    assert_same_bits(npu.ops.scaled_masked_softmax(x, shown, 0.3, chip="950"), expected)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (BATCHED | {"input_layout": "bnsd"}, ValueError, "input_layout must be"),
        (BATCHED | {"num_key_value_heads": 0}, ValueError, r"value must have shape \[B, 4, S, D\]"),
        (BATCHED | {"query": BATCHED["query"][:1]}, ValueError, "1 sequences, but key has 2"),
        (BATCHED | {"key": BATCHED["key"].astype(np.int8)}, TypeError, "key must be bfloat16"),
        (BATCHED | {"sparse_mode": 3}, ValueError, "needs an atten_mask"),
        (BATCHED | {"atten_mask": some_hidden(2, 1, 1, 7)}, ValueError, "a row for each of 5 queries"),
        (BATCHED | {"atten_mask": some_hidden(5, 6)}, ValueError, "a column for each of 7 keys"),
        (BATCHED | {"atten_mask": some_hidden(5, 7), "next_tokens": 0}, ValueError, "outside the band"),
        (BATCHED | {"atten_mask": TRIANGLE.T, "sparse_mode": 3}, ValueError, "just above its diagonal"),
        (BATCHED | {"actual_seq_lengths_kv": [7, 14]}, ValueError, "plain lengths"),
        (BATCHED | {"query_rope": BATCHED["query"]}, ValueError, "passed together"),
        (BATCHED | {"pse_shift": normal(2, 4, 5, 7)}, NotImplementedError, "pse_shift"),
        (BATCHED | {"key_antiquant_mode": 1}, NotImplementedError, "key_antiquant_mode"),
        (ONE_STEP | {"atten_mask": TRIANGLE, "sparse_mode": 3}, ValueError, r"must have shape \[2, Skv\]"),
        (PAGED | {"actual_seq_lengths": [3, 1, 2]}, ValueError, "cannot fall"),
        (PAGED | {"actual_seq_lengths": [3, 4, 5]}, ValueError, "T = 6"),
        (PAGED | {"actual_seq_lengths_kv": None}, ValueError, "needs actual_seq_lengths_kv"),
        (PAGED | {"actual_seq_lengths_kv": [10, 2]}, ValueError, "one for each of 3"),
        (PAGED | {"actual_seq_lengths_kv": [13, 2, 5]}, ValueError, "from 0 to 12"),
        (PAGED | {"actual_seq_lengths_kv": [10, 5, 5]}, ValueError, "page -1"),
        (PAGED | {"block_table": TABLE[:2]}, ValueError, "a row for each of 3"),
        (PAGED | {"block_size": 0}, ValueError, "block_size is 0"),
        (PAGED | {"value": normal(6, 2, 1, 4, 16)}, NotImplementedError, "tiled pages"),
    ],
)
def test_bad_calls(arguments, error, message):
    with pytest.raises(error, match=message):
        attend(arguments)


X = normal(1, 1, 32, 32)
LSE = np.zeros(3, np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: paged_attention(num_kv_heads=4, num_heads=2), ValueError, "got 2 and 4"),
        (lambda: paged_attention(out=normal(3, 4, 8)), ValueError, r"out must have shape \[3, 4, 6\]"),
        (lambda: npu.ops.fused_infer_attention_score_v2(X, X, X, out_dtype=1), NotImplementedError, "int8"),
        (lambda: npu.ops.attention_update([LSE] * 17, [normal(3, 8)] * 17, 0), ValueError, "1 to 16 parts"),
        (lambda: npu.ops.attention_update([LSE[:, None]], [normal(3, 8)], 0), ValueError, r"shape \[3\]"),
        (lambda: npu.ops.scaled_masked_softmax(X[..., 1:], True), ValueError, "multiples of 32"),
        (
            lambda: npu.ops.scaled_masked_softmax(X, X[0, 0] > 0, chip="950"),
            ValueError,
            "mask must have shape",
        ),
        (lambda: npu.ops.scaled_masked_softmax(X, X), TypeError, "mask must be bool"),
        (lambda: npu.ops.scaled_masked_softmax(X, X > 0, 1, True, chip="950"), ValueError, "must be False"),
    ],
)
def test_bad_calls_of_the_other_operators(call, error, message):
    with pytest.raises(error, match=message):
        call()
