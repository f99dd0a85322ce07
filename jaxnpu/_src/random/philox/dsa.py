"""From Philox words to values, as the 910B's random unit, the DSA, makes them.

That is hardware, so the steps are those of the goldens in ops-math (random/dsa_*/tests/st).
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.dtypes import is_float
from jaxnpu._src.random.philox.floats import opaque, rounded, settled, sine
from jaxnpu._src.random.philox.integers import checked_bounds, open_bound_on_npu
from jaxnpu._src.random.philox.mappings import CipherBlocks

FLOAT32 = np.dtype(np.float32)


def unit(word: jax.Array, dtype: np.dtype) -> jax.Array:
    """A float32 in [0, 1), from as many low bits as `dtype` has in its fraction."""
    bits = jnp.finfo(dtype).nmant
    return (word & np.uint32(2**bits - 1)).astype(np.int32).astype(np.float32) * np.float32(2**-bits)


@dataclass(frozen=True)
class Uniform:
    dtype: np.dtype
    from_zero: bool

    def __call__(self, words: CipherBlocks, minval: jax.Array, maxval: jax.Array) -> jax.Array:
        low, high = rounded(minval, self.dtype), rounded(maxval, self.dtype)
        scaled = unit(words.own(), self.dtype) * rounded(high - low, self.dtype)
        return (scaled if self.from_zero else settled(scaled, self.dtype) + low).astype(self.dtype)


@dataclass(frozen=True)
class Normal:
    """Always drawn in float32."""

    dtype: np.dtype
    centred: bool

    def __call__(self, words: CipherBlocks, mean: jax.Array, std: jax.Array) -> jax.Array:
        u, v = (unit(word, FLOAT32) for word in words.pair(words.lane >= 2))
        angle = settled(v * np.float32(2 * math.pi), FLOAT32)
        z = jnp.sqrt(-2 * jnp.log(jnp.maximum(u, np.float32(1e-7)))) * sine(angle, words.lane & 1)
        scaled = z * opaque(std)
        return (scaled if self.centred else settled(scaled, FLOAT32) + opaque(mean)).astype(self.dtype)


@dataclass(frozen=True)
class Exponential:
    """The chip has no such kernel. torch_npu works it out from a uniform draw, in the tensor's type."""

    dtype: np.dtype

    def __call__(self, words: CipherBlocks, rate: jax.Array) -> jax.Array:
        below_one = np.float32(1 - float(jnp.finfo(self.dtype).eps) / 2)
        logarithm = jnp.log(jnp.minimum(1 - unit(words.own(), self.dtype), below_one))
        return (settled(logarithm, self.dtype) * opaque(-1 / opaque(rate))).astype(self.dtype)


@dataclass(frozen=True)
class AtLeast:
    """Whether a uniform value of `dtype` reaches a threshold of that type: the bit of a dropout mask."""

    dtype: np.dtype

    def __call__(self, words: CipherBlocks, threshold: jax.Array) -> jax.Array:
        return unit(words.own(), self.dtype) >= rounded(threshold, self.dtype)


@dataclass(frozen=True)
class Integers:
    """A uniform float32, cut towards zero."""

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
        low, high = checked_bounds(minval, open_bound_on_npu(dtype) if maxval is None else maxval, dtype)
        return Integers(dtype, low, high - low)

    def __call__(self, words: CipherBlocks) -> jax.Array:
        low, high = np.float32(self.low), np.float32(self.low + self.count)
        width = opaque(jnp.asarray(high - low))
        value = settled(unit(words.own(), FLOAT32) * width, FLOAT32) + low
        if self.dtype == np.bool_:
            return value > 0.5  # rounded to the nearest, with the tie to zero
        if is_float(self.dtype):
            value = jnp.where(abs(value) < 1, np.float32(0), jnp.trunc(value))
        return value.astype(self.dtype)
