"""How the operators of a mixture of experts choose, order and round, and what they refuse."""

import jax
import numpy as np
import pytest

import jaxnpu as npu
from tests.ops.cases import normal
from tests.support import assert_same_bits

BFLOAT16 = normal(1).dtype
COLUMN = np.float16([[10], [20], [30]])


def test_softmax_weights_are_not_renormalised_and_the_lower_index_wins_a_tie():
    weights, experts, _ = npu.ops.moe_gating_top_k_softmax(np.zeros((1, 64), np.float32), k=20)
    assert weights.tolist() == [[1 / 64] * 20]
    assert experts.tolist() == [list(range(20))]


@pytest.mark.parametrize(
    ("dtype", "expert_count", "k", "winner"),
    [
        (np.float16, 12, 1, 0),
        (np.float16, 16, 9, 0),
        (np.float16, 1032, 1, 0),
        (np.float16, 7, 1, 1),
        (np.float16, 16, 8, 1),
        (BFLOAT16, 12, 1, 1),
    ],
)
def test_float16_scores_are_rounded_before_they_are_ranked_but_by_the_fast_kernel(
    dtype, expert_count, k, winner
):
    x = np.zeros((1, expert_count), dtype)
    x[0, 1] = 2**-18
    assert npu.ops.moe_gating_top_k_softmax(x, k=k)[1][0, 0] == winner


def test_the_bias_chooses_but_does_not_weigh_and_only_sigmoid_is_renormalised():
    x = np.zeros((1, 4), np.float32)
    for norm_type, weight in [(0, 0.25), (1, 0.5)]:
        weights, experts, scores = npu.ops.moe_gating_top_k(x, 2, bias=[0.0, 1, 0, 5], norm_type=norm_type)
        assert (weights.tolist(), experts.tolist()) == ([[weight, weight]], [[3, 1]])
        assert np.isnan(scores).all()


@pytest.mark.parametrize(("mode", "expected"), [(0, [1, 0]), (1, [2, 3])])
def test_groups_rank_by_their_largest_score_or_their_two_largest(mode, expected):
    x = np.float32([[-9, 1, 0, 0, 0, 0]])
    _, experts, _ = npu.ops.moe_gating_top_k(x, 2, group_count=3, group_select_mode=mode, norm_type=1)
    assert experts.tolist() == [expected]


def route(x=COLUMN, expert_idx=((1, 2), (0, 1), (2, 5)), **options):
    return npu.ops.moe_init_routing_v2(x, expert_idx, **{"expert_num": 6} | options)


def test_routing_gives_the_inverse_permutation_unless_it_is_asked_for_the_permutation():
    rows, places, counts, scales = route(active_expert_range=[1, 3])
    np.testing.assert_array_equal(rows.ravel(), [10, 20, 10, 30, np.nan, np.nan])
    assert places.tolist() == [0, 2, -1, 1, 3, -1]
    assert counts.tolist() == [2**31 - 1] * 2
    assert np.isnan(scales).all()
    assert route(active_expert_range=[1, 3], row_idx_type=1)[1].tolist() == [0, 3, 1, 4, 5, 2]


@pytest.mark.parametrize("wrap", [lambda f: f, pytest.param(jax.jit, marks=pytest.mark.slow)])
def test_listed_counts_skip_idle_experts_and_end_with_zeros(wrap):
    options = {"active_expert_range": [2, 6], "expert_tokens_num_type": 2, "expert_tokens_num_flag": True}
    counts = wrap(lambda x: route(x, **options)[2])(COLUMN)
    assert counts.tolist() == [[2, 2], [5, 1], [0, 0], [0, 0], [0, 0], [2**31 - 1] * 2]


def test_routing_divides_by_127_and_sends_ties_away_from_zero():
    x = np.float32([[254, 1, -5, 0.99], [0, 0, 0, 0], [9, 0, 0, 0]])
    codes, _, _, scales = route(x, [[0], [1], [2]], quant_mode=1)
    assert codes[:2].tolist() == [[127, 1, -3, 0], [0, 0, 0, 0]]
    assert scales.tolist() == [2, 0, np.float32(9) / 127]
    assert scales[2] != 9 * np.float32(1 / 127)


def test_routing_no_tokens_zeroes_the_counts_and_reads_no_scale():
    rows, places, counts, scales = route(COLUMN[:0], np.zeros((0, 2), np.int32), quant_mode=1, scale=[])
    assert (rows.shape, places.shape, scales.shape, counts.tolist()) == ((0, 1), (0,), (0,), [0] * 6)


def test_permute_gives_the_inverse_permutation():
    rows, places = npu.ops.moe_token_permute(COLUMN, [[1, 2], [0, 1], [2, 0]])
    assert rows.ravel().tolist() == [20, 30, 10, 20, 10, 30]
    assert places.tolist() == [2, 4, 0, 3, 5, 1]


@pytest.mark.parametrize("place", [np.asarray, jax.numpy.asarray])
def test_the_largest_int64_sends_a_copy_to_the_end(place):
    rows, places = npu.ops.moe_token_permute(place(COLUMN), np.int64([2**63 - 1, 1, 0]), 2)
    assert (rows.ravel().tolist(), places.tolist()) == ([30, 20], [2, 1, 0])


def test_a_tokens_gradient_is_rounded_once():
    cotangent = normal(8, 64)
    _, pull_back = jax.vjp(lambda x: npu.ops.moe_token_permute(x, np.int32([range(8)]))[0], cotangent[:1])
    assert_same_bits(pull_back(cotangent)[0][0], np.float32(cotangent).sum(0).astype(BFLOAT16))


