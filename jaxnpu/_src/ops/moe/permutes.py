"""Copies each token to its experts, and merges what they return. `sorting.py` says what a pair is."""

from collections.abc import Sequence

import numpy as np

from jaxnpu._src.base.arrays import is_jax
from jaxnpu._src.ops.arguments import Array
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import FLOATS, INDICES, check_choice, check_shape, check_type, known
from jaxnpu._src.ops.moe.sorting import repeated_rows, sorted_by_expert
from jaxnpu._src.ops.primitives import as_indices, namespace, narrowed, unwritten_unless, widened

_INT32 = np.iinfo(np.int32)


@operator
def moe_token_permute(
    tokens: Array, indices: Array, num_out_tokens: int | None = None, padded_mode: bool = False
) -> tuple[Array, Array]:
    """A copy of each token for each of its experts, sorted by expert and then by token.

    Nothing is rounded. The gradient of a token sums its copies in float32, and rounds once.

    Args:
      tokens: [T, H], in float16, bfloat16, float32 or int8.
      indices: [T, k] or [T] experts, in int32 or int64. The type's largest value sends a copy to the end.
      num_out_tokens: how many of the T * k sorted rows to keep. None and 0 keep all, and a negative number
        drops that many from the end.
      padded_mode: the card refuses True.

    Returns:
      (rows, sorted_indices). `rows` is [rows kept, H]. `sorted_indices` is int32 [T * k], and says where each
      copy went: the j-th of token t is row `sorted_indices[t * k + j]`, which may be past those kept. That is
      the inverse of the permutation that Megatron's `permute` returns.

    Raises:
      ValueError, TypeError: if the shapes or the types are not so, or for `padded_mode`.

    >>> rows, sorted_indices = npu.ops.moe_token_permute(np.float16([[10], [20], [30]]), [2, 0, 1])
    >>> rows.tolist(), sorted_indices.tolist()
    ([[20.0], [30.0], [10.0]], [2, 0, 1])
    """
    check_choice(padded_mode, "padded_mode", (False,))
    check_type(tokens, "tokens", (*FLOATS, "int8"))
    check_shape(tokens, "tokens", ["T", "H"])
    check_type(indices, "indices", INDICES)
    check_shape(indices, "indices", [len(tokens), "k"], [len(tokens)])
    kept = _rows_kept(num_out_tokens or 0, indices.size)
    k = indices.shape[1] if indices.ndim == 2 else 1

    # Megatron marks a dropped copy with int64's largest value, which must still sort last in 32 bits.
    if not is_jax(indices):
        indices = indices.clip(_INT32.min, _INT32.max)
    order = sorted_by_expert(as_indices(indices, "indices", in_jax=is_jax(tokens)).reshape(indices.size))
    return repeated_rows(tokens, order.pair_of_row[:kept] // k), order.row_of_pair


def _rows_kept(num_out_tokens: int, pairs: int) -> int:
    if num_out_tokens > 0:
        return min(num_out_tokens, pairs)
    if -num_out_tokens > pairs:
        raise ValueError(f"num_out_tokens={num_out_tokens} drops more than the {pairs} rows that there are")
    return pairs + num_out_tokens


@operator
def moe_token_unpermute(
    permuted_tokens: Array,
    sorted_indices: Array,
    probs: Array | None = None,
    padded_mode: bool = False,
    restore_shape: Sequence[int] | None = None,
) -> Array:
    """`y[t] = sum over j of permuted_tokens[sorted_indices[t * k + j]] * probs[t, j]`.

    Without `probs`, k is 1: the rows are put back in order, and nothing is summed. A term is skipped if its
    index is past the last row or its weight is 0, so NaN in an unwritten row does not spread. It computes in
    float32, and rounds once.

    Args:
      permuted_tokens: [rows, H], in float16, bfloat16 or float32.
      sorted_indices: int32 [T * k], as from `moe_token_permute`. The card has no rule for a negative one.
      probs: [T, k] weights, in any of those three types.
      padded_mode: the card refuses True.
      restore_shape: belongs to `padded_mode`, so the card never reads it.

    Returns:
      [T, H], in the type of `permuted_tokens`.

    Raises:
      ValueError, TypeError: if the shapes or the types are not so, for `padded_mode`, or if an index whose
        weight is not 0 is negative. If that is traced, its token's result is NaN.

    >>> rows = np.float16([[10], [20]])
    >>> npu.ops.moe_token_unpermute(rows, [1, 0]).tolist()
    [[20.0], [10.0]]
    >>> npu.ops.moe_token_unpermute(rows, [1, 0], [[0.5, 2.0]]).tolist()
    [[30.0]]
    """
    check_choice(padded_mode, "padded_mode", (False,))
    check_type(permuted_tokens, "permuted_tokens", FLOATS)
    check_shape(permuted_tokens, "permuted_tokens", ["rows", "H"])
    check_type(sorted_indices, "sorted_indices", ("int32",))
    check_shape(sorted_indices, "sorted_indices", ["T * k"])
    if probs is None:
        _check_not_negative(sorted_indices, None)
        return _rows_at(permuted_tokens, sorted_indices)

    check_type(probs, "probs", FLOATS)
    check_shape(probs, "probs", ["T", "k"])
    if probs.shape[1] == 0 or probs.size != sorted_indices.size:
        raise ValueError(
            f"probs must be [T, k], with k at least 1 and a weight for each of the {sorted_indices.size} "
            f"sorted_indices; got {list(probs.shape)}"
        )
    _check_not_negative(sorted_indices, probs)
    xp = namespace(probs)
    rows = widened(_rows_at(permuted_tokens, sorted_indices.reshape(probs.shape)))
    weights = widened(probs)[..., None]
    # A finite row stays beside a weight of 0, since that weight's gradient needs it.
    rows = xp.where((weights != 0) | xp.isfinite(rows), rows, np.float32(0))
    return narrowed((rows * weights).sum(axis=1), permuted_tokens.dtype)


def _check_not_negative(sorted_indices: Array, probs: Array | None) -> None:
    """Refuses a known index at which the card would read from before the first row."""
    indices = known(sorted_indices)
    weights = np.float32(1) if probs is None else known(probs)
    if indices is None or weights is None:
        return
    wrong = indices[(indices < 0) & (weights != 0).reshape(-1)]
    if wrong.size:
        raise ValueError(
            f"sorted_indices has {wrong[0]}, which is before the first row; to skip a term, give it a weight "
            "of 0 or an index past the last row"
        )


def _rows_at(x: Array, indices: Array) -> Array:
    """[*indices.shape, H]: the rows of `x`, with zeros for those past the last and NaN before the first."""
    xp = namespace(x)
    if len(x) == 0:
        x = xp.zeros((1, x.shape[1]), x.dtype)
    # One look at the indices saves two passes over the rows.
    known_indices = known(indices)
    if known_indices is not None and ((known_indices >= 0) & (known_indices < len(x))).all():
        return x[indices]
    rows = x[xp.clip(indices, 0, len(x) - 1)]
    rows = xp.where(indices[..., None] < len(x), rows, np.zeros((), x.dtype))
    return unwritten_unless(indices[..., None] >= 0, rows)
