"""Writes at indices of several axes (ops-nn, index/scatter_nd_update)."""

import math

import numpy as np

from jaxnpu._src.base.arrays import is_jax
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.ops.arguments import Array, Written
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import FLOATS, INDICES, check_rank, check_shape, check_type, known
from jaxnpu._src.ops.primitives import as_indices
from jaxnpu._src.placement.chips import DEFAULT_CHIP, ChipLike, parse_chip

_TYPES = (*FLOATS, "bool", "int8", "int16", "int32", "int64")
_TYPES_ON_950 = (*FLOATS, "bool", "int8", "uint8", "int64", "float8_e5m2", "float8_e4m3fn")


@operator
def scatter_nd_update_(
    x: Written, /, indices: Array, updates: Array, *, chip: ChipLike = DEFAULT_CHIP
) -> Written:
    """Sets `x[tuple(indices[i])] = updates[i]` for each i. torch_npu writes `x` in place, through any view.

    It only moves values, and rounds nothing. Of two updates to one place the last is kept; the card may keep
    either.

    Args:
      x: one to eight axes of float16, bfloat16, float32, bool, int8 or int64. The 950 also takes uint8 and
        float8, and other chips int16 and int32.
      indices: [..., a] positions on the first `a` axes of `x`, in int32 or int64, with two axes or more. None
        may be out of range, but the 950 skips an index whose first position is negative.
      updates: [..., *x.shape[a:]], in the type of `x`.
      chip: the chip whose limits to follow.

    Returns:
      The new `x`. A tensor keeps its format.

    Raises:
      ValueError, TypeError: if the shapes or the types are not so, or a known index is out of range. A traced
        one is skipped.

    >>> x = npu.zeros((2, 3), "int8", format="NZ")
    >>> npu.ops.scatter_nd_update_(x, [[0, 2], [1, 0]], np.int8([5, 6])).tolist()
    [[0, 0, 5], [6, 0, 0]]
    """
    on_950 = parse_chip(chip).name == "950"
    check_type(x, "x", _TYPES_ON_950 if on_950 else _TYPES)
    check_type(indices, "indices", INDICES)
    check_type(updates, "updates", (x.dtype,))
    check_rank(x, "x", 1)
    check_rank(indices, "indices", 2)
    *leading, depth = indices.shape
    if not 0 < depth <= x.ndim:
        raise ValueError(
            f"the last size of indices must be from 1 to {x.ndim}, the rank of x; "
            f"got shape {list(indices.shape)}"
        )
    window = x.shape[depth:]
    check_shape(updates, "updates", [*leading, *window])
    indices = as_indices(indices, "indices", in_jax=is_jax(updates))
    _check_in_range(indices, x.shape[:depth], skips_negative=on_950)

    count = math.prod(leading)
    positions = tuple(indices.reshape(count, depth).T)
    return x.put(positions, updates.reshape(count, *window), keep=positions[0] >= 0)


@operator
def scatter_nd_update(x: Array, /, indices: Array, updates: Array, *, chip: ChipLike = DEFAULT_CHIP) -> Array:
    """`scatter_nd_update_` on a copy of `x`, which torch_npu leaves as it was. It rounds nothing.

    Args:
      x: one to eight axes, in a type that `scatter_nd_update_` takes.
      indices: [..., a] positions on the first `a` axes of `x`.
      updates: [..., *x.shape[a:]], in the type of `x`.
      chip: the chip whose limits to follow.

    Returns:
      A plain array as `x`.

    Raises:
      ValueError, TypeError: if the shapes or the types are not so, or a known index is out of range.

    >>> npu.ops.scatter_nd_update(np.zeros((3, 2), np.int8), [[2], [0]], np.int8([[1, 2], [3, 4]])).tolist()
    [[3, 4], [0, 0], [1, 2]]
    """
    return scatter_nd_update_(x, indices, updates, chip=chip)


def _check_in_range(indices: Array, sizes: Shape, *, skips_negative: bool) -> None:
    values = known(indices)
    if values is None:
        return
    values = values.reshape(-1, len(sizes))
    is_below = (values < 0).any(axis=1)
    if skips_negative:
        is_below &= values[:, 0] >= 0
    is_outside = is_below | (values >= np.array(sizes)).any(axis=1)
    if is_outside.any():
        outside = values[is_outside][0].tolist()
        advice = "; only the 950 is sure to skip it" if outside[0] < 0 and not skips_negative else ""
        raise ValueError(f"indices has {outside}, which is out of range for sizes {list(sizes)}{advice}")
