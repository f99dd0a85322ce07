"""Root-mean-square norms (ops-nn, norm/rms_norm and norm/add_rms_norm)."""

import numpy as np

from jaxnpu._src.ops.arguments import Array
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import FLOATS, check_rank, check_shape, check_type
from jaxnpu._src.ops.primitives import namespace, narrowed, rounded, spread, widened, without_gradient
from jaxnpu._src.placement.chips import DEFAULT_CHIP, ChipLike, parse_chip

_ROUND_EACH_STEP = ("910B", "910_93")  # the chips on which `add_rms_norm` does


@operator
def rms_norm(x: Array, /, gamma: Array, epsilon: float = 1e-6) -> tuple[Array, Array]:
    """`y = x * rstd * gamma`, where `rstd = 1 / sqrt(mean(x^2) + epsilon)` over the axes of `gamma`.

    It computes in float32 and rounds once, after `gamma`. Llama's own formula also rounds before it.

    Args:
      x: [..., *gamma.shape], in float16, bfloat16 or float32.
      gamma: the weight, in the type of `x` or in float32.
      epsilon: what is added to the mean.

    Returns:
      (y, rstd). `y` is as `x`. `rstd` is float32, has size 1 on the axes of `gamma`, and has no gradient.

    Raises:
      ValueError, TypeError: if the shapes or the types are not so.

    >>> y, rstd = npu.ops.rms_norm(np.float16([[3, -3], [0, 2]]), np.float16([1, 10]))
    >>> y.tolist(), rstd.shape
    ([[1.0, -10.0], [0.0, 14.140625]], (2, 1))
    """
    check_type(x, "x", FLOATS)
    check_type(gamma, "gamma", (x.dtype, np.dtype(np.float32)))
    _check_weight(x, "x", gamma)
    unit, rstd = normalised(widened(x), gamma.ndim, epsilon)
    return narrowed(unit * spread(gamma, x), x.dtype), rstd


@operator
def add_rms_norm(
    x1: Array, x2: Array, gamma: Array, epsilon: float = 1e-6, *, chip: ChipLike = DEFAULT_CHIP
) -> tuple[Array, Array, Array]:
    """`rms_norm` of `x1 + x2`, and that sum, which a transformer keeps as its residual.

    The 910B and 910_93 round three times: the sum, the normalised value, and its product with `gamma`. Other
    chips compute `y` from the unrounded sum, and round once. About a third of the elements differ.

    Args:
      x1: [..., *gamma.shape], in float16, bfloat16 or float32.
      x2: of the same shape and type.
      gamma: the weight, of the same type.
      epsilon: what is added to the mean of the squares.
      chip: the chip whose roundings to follow.

    Returns:
      (y, rstd, x1 + x2), the first two as from `rms_norm`.

    Raises:
      ValueError, TypeError: if the shapes or the types are not so.

    >>> x, gamma = np.float16([1, 3]), np.float16([3, 3])
    >>> [npu.ops.add_rms_norm(x, x / 3, gamma, chip=chip)[0].tolist() for chip in ("910B", "950")]
    [[1.3408203125, 4.0234375], [1.341796875, 4.0234375]]
    """
    check_type(x1, "x1", FLOATS)
    check_type(x2, "x2", (x1.dtype,))
    check_type(gamma, "gamma", (x1.dtype,))
    check_shape(x2, "x2", x1.shape)
    _check_weight(x1, "x1", gamma)
    rounds_each_step = parse_chip(chip).name in _ROUND_EACH_STEP

    total = widened(x1) + widened(x2)
    if rounds_each_step:
        total = rounded(total, x1.dtype)
    unit, rstd = normalised(total, gamma.ndim, epsilon)
    if rounds_each_step:
        unit = rounded(unit, x1.dtype)
    return narrowed(unit * spread(gamma, x1), x1.dtype), rstd, narrowed(total, x1.dtype)


def _check_weight(x: Array, name: str, gamma: Array) -> None:
    check_rank(x, name, 1)
    if not 0 < gamma.ndim <= x.ndim or x.shape[-gamma.ndim :] != gamma.shape:
        raise ValueError(
            f"gamma must have the last sizes of {name}, such as {list(x.shape[-1:])}; got {list(gamma.shape)}"
        )


def normalised(x: Array, axes: int, epsilon: float) -> tuple[Array, Array]:
    """float32 values over the root of their mean square along the last `axes` axes, and 1 over that root."""
    mean_square = (x * x).mean(axis=tuple(range(-axes, 0)), keepdims=True)
    rstd = 1 / namespace(x).sqrt(mean_square + np.float32(epsilon))
    return x * rstd, without_gradient(rstd)
