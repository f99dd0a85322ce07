"""From Philox words to values, as the 910B's random unit, the DSA, makes them.

That is hardware, so the steps are those of the goldens in ops-math (random/dsa_*/tests/st). Unlike
the kernels in `transforms.py`, they round a product before they add to it.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.dtypes import is_float
from jaxnpu._src.random.philox.cipher import CipherWords
from jaxnpu._src.random.philox.floats import opaque, rounded_array, rounded_scalar, sine
from jaxnpu._src.random.philox.integers import checked_bounds, default_maxval_on_npu

FLOAT32 = np.dtype(np.float32)
_LEAST_UNIT = np.float32(1e-7)  # of which `Normal` takes the logarithm, since a unit value may be 0


def _unit(word: jax.Array, dtype: np.dtype) -> jax.Array:
    """Makes a float32 in [0, 1) from as many of the word's low bits as `dtype` has in its fraction."""
    bits = jnp.finfo(dtype).nmant
    fraction = word & np.uint32(2**bits - 1)
    return fraction.astype(np.int32).astype(np.float32) * np.float32(2**-bits)


@dataclass(frozen=True)
class Uniform:
    """Scales and shifts a unit value, and rounds to `dtype` after each step. That can give `maxval`.

    Attributes:
      dtype: the type of the values.
      is_shifted: False if `minval` is known to be 0, so that nothing is added.
    """

    dtype: np.dtype
    is_shifted: bool

    def __call__(self, words: CipherWords, minval: jax.Array, maxval: jax.Array) -> jax.Array:
        low = rounded_scalar(minval, self.dtype)
        high = rounded_scalar(maxval, self.dtype)
        value = _unit(words.own(), self.dtype) * rounded_scalar(high - low, self.dtype)
        if self.is_shifted:
            value = rounded_array(value, self.dtype) + low
        return value.astype(self.dtype)


@dataclass(frozen=True)
class Normal:
    """Box and Muller's method, with the lanes paired as in `transforms.Normal`. It always works in float32.

    Attributes:
      dtype: the type that the values are rounded to at the end.
      is_shifted: False if the mean is known to be 0, so that nothing is added.
    """

    dtype: np.dtype
    is_shifted: bool

    def __call__(self, words: CipherWords, mean: jax.Array, std: jax.Array) -> jax.Array:
        radius_word, angle_word = words.pair(later=words.lane >= 2)
        u = _unit(radius_word, FLOAT32)
        turns = _unit(angle_word, FLOAT32)
        angle = rounded_array(turns * np.float32(2 * math.pi), FLOAT32)
        radius = jnp.sqrt(-2 * jnp.log(jnp.maximum(u, _LEAST_UNIT)))
        z = radius * sine(angle, quarter_turns=words.lane & 1)
        value = z * opaque(std)
        if self.is_shifted:
            value = rounded_array(value, FLOAT32) + opaque(mean)
        return value.astype(self.dtype)


@dataclass(frozen=True)
class Exponential:
    """Computes -log(1 - u) / rate. The chip has no such kernel, so torch_npu does it in the tensor's type."""

    dtype: np.dtype

    def __call__(self, words: CipherWords, rate: jax.Array) -> jax.Array:
        u = _unit(words.own(), self.dtype)
        below_one = np.float32(1 - float(jnp.finfo(self.dtype).eps) / 2)  # so that no value is 0
        logarithm = rounded_array(jnp.log(jnp.minimum(1 - u, below_one)), self.dtype)
        factor = opaque(-1 / opaque(rate))
        return (logarithm * factor).astype(self.dtype)


@dataclass(frozen=True)
class AtLeast:
    """Whether a unit value of `dtype` reaches a threshold of that type. This is the bit of a dropout mask."""

    dtype: np.dtype

    def __call__(self, words: CipherWords, threshold: jax.Array) -> jax.Array:
        return _unit(words.own(), self.dtype) >= rounded_scalar(threshold, self.dtype)


@dataclass(frozen=True)
class Integers:
    """Draws a uniform float32 from `low` to `low + count`, and cuts it towards zero."""

    dtype: np.dtype
    low: int
    count: int
    lanes: ClassVar[int] = 4

    @staticmethod
    def between(minval: int | None, maxval: int | None, dtype: np.dtype) -> "Integers":
        if dtype.name in ("uint16", "uint32", "uint64", "int4", "uint4"):
            raise TypeError(
                f"the 910B draws no {dtype}; it takes bool, uint8, int8 to int64, and floating types"
            )
        if maxval is None:
            maxval = default_maxval_on_npu(dtype)
        low, high = checked_bounds(minval, maxval, dtype)
        return Integers(dtype, low=low, count=high - low)

    def __call__(self, words: CipherWords) -> jax.Array:
        low = np.float32(self.low)
        high = np.float32(self.low + self.count)
        width = opaque(jnp.asarray(high - low))
        value = rounded_array(_unit(words.own(), FLOAT32) * width, FLOAT32) + low
        if self.dtype == np.bool_:
            return value > 0.5  # rounded to the nearest, with the tie to zero
        if is_float(self.dtype):
            value = jnp.where(abs(value) < 1, np.float32(0), jnp.trunc(value))  # `trunc` alone can give -0
        return value.astype(self.dtype)
