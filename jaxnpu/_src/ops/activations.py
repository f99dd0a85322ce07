"""Activations (ops-nn, activation/)."""

import math

import numpy as np

from jaxnpu._src.base.arrays import is_jax
from jaxnpu._src.base.shapes import as_axis
from jaxnpu._src.ops.arguments import Array
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import FLOATS, INDICES, check_rank, check_shape, check_type, known
from jaxnpu._src.ops.primitives import as_indices, namespace, narrowed, sigmoid, unwritten_unless, widened

_GELU_SLOPE = 1.702


@operator
def swiglu(x: Array, /, dim: int = -1) -> Array:
    """`silu(a) * b`, where `a` is the first half of an axis and `b` the second. It rounds once.

    Args:
      x: float16, bfloat16 or float32 values.
      dim: the axis to halve, whose size must be even.

    Returns:
      An array as `x`, with that axis half as long.

    Raises:
      ValueError, TypeError: if the shape or the type is not so.

    >>> npu.ops.swiglu(np.float16([0, 20, 5, 3])).tolist()
    [0.0, 60.0]
    """
    check_type(x, "x", FLOATS)
    check_rank(x, "x", 1)
    a, b = _pairs(x, dim, interleaved=False)
    return narrowed(a * sigmoid(a) * b, x.dtype)


@operator
def clipped_swiglu(
    x: Array,
    *,
    group_index: Array | None = None,
    dim: int = -1,
    alpha: float = 1.702,
    limit: float = 7.0,
    bias: float = 1.0,
    interleaved: bool = True,
) -> Array:
    """`a * sigmoid(alpha * a) * (b + bias)`, with `a` clipped from above and `b` on both sides.

    It computes in float32, and rounds once.

    Args:
      x: float16, bfloat16 or float32 values, with two axes or more.
      group_index: [G] counts of rows, where a row is all that lies from axis `dim` on. Rows past their sum
        are left unwritten.
      dim: the axis to halve, whose size must be even.
      alpha: the slope of the sigmoid.
      limit: `a` is at most this, and `b` lies within this of 0.
      bias: what is added to `b`.
      interleaved: whether `a` and `b` are the even and the odd elements, and not the two halves.

    Returns:
      An array as `x`, with that axis half as long.

    Raises:
      ValueError, TypeError: if the shapes or the types are not so, or a count is negative.

    >>> npu.ops.clipped_swiglu(np.float16([[20, 3], [1, 1]]), group_index=[1]).tolist()
    [[28.0], [nan]]
    """
    check_type(x, "x", FLOATS)
    check_rank(x, "x", 2)
    xp = namespace(x)
    a, b = _pairs(x, dim, interleaved=interleaved)
    a = xp.minimum(a, np.float32(limit))
    b = xp.clip(b, np.float32(-limit), np.float32(limit))
    y = narrowed(a * sigmoid(np.float32(alpha) * a) * (b + np.float32(bias)), x.dtype)
    if group_index is None:
        return y

    check_type(group_index, "group_index", INDICES)
    check_shape(group_index, "group_index", ["G"])
    counts = as_indices(group_index, "group_index", in_jax=is_jax(x))
    known_counts = known(counts)
    if known_counts is not None and (known_counts < 0).any():
        raise ValueError(f"group_index holds counts of rows, which cannot be negative; got {known_counts}")
    leading = x.shape[: as_axis(dim, x.ndim)]
    row = xp.arange(math.prod(leading)).reshape(leading + (1,) * (x.ndim - len(leading)))
    return unwritten_unless(row < counts.sum(), y)


@operator
def fast_gelu(x: Array, /) -> Array:
    """`x * sigmoid(1.702 x)`, which is neither of PyTorch's two GELUs. It rounds once.

    Args:
      x: float16, bfloat16 or float32 values.

    Returns:
      An array as `x`.

    Raises:
      ValueError, TypeError: if `x` has over eight axes, or another type.

    >>> npu.ops.fast_gelu(np.float16([1, -1])).tolist()
    [0.845703125, -0.1541748046875]
    """
    check_type(x, "x", FLOATS)
    check_rank(x, "x", 0)
    wide = widened(x)
    return narrowed(wide * sigmoid(np.float32(_GELU_SLOPE) * wide), x.dtype)


def _pairs(x: Array, dim: int, *, interleaved: bool) -> tuple[Array, Array]:
    """The two parts of an axis, as float32: its halves, or its even and its odd elements."""
    axis = as_axis(dim, x.ndim, "dim")
    size = x.shape[axis]
    if size % 2:
        raise ValueError(f"x is halved along dim={dim}, whose size must be even; got shape {list(x.shape)}")
    if interleaved:
        first, second = slice(0, None, 2), slice(1, None, 2)
    else:
        first, second = slice(size // 2), slice(size // 2, None)
    before = (slice(None),) * axis
    return widened(x[(*before, first)]), widened(x[(*before, second)])
