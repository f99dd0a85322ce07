"""Chooses each token's experts from a router's logits. Among equal scores, the lower index wins."""

import math

import numpy as np

from jaxnpu._src.ops.arguments import Array
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import FLOATS, check_choice, check_rank, check_shape, check_type, refuse_left_out
from jaxnpu._src.ops.primitives import (
    namespace,
    narrowed,
    rounded,
    sigmoid,
    softmax,
    spread,
    unwritten_unless,
    widened,
    without_gradient,
)

_SOFTMAX, _SIGMOID = 0, 1  # the values of `norm_type`
_BY_LARGEST, _BY_TWO_LARGEST = 0, 1  # the values of `group_select_mode`


@operator
def moe_gating_top_k_softmax(
    x: Array, finished: Array | None = None, k: int = 1
) -> tuple[Array, Array, Array]:
    """The `k` largest of `softmax(x)` over all experts. They are not renormalised to a sum of 1.

    It computes in float32, and rounds the weights once. In float16 that is before they are ranked, so scores
    that round alike tie. The exceptions are the sizes for which the card has a kernel that ranks in float32:
    E under 8, or E a multiple of 8 up to 1024 with `k` up to 8.

    Args:
      x: [T, E] or [B, S, E] logits of E experts, in float16, bfloat16 or float32.
      finished: [T] or [B, S] booleans. A finished token keeps its weights, but gets E for each expert.
      k: how many experts each token gets, from 0 to E.

    Returns:
      (weights, experts, rows), each [T, k] or [B, S, k], with the largest weight first. `weights` is in the
      type of `x`, and the others are int32. `rows[t, j]` is `j * T + t`, where T counts all tokens.

    Raises:
      ValueError, TypeError: if the shapes, the types or `k` are not so.

    >>> weights, experts, rows = npu.ops.moe_gating_top_k_softmax(np.zeros((2, 4), np.float16), k=2)
    >>> weights.tolist(), experts.tolist(), rows.tolist()
    ([[0.25, 0.25], [0.25, 0.25]], [[0, 1], [0, 1]], [[0, 2], [1, 3]])
    """
    check_type(x, "x", FLOATS)
    check_rank(x, "x", 2, 3)
    *token_shape, expert_count = x.shape
    if not 0 <= k <= expert_count:
        raise ValueError(f"k must be from 0 to the {expert_count} experts of x, got {k}")
    if finished is not None:
        check_type(finished, "finished", ("bool",))
        check_shape(finished, "finished", token_shape)
    xp = namespace(x)

    scores = softmax(widened(x))
    if x.dtype == np.float16 and not _ranks_in_float32(expert_count, k):
        scores = rounded(scores, x.dtype)
    experts = _places_of_largest(scores, k)
    weights = xp.take_along_axis(scores, experts, axis=-1)
    if finished is not None:
        experts = xp.where(finished[..., None], np.int32(expert_count), experts)

    tokens = math.prod(token_shape)
    rows = xp.arange(k * tokens, dtype=np.int32).reshape(k, tokens).T
    return narrowed(weights, x.dtype), experts, rows.reshape(experts.shape)


def _ranks_in_float32(expert_count: int, k: int) -> bool:
    """Whether the card picks its fast kernel, which widens float16 logits and narrows only the winners."""
    return expert_count < 8 or (expert_count <= 1024 and expert_count % 8 == 0 and k <= 8)


