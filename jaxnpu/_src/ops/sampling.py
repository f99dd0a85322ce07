"""Filters of logits before sampling (ops-nn, index/apply_top_k_top_p_with_sorted)."""

import numpy as np

from jaxnpu._src.ops.arguments import Array
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import FLOATS, check_shape, check_type
from jaxnpu._src.ops.primitives import namespace, softmax, widened, without_gradient


@operator
def top_k_top_p(logits: Array, p: Array | None = None, k: Array | None = None) -> Array:
    """The logits, with minus infinity for each token that is outside its row's top k, or then its top p.

    Top k keeps the k largest logits, and any that equal the last of them. Top p takes the softmax of those in
    float32, and drops tokens, the least likely first, while their probabilities sum to at most `1 - p`. Of
    equal logits it drops the first ones first, and it always keeps one token.

    Args:
      logits: [B, V], in float16, bfloat16 or float32.
      p: [B], in the same type. It comes before `k`, though it is applied after it.
      k: [B], in int32. A k below 1 keeps the whole row.

    Returns:
      [B, V], in the type of `logits`.

    Raises:
      ValueError, TypeError: if the shapes or the types are not so, or neither `p` nor `k` is given.

    >>> npu.ops.top_k_top_p([[1.0, 4.0, 3.0, 2.0]] * 2, p=[1.0, 0.5], k=[2, 3]).tolist()
    [[-inf, 4.0, 3.0, -inf], [-inf, 4.0, -inf, -inf]]
    """
    check_type(logits, "logits", FLOATS)
    check_shape(logits, "logits", ["B", "V"])
    if p is None and k is None:
        raise ValueError("p or k is required, but both are None")
    if p is not None:
        check_type(p, "p", (logits.dtype,))
        check_shape(p, "p", [len(logits)])
    if k is not None:
        check_type(k, "k", ("int32",))
        check_shape(k, "k", [len(logits)])
    if not logits.size:
        return logits.copy()

    xp = namespace(logits)
    wide = without_gradient(widened(logits))
    if k is not None:
        wide = xp.where(_is_outside_top_k(wide, k), -np.inf, wide)
    if p is not None:
        wide = xp.where(_is_outside_top_p(wide, widened(p)), -np.inf, wide)
    return xp.where(wide == -np.inf, np.array(-np.inf, logits.dtype), logits)


def _is_outside_top_k(logits: Array, k: Array) -> Array:
    xp = namespace(logits)
    tokens = logits.shape[1]
    kept = xp.where(k < 1, tokens, xp.minimum(k, tokens))
    least_kept = xp.take_along_axis(xp.sort(logits, axis=1), tokens - kept[:, None], axis=1)
    return logits < least_kept


def _is_outside_top_p(logits: Array, p: Array) -> Array:
    xp = namespace(logits)
    order = xp.argsort(logits, axis=1, stable=True)
    sums = xp.cumsum(softmax(xp.take_along_axis(logits, order, axis=1)), axis=1)
    dropped = (sums[:, :-1] <= 1 - p[:, None]).sum(axis=1, keepdims=True)
    # The dropped tokens come first in the order, so the first kept one tells them without a second sort.
    first_kept = xp.take_along_axis(order, dropped, axis=1)
    least_kept = xp.take_along_axis(logits, first_kept, axis=1)
    is_earlier = xp.arange(logits.shape[1])[None, :] < first_kept
    return (logits < least_kept) | ((logits == least_kept) & is_earlier)
