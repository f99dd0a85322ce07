"""Products of operands that need no scales."""

from collections.abc import Sequence

import numpy as np

from jaxnpu._src.base.arrays import plain_array
from jaxnpu._src.base.shapes import as_int, as_ints
from jaxnpu._src.ops.arguments import Array, Weight, Written
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import (
    FLOATS,
    HALF_FLOATS,
    check_choice,
    check_rank,
    check_shape,
    check_type,
    refuse_left_out,
)
from jaxnpu._src.ops.codes import INT8
from jaxnpu._src.ops.matmuls.scales import WORDS, Scales, from_words, scaled
from jaxnpu._src.ops.matmuls.sums import batch_shape, product
from jaxnpu._src.ops.primitives import narrowed

_IN_ORDER = (0, 1, 2)
_BATCH_IN_MIDDLE = (1, 0, 2)
_TRANSPOSED = (0, 2, 1)


@operator
def matmul(x: Array, w: Weight) -> Array:
    """`x @ w`, as the card's cube unit computes it. torch_npu has no operator of this name.

    Floats are summed in float32, and rounded once. int8 is summed exactly, in int32. Batch axes broadcast,
    and an operand with one axis is a vector, as in `numpy.matmul`.

    Args:
      x: [..., M, K] or [K], in float16, bfloat16, float32 or int8.
      w: [..., K, N] or [K], of the same type. With up to 8 rows in JAX, a matrix in FRACTAL_NZ, or its
        transpose, is multiplied without being untiled, unless it is float16.

    Returns:
      [..., M, N], in the type of `x`, or in int32 for int8.

    Raises:
      ValueError, TypeError: if the shapes or the types are not so.

    >>> w = npu.tensor(np.int8([[100, 100], [1, -1], [0, 2]]), "NZ")
    >>> npu.ops.matmul(np.int8([100, 50]), w.T).tolist()
    [15000, 50, 100]
    """
    check_type(x, "x", (*FLOATS, "int8"))
    check_type(w, "w", (x.dtype,))
    check_rank(x, "x", 1)
    check_rank(w, "w", 1)
    left = x[None] if x.ndim == 1 else x
    right = plain_array(w)[:, None] if w.ndim == 1 else w
    if left.shape[-1] != right.shape[-2]:
        raise ValueError(
            f"x and w must be [..., M, K] and [..., K, N], got {list(x.shape)} and {list(w.shape)}"
        )
    batch = batch_shape(x, w, "x and w")

    sums = product(left, right)
    rows = x.shape[-2:-1]  # none for a vector
    columns = w.shape[-1:] if w.ndim > 1 else ()
    sums = sums.reshape((*batch, *rows, *columns))
    return sums if x.dtype == np.int8 else narrowed(sums, x.dtype)


@operator
def matmul_add_fp32(x: Array, weight: Array, C: Written) -> Written:
    """`C + x.T @ weight`, in float32. It is ATB's, and adds a linear layer's gradient to a running sum.

    Args:
      x: [K, M], in float16 or bfloat16.
      weight: [K, N], of the same type.
      C: [M, N], in float32, which the card adds to.

    Returns:
      The new value of `C`. The product is not rounded to the type of `x`.

    Raises:
      ValueError, TypeError: if the shapes or the types are not so.

    >>> npu.ops.matmul_add_fp32(np.float16([[2048], [1]]), np.float16([[1], [1]]), [[0.5]]).tolist()
    [[2049.5]]
    """
    check_type(x, "x", HALF_FLOATS)
    check_type(weight, "weight", (x.dtype,))
    check_type(C, "C", ("float32",))
    check_shape(x, "x", ["K", "M"])
    check_shape(weight, "weight", [len(x), "N"])
    check_shape(C, "C", [x.shape[1], weight.shape[1]])
    return C.put((), C.take() + product(x.T, weight))


@operator
def transpose_batchmatmul(
    input: Array,
    weight: Array,
    *,
    bias: Array | None = None,
    scale: Array | None = None,
    perm_x1: Sequence[int] | None = None,
    perm_x2: Sequence[int] | None = None,
    perm_y: Sequence[int] | None = None,
    batch_split_factor: int | None = 1,
) -> Array:
    """`y[m, b] = input[b, m] @ weight[b]`: a batch of products, with the batch in the middle of the result.

    It sums in float32 and rounds once. torch_npu's manual asks for K and N in multiples of 16. CANN's
    operator has no such check, so neither has this.

    Args:
      input: [B, M, K], in float16, bfloat16 or float32.
      weight: [B, K, N], of the same type.
      bias: must be None. The card does not add it.
      scale: [B * N] words from `trans_quant_param`, for float16. The result is then int8, and [M, 1, B * N].
      perm_x1: [0, 1, 2], or [1, 0, 2] if `input` is [M, B, K].
      perm_x2: [0, 1, 2], or [0, 2, 1] if `weight` is [B, N, K].
      perm_y: only [1, 0, 2].
      batch_split_factor: a divisor F of B. Above 1, the result is [F, M, B / F * N].

    Returns:
      [M, B, N], in the type of `input`.

    Raises:
      ValueError, TypeError: if the shapes, the types or the options are not so.
      NotImplementedError: for `bias`.

    >>> npu.ops.transpose_batchmatmul(np.ones((2, 5, 16), "f2"), np.ones((2, 16, 32), "f2")).shape
    (5, 2, 32)
    """
    refuse_left_out(bias=bias)
    check_type(input, "input", FLOATS if scale is None else ("float16",))
    check_type(weight, "weight", (input.dtype,))
    check_rank(input, "input", 3, 3)
    check_rank(weight, "weight", 3, 3)
    left = input.transpose(_order(perm_x1, "perm_x1", _IN_ORDER, _BATCH_IN_MIDDLE))
    weight_order = _order(perm_x2, "perm_x2", _IN_ORDER, _TRANSPOSED)
    _order(perm_y, "perm_y", _BATCH_IN_MIDDLE)
    batch, rows, terms = left.shape
    check_shape(weight, "weight", [(batch, terms, "N")[axis] for axis in weight_order])
    right = weight.transpose(weight_order)
    columns = right.shape[-1]
    parts = 1 if batch_split_factor is None else as_int(batch_split_factor, "batch_split_factor", at_least=1)
    if batch % parts:
        raise ValueError(f"batch_split_factor must divide the batch of {batch}, got {parts}")
    if scale is not None:
        check_type(scale, "scale", WORDS)
        check_shape(scale, "scale", [batch * columns])
        check_choice(parts, "with a scale, batch_split_factor", (1,))

    sums = product(left, right).transpose(_BATCH_IN_MIDDLE)
    if scale is not None:
        factors, offsets = from_words(scale)
        return scaled(sums.reshape(rows, 1, batch * columns), Scales(columns=factors, offset=offsets), INT8)
    if parts > 1:
        sums = sums.reshape(rows, parts, batch // parts * columns).transpose(_BATCH_IN_MIDDLE)
    return narrowed(sums, input.dtype)


def _order(given: Sequence[int] | None, name: str, *allowed: tuple[int, ...]) -> tuple[int, ...]:
    """An order of axes, which by default is the first that is allowed."""
    order = allowed[0] if given is None else as_ints(given, name)
    check_choice(order, name, allowed)
    return order
