"""`masked_select`."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.core.arrays import index_dtype, is_concrete, known_or_traced
from jaxnpu._src.core.copies import formats_of, prepare_out, resize
from jaxnpu._src.core.factories import empty
from jaxnpu._src.core.tensor import NpuTensor, as_tensor
from jaxnpu._src.layout.chips import DEFAULT_CHIP, ChipLike, parse_chip, takes_legacy_path
from jaxnpu._src.layout.shapes import as_int


def masked_select(
    t: Any, mask: Any, *, out: NpuTensor | None = None, size: int | None = None, chip: ChipLike = DEFAULT_CHIP
) -> NpuTensor:
    """The elements of `t` where the broadcast `mask` is true, in row-major order.

    As on the device, the storage is sized for every element, and the result views its front.
    A traced mask needs `size`, as `jnp.nonzero` does: the result is cut to it, or filled with zeros.

    >>> picked = npu.masked_select(npu.tensor([[1, 2, 3], [4, 5, 6]]), [True, False, True])
    >>> picked.tolist(), picked.storage_sizes
    ([1, 3, 4, 6], (6,))
    """
    t, chip = as_tensor(t), parse_chip(chip)
    formats = formats_of([t, mask] if isinstance(mask, NpuTensor) else [t], out)
    legacy = takes_legacy_path(chip, "masked_select", *formats)
    mask = known_or_traced(mask, "mask")
    if mask.dtype != np.bool_:
        raise TypeError(f"mask must be boolean, got {mask.dtype}")
    try:
        shape = np.broadcast_shapes(t.shape, mask.shape)
    except ValueError:
        raise ValueError(f"mask of shape {mask.shape} does not broadcast with shape {t.shape}") from None
    total = math.prod(shape)
    index_dtype(total, "masked_select")
    if size is None:
        if not is_concrete(mask):
            raise ValueError("mask is traced, so the length of the result is unknown: pass size=")
        size = int(np.count_nonzero(np.broadcast_to(mask, shape)))
    size = as_int(size, "size", at_least=0)
    room = (max(total, size),)
    out = empty(room, t.dtype) if out is None else prepare_out(out, room, t.dtype, chip, legacy)
    with jax.named_scope("npu.masked_select"):
        (places,) = jnp.nonzero(jnp.broadcast_to(mask, shape).ravel(), size=size, fill_value=total)
        values = jnp.pad(jnp.broadcast_to(t.to_array(), shape).ravel(), (0, 1))[places]
        return resize(out.at[:size].set(values), (size,))
