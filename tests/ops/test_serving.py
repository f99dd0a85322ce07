"""The 310P's attention and the filter of logits, beyond their cases."""

import numpy as np
import pytest

import jaxnpu as npu
from tests.ops.cases import assert_close
from tests.ops.cases.serving import CHUNKS, PROMPTS, SQUARE, STEP, STRIPS, halves


def prompts(**changed):
    return npu.ops.flash_attention_v3(**PROMPTS | changed)


def chunks(**changed):
    return npu.ops.paged_attention_splitfuse_v2(**CHUNKS | changed)


def step(**changed):
    return npu.ops.paged_attention(**STEP | changed)


def test_a_prompt_gives_the_same_whole_in_chunks_and_step_by_step():
    """The pages are written by the operator that a server uses, and all their other rows are NaN."""
    query, key, value = halves(20, 4, 24), halves(20, 2, 24), halves(20, 2, 24, seed=1)
    whole = prompts(query=query, key=key, value=value, seq_len=[20], out=query)
    empty = np.full((3, 3, 16, 16), np.nan, np.float16)
    slots = np.r_[32:48, 0:4]
    keys, values = npu.ops.scatter_pa_kv_cache(key, value, empty, empty, slots)
    pages = {"key_cache": keys, "value_cache": values, "block_table": [[2, 0]], "context_lens": [20]}
    assert_close(chunks(query=query[13:], seq_len=[7], out=query[13:], **pages), whole[13:])
    assert_close(step(query=query[19:], out=query[19:], **pages), whole[19:])


def test_a_mask_may_hide_by_minus_infinity():
    assert np.array_equal(prompts(mask=np.where(STRIPS, np.float16(-np.inf), STRIPS)), prompts())


def kept(logits, **limits):
    return np.flatnonzero(npu.ops.top_k_top_p([logits], **limits) > -np.inf).tolist()


def test_top_k_keeps_ties_and_top_p_drops_the_first_of_them():
    assert kept([2.0, 1.0, 3.0, 2.0], k=[2]) == [0, 2, 3]
    assert kept([0.0] * 4, p=[0.5]) == [2, 3]  # a sum of exactly 1 - p is dropped
    assert kept([0.0] * 4, p=[0.0]) == [3]


@pytest.mark.parametrize("k", [-1, 0, 3, 4])
def test_a_k_outside_the_row_keeps_all_of_it(k):
    assert kept([1.0, 3.0, 2.0], k=[k]) == [0, 1, 2]


PLAIN_PAGES = dict.fromkeys(["key_cache", "value_cache"], halves(6, 16, 2, 24))
X = halves(2, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: prompts(mask=np.zeros_like(STRIPS)), NotImplementedError, "only a causal mask"),
        (lambda: prompts(mask=SQUARE.reshape(STRIPS.shape)), NotImplementedError, "only a causal mask"),
        (lambda: chunks(mask=-SQUARE), NotImplementedError, "only a causal mask"),
        (lambda: prompts(mask=SQUARE), ValueError, r"\[1, 128, 2048, 16\]"),
        (lambda: prompts(mask_type=5), ValueError, "mask_type must be 3"),
        (lambda: chunks(mask_type=3), ValueError, "mask_type must be 5"),
        (lambda: prompts(seq_len=[4, 5, 7]), ValueError, "plain lengths, whose sum should be T = 7"),
        (lambda: prompts(seq_len=[8, -1]), ValueError, "plain lengths"),
        (lambda: chunks(context_lens=[3, 1, 20]), ValueError, "counts the new tokens too"),
        (lambda: chunks(**PLAIN_PAGES), ValueError, "a tiled key_cache must have shape"),
        (lambda: step(**PLAIN_PAGES), ValueError, "a tiled key_cache must have shape"),
        (lambda: step(query=halves(3, 4, 25)), ValueError, "multiple of 16"),
        (lambda: step(query=np.float32(STEP["query"])), TypeError, "query must be float16, got"),
        (lambda: npu.ops.top_k_top_p(X), ValueError, "p or k is required"),
        (lambda: npu.ops.top_k_top_p(X, [0.5, 0.5]), TypeError, "p must be float16"),
        (lambda: npu.ops.top_k_top_p(X, k=np.int64([1, 1])), TypeError, "k must be int32"),
        (lambda: npu.ops.top_k_top_p(X, k=[1]), ValueError, r"k must have shape \[2\]"),
        (lambda: npu.ops.matmul_add_fp32(X, X, halves(3, 3)), TypeError, "C must be float32"),
        (lambda: npu.ops.matmul_add_fp32(X, X, [[0.0]]), ValueError, r"C must have shape \[3, 3\]"),
    ],
)
def test_a_bad_call_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()