def test_unpermute_sums_nothing_without_weights():
    rows, places = npu.ops.moe_token_permute(COLUMN, [[1, 2], [0, 1], [2, 0]])
    assert npu.ops.moe_token_unpermute(rows, places).ravel().tolist() == [10, 10, 20, 20, 30, 30]


def test_unpermute_rounds_once():
    rows, weights = normal(8, 64), normal(1, 8)
    expected = (np.float64(weights) @ np.float64(rows)).astype(BFLOAT16)
    assert_same_bits(npu.ops.moe_token_unpermute(rows, list(range(8)), weights), expected)


def test_unpermute_skips_a_weight_of_zero_and_a_row_past_the_last():
    rows = np.float16([[10], [np.nan]])
    assert npu.ops.moe_token_unpermute(rows, [0, 1, -1, 2], [[2.0, 0, 0, 5]]).tolist() == [[20]]
    assert npu.ops.moe_token_unpermute(rows[:0], [0]).tolist() == [[0]]


def test_a_traced_negative_index_gives_nan():
    merged = jax.jit(npu.ops.moe_token_unpermute)(COLUMN, np.int32([-1, 0]))
    np.testing.assert_array_equal(merged, [[np.nan], [10]])


@pytest.mark.parametrize("run", [lambda f, x: f(x), jax.eval_shape], ids=["NumPy", "JAX"])
def test_no_tokens(run):
    def layer(x):
        weights, experts, _ = npu.ops.moe_gating_top_k(x, 2, group_count=2)
        rows, places = npu.ops.moe_token_permute(x, experts)
        return npu.ops.moe_token_unpermute(rows, places, weights), *npu.ops.moe_gating_top_k_softmax(x)

    assert [each.shape for each in run(layer, normal(0, 8))] == [(0, 8), (0, 1), (0, 1), (0, 1)]


X = normal(3, 8)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: npu.ops.moe_gating_top_k_softmax(X[0]), ValueError, "2 to 3 axes"),
        (lambda: npu.ops.moe_gating_top_k_softmax(X, k=9), ValueError, "from 0 to the 8 experts"),
        (lambda: npu.ops.moe_gating_top_k_softmax(X, [0, 1, 0]), TypeError, "finished must be bool"),
        (lambda: npu.ops.moe_gating_top_k_softmax(X, [True]), ValueError, r"shape \[3\]"),
        (lambda: npu.ops.moe_gating_top_k(X, 1, bias=np.float32(X[0])), TypeError, "must be bfloat16"),
        (lambda: npu.ops.moe_gating_top_k(X, 1, group_count=3), ValueError, "must divide the 8"),
        (lambda: npu.ops.moe_gating_top_k(X, 1, k_group=2), ValueError, "from 1 to group_count=1"),
        (lambda: npu.ops.moe_gating_top_k(X, 3, group_count=4), ValueError, "from 1 to the 2 experts"),
        (lambda: npu.ops.moe_gating_top_k(X, 1, group_count=8, group_select_mode=1), ValueError, "two"),
        (lambda: npu.ops.moe_gating_top_k(X, 1, renorm=1), NotImplementedError, "renorm"),
        (lambda: npu.ops.moe_gating_top_k(X, 1, tid2eid=[[0]]), NotImplementedError, "tid2eid"),
        (lambda: route(expert_num=-1), ValueError, "how many experts"),
        (lambda: route(active_expert_range=[0, 7]), ValueError, r"end <= expert_num=6, got \[0, 7\]"),
        (lambda: route(expert_idx=np.int64([[0]] * 3)), TypeError, "expert_idx must be int32"),
        (lambda: route(expert_idx=[[0]]), ValueError, r"shape \[3, k\]"),
        (lambda: route(scale=[1.0]), ValueError, r"scale must have shape \[3\]"),
        (lambda: route(scale=[1.0], quant_mode=1), ValueError, r"\[6, 1\] or \[1, 1\]"),
        (lambda: route(offset=[1.0]), ValueError, "offset belongs"),
        (lambda: route(active_num=-2), ValueError, "active_num"),
        (lambda: route(quant_mode=10), ValueError, "quant_mode must be"),
        (lambda: route(quant_mode=0), NotImplementedError, "quant_mode=0"),
        (lambda: route(drop_pad_mode=1), NotImplementedError, "drop_pad_mode=1"),
        (lambda: route(x_dtype=296), NotImplementedError, "x_dtype"),
        (lambda: route(normal(3, 1, dtype="float8_e5m2")), NotImplementedError, "float8_e5m2"),
        (lambda: npu.ops.moe_token_permute(X, [0, 1]), ValueError, r"\[3, k\] or \[3\]"),
        (lambda: npu.ops.moe_token_permute(X, [0, 1, 2], -4), ValueError, "more than the 3 rows"),
        (lambda: npu.ops.moe_token_permute(X, [0, 1, 2], padded_mode=True), ValueError, "padded_mode"),
        (lambda: npu.ops.moe_token_unpermute(X, [0], padded_mode=True), ValueError, "padded_mode"),
        (lambda: npu.ops.moe_token_unpermute(X, np.int64([0])), TypeError, "must be int32"),
        (lambda: npu.ops.moe_token_unpermute(X, [0], [[1.0, 1.0]]), ValueError, "each of the 1"),
        (lambda: npu.ops.moe_token_unpermute(X, [-1]), ValueError, "before the first row"),
        (lambda: npu.ops.moe_token_unpermute(X, [-1], [[1.0]]), ValueError, "before the first row"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()
