"""The same bytes as another type, on the host or in JAX."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import AnyArray
from jaxnpu._src.base.memory import from_bytes, to_bytes
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.core.inputs import is_concrete


def reread(data: AnyArray, dtype: np.dtype, sizes: Shape) -> AnyArray:
    """Reads the bytes of `data` as an array of `dtype` and shape `sizes`, which must hold as many bits."""
    if dtype == np.bool_:
        as_bytes = reread(data, np.dtype(np.uint8), sizes)
        if not is_concrete(as_bytes) or np.asarray(as_bytes).max(initial=0) > 1:
            raise ValueError("only bytes known to be 0 or 1 can be reread as bool; bitcast to uint8 instead")
        return as_bytes.astype(dtype)
    if isinstance(data, np.ndarray):
        return from_bytes(to_bytes(data), dtype, sizes)

    # JAX's own view builds complex numbers by arithmetic, which changes infinities and signed zeros.
    # So they are taken apart here, or put together, as pairs of floats.
    if data.dtype.kind == "c":
        data = jnp.stack([data.real, data.imag], axis=-1)
    if dtype.kind == "c":
        pairs = reread(data, jnp.finfo(dtype).dtype, (*sizes, 2))
        return jax.lax.complex(pairs[..., 0], pairs[..., 1])

    # `view` changes only the last axis. The others stay if both shapes have them, and else all are merged.
    leading = sizes[:-1]
    keeps_leading_axes = data.size > 0 and data.shape[: len(leading)] == leading
    rows = data.reshape(*leading, -1) if keeps_leading_axes else data.reshape(-1)
    return rows.view(dtype).reshape(sizes)
