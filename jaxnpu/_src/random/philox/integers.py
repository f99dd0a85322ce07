"""Philox's integers: a remainder of one word or of two, with no rejection (random/stateless_random)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.dtypes import is_float, is_integer
from jaxnpu._src.base.shapes import as_int
from jaxnpu._src.core.inputs import narrowed
from jaxnpu._src.random.philox.cipher import CipherWords
from jaxnpu._src.random.uint64 import U64, divide

FLOAT_TYPES = ("float32", "float16", "bfloat16")  # for which the streams are modelled
_WIDE_RANGE = 2**28  # from this many outcomes on, a value takes 64 random bits, to keep the bias small


@dataclass(frozen=True)
class Integers:
    """The transform `low + bits % count`.

    Attributes:
      dtype: the type of the values, which may be a floating one.
      low: the least value.
      count: how many values there are.
      lanes: 4 if `bits` is one word, and 2 if it is two.
    """

    dtype: np.dtype
    low: int
    count: int
    lanes: int

    @staticmethod
    def between(minval: int | None, maxval: int | None, dtype: np.dtype) -> "Integers":
        """Reads the bounds as PyTorch's `random_` does. With no `maxval`, the largest value is included."""
        if minval is None and maxval is None:
            return Integers(dtype, low=0, count=_largest(dtype) + 1, lanes=2 if dtype.itemsize == 8 else 4)
        is_all_of_int64 = maxval is None and minval == -(2**63) and minval == _limits(dtype)[0]
        if is_all_of_int64:  # the bits are taken as they are, with nothing added
            return Integers(dtype, low=0, count=2**64, lanes=2)
        if maxval is None:
            maxval = _largest(dtype) + 1
        low, high = checked_bounds(minval, maxval, dtype)
        count = high - low
        return Integers(dtype, low=low, count=count, lanes=2 if count >= _WIDE_RANGE else 4)

    @staticmethod
    def between_on_950(minval: int | None, maxval: int | None, dtype: np.dtype) -> "Integers":
        """Reads the bounds as torch_npu does, which fills in a missing `maxval` if there is a `minval`."""
        if maxval is None and minval is not None:
            maxval = default_maxval_on_npu(dtype)
        return Integers.between(minval, maxval, dtype)

    def wide(self, words: CipherWords) -> U64:
        """The values as 64-bit numbers, with the negative ones in two's complement."""
        if self.lanes == 2:
            rest = words.pair(later=words.lane == 1).modulo(self.count)
        elif self.count < 2**32:
            _, remainder = divide(words.own(), self.count)
            rest = U64.widened(remainder)
        else:
            rest = U64.widened(words.own())
        return rest.plus(U64.of(self.low))

    def __call__(self, words: CipherWords) -> jax.Array:
        wide = self.wide(words)
        # The range of a floating type may pass 32 bits, but only in x64 mode: see `_limits`.
        needs_64_bits = self.dtype.itemsize == 8 or (is_float(self.dtype) and narrowed(np.int64) == np.int64)
        values = wide.joined().view(np.int64) if needs_64_bits else wide.lo.view(np.int32)
        if is_float(self.dtype):
            values = values.astype(np.float32)  # a 16-bit type is reached through this, and so rounds twice
        return values.astype(self.dtype)


def default_maxval_on_npu(dtype: np.dtype) -> int:
    """What torch_npu takes for a missing upper bound. It leaves out an integer type's largest value."""
    largest = _largest(dtype)
    return largest + 1 if is_float(dtype) else largest


def checked_bounds(minval: int | None, maxval: int, dtype: np.dtype) -> tuple[int, int]:
    """The interval [low, high) that is drawn from. For a floating type it may be narrower than was asked."""
    least, most = _limits(dtype)
    low = 0 if minval is None else as_int(minval, "minval")
    high = as_int(maxval, "maxval")
    if low >= high:
        raise ValueError(f"minval must be below maxval, got {low} and {high}")
    if low < least or high - 1 > most:
        raise ValueError(f"[{low}, {high}) does not fit {dtype}, for which the draw takes {least} to {most}")
    return _moved_inward(low, high, dtype) if is_float(dtype) else (low, high)


def _largest(dtype: np.dtype) -> int:
    """The largest value of a draw with no upper bound. A floating type stops where it would skip integers."""
    _, most = _limits(dtype)  # which also refuses the other types
    return 2 ** (jnp.finfo(dtype).nmant + 1) if is_float(dtype) else most


def _limits(dtype: np.dtype) -> tuple[int, int]:
    """The least and the greatest value that the bounds may include."""
    if dtype == np.bool_:
        return 0, 1
    if is_integer(dtype):
        return int(jnp.iinfo(dtype).min), int(jnp.iinfo(dtype).max)
    if dtype.name not in FLOAT_TYPES:
        raise TypeError(f"dtype must be an integer type, bool, float32, float16 or bfloat16, got {dtype}")
    # Floats are drawn as JAX's widest integers, and so must fit those too.
    least, most = _limits(narrowed(np.int64))
    limit = int(float(jnp.finfo(dtype).max))  # without float(), a bfloat16 overflows in ml_dtypes 0.5
    return max(least, -limit), min(most, limit)


def _moved_inward(low: int, high: int, dtype: np.dtype) -> tuple[int, int]:
    """Narrows [low, high) as PyTorch does, where rounding to a floating type would leave that interval.

    For example, float16 has only the even integers above 2048, and rounds 2059 to 2060. So a `high` of 2060
    becomes the float before it, 2058.
    """

    def nearest(value: int) -> int:
        return int(np.float32(value).astype(dtype))

    def spacing(value: int) -> int:
        exponent = abs(value).bit_length() - 1
        return 2 ** (exponent - jnp.finfo(dtype).nmant)

    start = low
    if nearest(low + 1) < low:  # PyTorch looks at `low + 1`, so `low` itself can still round down
        start = nearest(low + 1) + spacing(low + 1)
    stop = high
    if nearest(high - 1) >= high:
        stop = nearest(high - 1) - spacing(high - 1)
    if start >= stop:
        raise ValueError(f"[{low}, {high}) is too narrow for the spacing of {dtype} there")
    return start, stop