@operator
def moe_gating_top_k(
    x: Array,
    k: int,
    *,
    bias: Array | None = None,
    input_ids: Array | None = None,
    tid2eid: Array | None = None,
    k_group: int = 1,
    group_count: int = 1,
    group_select_mode: int = 0,
    renorm: int = 0,
    norm_type: int = 0,
    out_flag: bool = False,
    routed_scaling_factor: float = 1.0,
    eps: float = 1e-20,
) -> tuple[Array, Array, Array]:
    """Chooses the best `k_group` groups of experts for each token, and then the best `k` experts in them.

    The scores are `softmax(x)` or `sigmoid(x)`. The choice goes by `scores + bias`, but the weights are the
    chosen scores without the bias. Sigmoid weights are divided by `their sum + eps`; softmax weights are not.
    It computes in float32, and rounds the weights once.

    Args:
      x: [T, E] logits of E experts, in float16, bfloat16 or float32.
      k: how many experts each token gets, from 1 to as many as `k_group` groups have.
      bias: [E], in the type of `x`.
      input_ids, tid2eid: routing by a table of token ids, which is not modelled.
      k_group: how many groups to choose.
      group_count: how many groups of neighbours the experts make. It must divide E.
      group_select_mode: 0 ranks a group by its largest score, and 1 by the sum of its two largest.
      renorm: only 0 is modelled.
      norm_type: 0 for softmax, and 1 for sigmoid.
      out_flag: whether to write the scores.
      routed_scaling_factor: what the weights are multiplied by at the end.
      eps: what is added to the sum of sigmoid weights.

    Returns:
      (weights, experts, scores). `weights` is [T, k] in the type of `x`, and `experts` is int32 [T, k], with
      the best first. `scores` is float32 [T, E], has no gradient, and is unwritten without `out_flag`.

    Raises:
      ValueError, TypeError: if the shapes, the types or the counts are not so.
      NotImplementedError: for `input_ids`, `tid2eid` or `renorm`.

    >>> x, bias = np.zeros((1, 4), np.float32), np.float32([0, 3, 2, 2])
    >>> groups = {"group_count": 2, "group_select_mode": 1}
    >>> weights, experts, _ = npu.ops.moe_gating_top_k(x, 2, bias=bias, norm_type=1, **groups)
    >>> weights.tolist(), experts.tolist()
    ([[0.5, 0.5]], [[2, 3]])
    """
    refuse_left_out(input_ids=input_ids, tid2eid=tid2eid)
    check_choice(renorm, "renorm", (0,), left_out=(1,))
    check_choice(norm_type, "norm_type", (_SOFTMAX, _SIGMOID))
    check_choice(group_select_mode, "group_select_mode", (_BY_LARGEST, _BY_TWO_LARGEST))
    check_type(x, "x", FLOATS)
    check_shape(x, "x", ["T", "E"])
    if bias is not None:
        check_type(bias, "bias", (x.dtype,))
        check_shape(bias, "bias", x.shape[1:])
    scores_a_group = 2 if group_select_mode == _BY_TWO_LARGEST else 1
    _check_groups(x.shape[1], k, k_group, group_count, scores_a_group)

    scores = sigmoid(widened(x)) if norm_type == _SIGMOID else softmax(widened(x))
    merits = without_gradient(scores if bias is None else scores + spread(bias, x))
    if k_group < group_count:
        merits = _within_best_groups(merits, k_group, group_count, scores_a_group)
    experts = _places_of_largest(merits, k)

    weights = namespace(x).take_along_axis(scores, experts, axis=-1)
    if norm_type == _SIGMOID:
        weights = weights / (weights.sum(axis=-1, keepdims=True) + np.float32(eps))
    weights = weights * np.float32(routed_scaling_factor)
    return narrowed(weights, x.dtype), experts, unwritten_unless(np.bool_(out_flag), without_gradient(scores))


def _check_groups(expert_count: int, k: int, k_group: int, group_count: int, scores_a_group: int) -> None:
    if group_count < 1 or expert_count % group_count:
        raise ValueError(f"group_count must divide the {expert_count} experts of x, got {group_count}")
    if not 1 <= k_group <= group_count:
        raise ValueError(f"k_group must be from 1 to group_count={group_count}, got {k_group}")
    group_size = expert_count // group_count
    if not 1 <= k <= k_group * group_size:
        raise ValueError(
            f"k must be from 1 to the {k_group * group_size} experts of k_group={k_group} groups, got {k}"
        )
    if group_size < scores_a_group:
        raise ValueError(f"group_select_mode=1 needs two experts in a group, but each has {group_size}")


def _within_best_groups(merits: Array, k_group: int, group_count: int, scores_a_group: int) -> Array:
    """[T, E] merits, with minus infinity outside the groups whose `scores_a_group` largest sum highest."""
    xp = namespace(merits)
    tokens, expert_count = merits.shape
    grouped = merits.reshape(tokens, group_count, expert_count // group_count)
    group_merits = xp.sort(grouped, axis=-1)[..., -scores_a_group:].sum(axis=-1)
    best_groups = _places_of_largest(group_merits, k_group)
    is_best = (best_groups[:, None, :] == xp.arange(group_count)[None, :, None]).any(axis=-1)
    return xp.where(is_best[..., None], grouped, np.float32(-np.inf)).reshape(merits.shape)


def _places_of_largest(scores: Array, count: int) -> Array:
    """int32 [..., count]: where on the last axis the largest scores are, from the largest down."""
    order = namespace(scores).argsort(-without_gradient(scores), axis=-1, stable=True)
    return order[..., :count].astype(np.int32)
