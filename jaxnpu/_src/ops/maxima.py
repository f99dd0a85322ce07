"""The largest magnitude of a row or a block. It is a primitive: NumPy and XLA each need their own form."""

import numpy as np

from jaxnpu._src.base.arrays import AnyArray, is_jax
from jaxnpu._src.ops.primitives import namespace, widened

_NAN = np.float32(np.nan)


def largest_magnitude(x: AnyArray, axes: tuple[int, ...]) -> AnyArray:
    """As float32, with size 1 on `axes`. It is NaN where a value is, and where there are no values."""
    xp = namespace(x)
    if x.size == 0:
        return xp.full_like(widened(x).sum(axes, keepdims=True), _NAN)
    if not is_jax(x):  # NumPy compares 16-bit floats one at a time
        return abs(x.astype(np.float32, copy=False)).max(axes, keepdims=True)

    # On a CPU, XLA stores the operand of a reduction first. So `x` is reduced as it came, from both sides.
    highest = widened(x.max(axes, keepdims=True))
    lowest = widened(x.min(axes, keepdims=True))
    largest = xp.maximum(abs(highest), abs(lowest))
    # There a maximum over a large array can also skip a NaN.
    return xp.where(xp.isnan(x).any(axes, keepdims=True), _NAN, largest)
