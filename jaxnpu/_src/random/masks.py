"""Dropout masks as the NPU returns them."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxnpu._src.core.arrays import as_array
from jaxnpu._src.core.tensor import NpuTensor


def pack_mask(mask: Any) -> NpuTensor:
    """A boolean mask as bytes: element i is bit i mod 8 of byte i // 8, padded with zeros to 16 bytes.

    >>> packed = npu.random.pack_mask([True, False, True])
    >>> packed.shape, packed[0].item()
    ((16,), 5)
    """
    flags = as_array(mask, "mask")
    if flags.dtype != np.bool_:
        raise TypeError(f"mask must be boolean, got {flags.dtype}")
    return NpuTensor._of(jnp.packbits(jnp.pad(flags.ravel(), (0, -flags.size % 128)), bitorder="little"))
