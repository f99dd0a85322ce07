"""The same bytes as another type, on the host or in JAX."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.core.arrays import is_concrete
from jaxnpu._src.layout import nibbles
from jaxnpu._src.layout.namespaces import Array
from jaxnpu._src.layout.shapes import Shape


def reread(data: Array, dtype: np.dtype, sizes: Shape) -> Array:
    """`data` as an array of `dtype` and shape `sizes`, which must hold as many bits."""
    if dtype == np.bool_:
        octets = reread(data, np.dtype(np.uint8), sizes)
        if not is_concrete(octets) or np.asarray(octets).max(initial=0) > 1:
            raise ValueError("only bytes known to be 0 or 1 can be reread as bool; bitcast to uint8 instead")
        return octets.astype(dtype)
    if isinstance(data, np.ndarray):
        return nibbles.from_bytes(nibbles.to_bytes(data), dtype, sizes)
    # JAX's own view builds complex numbers by arithmetic, which changes infinities and signed zeros.
    if data.dtype.kind == "c":
        data = jnp.stack([data.real, data.imag], axis=-1)
    if dtype.kind == "c":
        pairs = reread(data, jnp.finfo(dtype).dtype, (*sizes, 2))
        return jax.lax.complex(pairs[..., 0], pairs[..., 1])
    kept = max(len(sizes) - 1, 0) if data.shape[: len(sizes) - 1] == sizes[:-1] and data.size else 0
    rows = data.reshape(*sizes[:kept], -1)
    return rows.view(dtype).reshape(sizes)
