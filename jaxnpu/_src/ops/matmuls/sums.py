"""The sums of products that the card's cube unit forms: in int32 for integers, and else in float32."""

import functools
import importlib
import math
from types import ModuleType

import numpy as np

from jaxnpu._src.base.arrays import AnyArray, is_jax, is_tensor
from jaxnpu._src.base.shapes import Shape

# A product of two int8 values is at most 2^14, and float32 holds every integer up to 2^24.
_EXACT_TERMS = 1024


def sum_type(dtype: np.dtype) -> np.dtype:
    """The type in which products of this type are summed."""
    return np.dtype(np.int32 if dtype == np.int8 else np.float32)


def product(x: AnyArray, w: AnyArray) -> AnyArray:
    """`x @ w`, not yet rounded.

    Args:
      x: [..., M, K], in int8 or a floating type.
      w: [..., K, N], in int8 if `x` is, and else in any floating type. It may be a tensor with JAX's data.
    """
    if is_jax(x) or is_jax(w) or is_tensor(w):
        return _in_jax().product(x, w)
    if w.ndim == 2 and x.ndim > 2:  # NumPy would make a small product for each matrix of `x`
        return product(as_rows(x), w).reshape(*x.shape[:-1], w.shape[-1])

    def in_float32(terms: slice) -> np.ndarray:
        return x[..., terms].astype(np.float32, copy=False) @ w[..., terms, :].astype(np.float32, copy=False)

    if x.dtype != np.int8:
        return in_float32(slice(None))
    # NumPy's product of integers is hundreds of times slower than that of floats.
    sums = in_float32(slice(_EXACT_TERMS)).astype(np.int32)
    for start in range(_EXACT_TERMS, x.shape[-1], _EXACT_TERMS):
        sums += in_float32(slice(start, start + _EXACT_TERMS)).astype(np.int32)
    return sums


def batch_shape(x: AnyArray, w: AnyArray, names: str) -> Shape:
    """The axes of a product before its last two. `names` are those of the operands, for the error."""
    try:
        return np.broadcast_shapes(x.shape[:-2], w.shape[:-2])
    except ValueError:
        raise ValueError(
            f"the batch axes of {names} must broadcast, got shapes {list(x.shape)} and {list(w.shape)}"
        ) from None


def as_rows(x: AnyArray) -> AnyArray:
    """A matrix with the rows of all of a batch."""
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


@functools.cache
def _in_jax() -> ModuleType:
    return importlib.import_module("jaxnpu._src.ops.matmuls.sums_xla")
