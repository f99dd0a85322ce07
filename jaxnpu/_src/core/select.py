"""`masked_select`: the elements of a tensor where a mask is true."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import ArrayLike
from jaxnpu._src.base.shapes import as_int
from jaxnpu._src.core.inputs import index_dtype, is_concrete, known_or_traced
from jaxnpu._src.core.interface import as_tensor
from jaxnpu._src.core.results import deliver, out_placement
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.placement.buffers import placement_of
from jaxnpu._src.placement.chips import DEFAULT_CHIP, ChipLike, parse_chip
from jaxnpu._src.placement.operators import plan_masked_select


def masked_select(
    t: ArrayLike,
    mask: ArrayLike,
    *,
    out: NpuTensor | None = None,
    size: int | None = None,
    chip: ChipLike = DEFAULT_CHIP,
) -> NpuTensor:
    """The elements of `t` where the broadcast `mask` is true, in row-major order.

    As on the device, the storage is sized for every element, and the result views its front.
    A traced mask needs `size`, as `jnp.nonzero` does: the result is cut to it, or filled with zeros.

    Args:
      t: a tensor, or an array of any library.
      mask: booleans that broadcast with `t`.
      out: a tensor of the result's type, to be resized and written to in place of a new one.
      size: the length of the result. By default, the count of true elements.
      chip: the chip to model, as a name or a `Chip`.

    Returns:
      A vector.

    Raises:
      ValueError: if the shapes do not broadcast, or the mask is traced and there is no `size`.
      TypeError: if the mask is not boolean, or `out` has another type than `t`.

    >>> picked = npu.masked_select(npu.tensor([[1, 2, 3], [4, 5, 6]]), [True, False, True])
    >>> picked.tolist(), picked.storage_sizes
    ([1, 3, 4, 6], (6,))
    """
    t = as_tensor(t)
    chip = parse_chip(chip)
    flags = known_or_traced(mask, "mask")
    if flags.dtype != np.bool_:
        raise TypeError(f"mask must be boolean, got {flags.dtype}")
    try:
        shape = np.broadcast_shapes(t.shape, flags.shape)
    except ValueError:
        raise ValueError(f"mask of shape {flags.shape} does not broadcast with shape {t.shape}") from None
    position_dtype = index_dtype(math.prod(shape), "masked_select")
    if size is None:
        if not is_concrete(flags):
            raise ValueError("mask is traced, so the length of the result is unknown: pass size=")
        size = int(np.count_nonzero(np.broadcast_to(flags, shape)))
    size = as_int(size, "size", at_least=0)

    inputs = [placement_of(t), placement_of(mask if isinstance(mask, NpuTensor) else flags)]
    result = plan_masked_select(inputs, size, t.dtype, out_placement(out, t.dtype), chip)
    with jax.named_scope("npu.masked_select"):
        positions = _positions_of_true(jnp.broadcast_to(flags, shape).ravel(), size, position_dtype)
        elements = jnp.broadcast_to(t.to_array(), shape).ravel()
        values = jnp.pad(elements, (0, 1))[positions]  # a position past the end reads the added zero
        return deliver(values, result, out)


def _positions_of_true(flags: jax.Array, size: int, dtype: np.dtype) -> jax.Array:
    """Finds the first `size` true elements of a vector. Each that is missing gets the vector's length.

    `jnp.nonzero` would do, but it counts on dropping indices that are out of range, which checkify reports.

    The true element number k, from 0, comes after all the elements at which the running count is at most k.
    For [F, T, F, F, T] the counts are [0, 1, 1, 1, 2]. Their histogram is [1, 3, 1], and its running sum
    is [1, 4, 5]: the two positions, and then the length.
    """
    counts = jnp.cumsum(flags.astype(dtype))
    histogram = jnp.zeros(size + 1, dtype).at[jnp.minimum(counts, size)].add(1)
    return jnp.cumsum(histogram[:size])
