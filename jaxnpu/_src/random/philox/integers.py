"""Philox's integers: a remainder of one word or of two, with no rejection (random/stateless_random)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.dtypes import is_float, is_integer
from jaxnpu._src.base.shapes import as_int
from jaxnpu._src.core.inputs import narrowed
from jaxnpu._src.random.philox.mappings import CipherBlocks
from jaxnpu._src.random.uint64 import U64, divide


@dataclass(frozen=True)
class Integers:
    """`low` plus a remainder by `count`. Each value takes 64 random bits where `lanes` is 2."""

    dtype: np.dtype
    low: int
    count: int
    lanes: int

    @staticmethod
    def between(minval: int | None, maxval: int | None, dtype: np.dtype) -> "Integers":
        """As PyTorch's own `random_`, whose open range includes the largest value."""
        if minval is None and maxval is None:
            return Integers(dtype, 0, largest(dtype) + 1, 2 if dtype.itemsize == 8 else 4)
        if maxval is None and minval == -(2**63) == _limits(dtype)[0]:
            return Integers(dtype, 0, 2**64, 2)
        low, high = checked_bounds(minval, largest(dtype) + 1 if maxval is None else maxval, dtype)
        return Integers(dtype, low, high - low, 2 if high - low >= 2**28 else 4)

    @staticmethod
    def between_on_950(minval: int | None, maxval: int | None, dtype: np.dtype) -> "Integers":
        is_open = maxval is None and minval is not None
        return Integers.between(minval, open_bound_on_npu(dtype) if is_open else maxval, dtype)

    def wide(self, words: CipherBlocks) -> U64:
        if self.lanes == 2:
            rest = words.pair(words.lane == 1).modulo(self.count)
        else:
            rest = U64.widened(divide(words.own(), self.count)[1] if self.count < 2**32 else words.own())
        return rest.plus(U64.of(self.low))

    def __call__(self, words: CipherBlocks) -> jax.Array:
        wide = self.wide(words)
        if self.dtype.itemsize == 8 or (is_float(self.dtype) and narrowed(np.int64) == np.int64):
            signed = wide.joined().view(np.int64)
        else:
            signed = wide.lo.view(np.int32)
        return (signed.astype(np.float32) if is_float(self.dtype) else signed).astype(self.dtype)


def largest(dtype: np.dtype) -> int:
    """The largest integer of an open range: a floating type's is where its integers stop being exact."""
    most = _limits(dtype)[1]
    return 2 ** (jnp.finfo(dtype).nmant + 1) if is_float(dtype) else most


def open_bound_on_npu(dtype: np.dtype) -> int:
    """What torch_npu takes for a missing upper bound. It leaves out an integer type's largest value."""
    return largest(dtype) + is_float(dtype)


def checked_bounds(minval: int | None, maxval: int, dtype: np.dtype) -> tuple[int, int]:
    least, most = _limits(dtype)
    low, high = 0 if minval is None else as_int(minval, "minval"), as_int(maxval, "maxval")
    if low >= high:
        raise ValueError(f"minval must be below maxval, got {low} and {high}")
    if low < least or high - 1 > most:
        raise ValueError(f"[{low}, {high}) does not fit {dtype}, for which the draw takes {least} to {most}")
    return _moved_inward(low, high, dtype) if is_float(dtype) else (low, high)


def _limits(dtype: np.dtype) -> tuple[int, int]:
    if dtype == np.bool_:
        return 0, 1
    if is_integer(dtype):
        return int(jnp.iinfo(dtype).min), int(jnp.iinfo(dtype).max)
    if dtype.name not in ("float32", "float16", "bfloat16"):
        raise TypeError(f"dtype must be an integer type, bool, float32, float16 or bfloat16, got {dtype}")
    least, most = _limits(narrowed(np.int64))
    limit = int(float(jnp.finfo(dtype).max))  # without float(), a bfloat16 overflows in ml_dtypes 0.5
    return max(least, -limit), min(most, limit)


def _moved_inward(low: int, high: int, dtype: np.dtype) -> tuple[int, int]:
    """Bounds between which rounding to a floating type cannot leave the interval."""

    def nearest(value: int) -> int:
        return int(np.float32(value).astype(dtype))

    def spacing(value: int) -> int:
        return 2 ** (abs(value).bit_length() - 1 - jnp.finfo(dtype).nmant)

    start = nearest(low + 1) + spacing(low + 1) if nearest(low + 1) < low else low
    stop = nearest(high - 1) - spacing(high - 1) if nearest(high - 1) >= high else high
    if start >= stop:
        raise ValueError(f"[{low}, {high}) is too narrow for the spacing of {dtype} there")
    return start, stop
