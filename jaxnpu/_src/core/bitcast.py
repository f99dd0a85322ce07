"""The same bytes as another type, on the host or in JAX."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import AnyArray
from jaxnpu._src.base.memory import from_bytes, to_bytes
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.core.inputs import is_concrete


def reread(data: AnyArray, dtype: np.dtype, sizes: Shape) -> AnyArray:
    """`data` as an array of `dtype` and shape `sizes`, which must hold as many bits."""
    if dtype == np.bool_:
        octets = reread(data, np.dtype(np.uint8), sizes)
        if not is_concrete(octets) or np.asarray(octets).max(initial=0) > 1:
            raise ValueError("only bytes known to be 0 or 1 can be reread as bool; bitcast to uint8 instead")
        return octets.astype(dtype)
    if isinstance(data, np.ndarray):
        return from_bytes(to_bytes(data), dtype, sizes)
    # JAX's own view builds complex numbers by arithmetic, which changes infinities and signed zeros.
    if data.dtype.kind == "c":
        data = jnp.stack([data.real, data.imag], axis=-1)
    if dtype.kind == "c":
        pairs = reread(data, jnp.finfo(dtype).dtype, (*sizes, 2))
        return jax.lax.complex(pairs[..., 0], pairs[..., 1])
    kept = max(len(sizes) - 1, 0) if data.shape[: len(sizes) - 1] == sizes[:-1] and data.size else 0
    rows = data.reshape(*sizes[:kept], -1)
    return rows.view(dtype).reshape(sizes)
