"""From Philox words to values, as the kernels of ops-math (random/*/op_kernel/arch35) and cuRAND do it.

Each transform computes in float32 and then rounds to its `dtype`. Its parameters are float32 scalars.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.random.philox.cipher import CipherWords
from jaxnpu._src.random.philox.floats import as_bits, fused_multiply_add, opaque, rounded_scalar, sine

_TWO_PI = np.float32(2 * math.pi)
_GAP_BELOW_ONE = np.float32(2**-24)  # from 1 down to the next float32


def _unit(word: jax.Array) -> jax.Array:
    """Scales a word to a float32 in (0, 1]: the middle of its own 2^-32 of that interval, rounded."""
    return word.astype(np.float32) * np.float32(2**-32) + np.float32(2**-33)


@dataclass(frozen=True)
class Uniform:
    """Scales and shifts a unit value. A result that equals `maxval` is replaced by `minval`.

    Attributes:
      dtype: the type of the values.
      is_shifted: False if `minval` is known to be 0, which saves emulating the multiply-add.
    """

    dtype: np.dtype
    is_shifted: bool

    def __call__(self, words: CipherWords, minval: jax.Array, maxval: jax.Array) -> jax.Array:
        low = rounded_scalar(minval, self.dtype)
        high = rounded_scalar(maxval, self.dtype)
        u = _unit(words.own())
        width = rounded_scalar(high - low, self.dtype)
        value = fused_multiply_add(u, width, low) if self.is_shifted else u * width
        value = value.astype(self.dtype)
        return jnp.where(_equal_as_stored(value, high.astype(self.dtype)), low.astype(self.dtype), value)


def _equal_as_stored(a: jax.Array, b: jax.Array) -> jax.Array:
    """Compares floats by their bits, since XLA may compare 16-bit values before it rounds them."""
    a_bits = as_bits(a)
    b_bits = as_bits(b)
    same_bits = a_bits == b_bits
    both_zero = (a_bits | b_bits) << 1 == 0  # the shift drops the signs
    return same_bits | both_zero


@dataclass(frozen=True)
class Normal:
    """Box and Muller's method. Two neighbouring lanes share a radius and an angle, from their two words.

    The even lane takes the sine of that angle, and the odd lane its cosine.

    Attributes:
      dtype: the type of the values.
      is_shifted: False if the mean is known to be 0, which saves emulating the multiply-add.
      on_950: whether the angle is rounded as on the 950, and not as on CUDA.
    """

    dtype: np.dtype
    is_shifted: bool
    on_950: bool = False

    def __call__(self, words: CipherWords, mean: jax.Array, std: jax.Array) -> jax.Array:
        radius_word, angle_word = words.pair(later=words.lane >= 2)
        angle = self._angle(angle_word)
        radius = jnp.sqrt(-2 * jnp.log(_unit(radius_word)))
        z = radius * sine(angle, quarter_turns=words.lane & 1)
        mean = opaque(mean)
        std = opaque(std)
        # Adding a mean of 0 is exact, fused or not. It only turns a -0 into 0.
        value = fused_multiply_add(z, std, mean) if self.is_shifted else z * std + mean
        return value.astype(self.dtype)

    def _angle(self, word: jax.Array) -> jax.Array:
        if self.on_950:
            angle = _unit(word) * _TWO_PI
        else:
            step = _TWO_PI * np.float32(2**-32)
            angle = word.astype(np.float32) * step + step / 2
        return jnp.maximum(angle, 0)  # changes no value, but keeps the product from fusing with what follows


@dataclass(frozen=True)
class Exponential:
    """Computes -log(u) / rate for a unit value u. The logarithm is kept below 0, so no value is 0."""

    dtype: np.dtype

    def __call__(self, words: CipherWords, rate: jax.Array) -> jax.Array:
        u = _unit(words.own())
        factor = opaque(-1 / opaque(rate))
        logarithm = jnp.where(u >= 1 - _GAP_BELOW_ONE, -_GAP_BELOW_ONE, jnp.log(u))
        return (factor * logarithm).astype(self.dtype)


@dataclass(frozen=True)
class Below:
    """Whether the unit value lies below `p`, or also at it if `inclusive`. `p` may be an array."""

    inclusive: bool

    def __call__(self, words: CipherWords, p: jax.Array) -> jax.Array:
        u = _unit(words.own())
        p = p.astype(np.float32)
        return u <= p if self.inclusive else u < p
