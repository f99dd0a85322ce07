"""Dropout masks: how one is applied, and how the NPU returns it."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import ArrayLike
from jaxnpu._src.core.inputs import as_array
from jaxnpu._src.core.interface import from_values
from jaxnpu._src.core.tensor import NpuTensor

_MASK_BITS = 128  # a packed mask is padded to a multiple of these


def pack_mask(mask: ArrayLike) -> NpuTensor:
    """A boolean mask as bytes: element i is bit i mod 8 of byte i // 8, padded with zeros to 16 bytes.

    Args:
      mask: booleans of any shape.

    Returns:
      A uint8 vector.

    Raises:
      TypeError: if the mask is not boolean.

    >>> packed = npu.random.pack_mask([True, False, True])
    >>> packed.shape, packed[0].item()
    ((16,), 5)
    """
    flags = as_array(mask, "mask")
    if flags.dtype != np.bool_:
        raise TypeError(f"mask must be boolean, got {flags.dtype}")
    padded = jnp.pad(flags.ravel(), (0, -flags.size % _MASK_BITS))
    return from_values(jnp.packbits(padded, bitorder="little"))


@jax.named_scope("npu.random.dropout")
def dropped(x: jax.Array, mask: jax.Array, factor: jax.Array | np.float32) -> jax.Array:
    """Multiplies `x` by `factor` where the mask keeps it, and by 0 elsewhere, in float32."""
    return (x.astype(np.float32) * jnp.where(mask, factor, np.float32(0))).astype(x.dtype)
