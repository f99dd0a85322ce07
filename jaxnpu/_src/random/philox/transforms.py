"""From Philox words to values, as the kernels of ops-math (random/*/op_kernel/arch35) and cuRAND do it."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.random.philox.floats import fused_multiply_add, opaque, rounded, sine
from jaxnpu._src.random.philox.mappings import CipherBlocks


def unit(word: jax.Array) -> jax.Array:
    """A float32 in (0, 1]."""
    return word.astype(np.float32) * np.float32(2**-32) + np.float32(2**-33)


@dataclass(frozen=True)
class Uniform:
    dtype: np.dtype
    from_zero: bool  # minval is 0, so there is no addition to fuse with the multiplication

    def __call__(self, words: CipherBlocks, minval: jax.Array, maxval: jax.Array) -> jax.Array:
        low, high = rounded(minval, self.dtype), rounded(maxval, self.dtype)
        u, width = unit(words.own()), rounded(high - low, self.dtype)
        value = (u * width if self.from_zero else fused_multiply_add(u, width, low)).astype(self.dtype)
        # Compared as bits, since XLA may compare 16-bit values before it rounds them. Zeros have two signs.
        ours, top = (x.view(f"uint{8 * self.dtype.itemsize}") for x in (value, high.astype(self.dtype)))
        return jnp.where((ours == top) | ((ours | top) << 1 == 0), low.astype(self.dtype), value)


@dataclass(frozen=True)
class Normal:
    dtype: np.dtype
    centred: bool  # the mean is 0
    ascend: bool = False  # the 950 and CUDA round the angle differently

    def __call__(self, words: CipherBlocks, mean: jax.Array, std: jax.Array) -> jax.Array:
        """Box and Muller's method on a pair of words: the sine for one lane, the cosine for the other."""
        first, second = words.pair(words.lane >= 2)
        step = np.float32(2 * math.pi) * np.float32(2**-32)
        if self.ascend:
            angle = unit(second) * np.float32(2 * math.pi)
        else:
            angle = second.astype(np.float32) * step + step / 2
        angle = jnp.maximum(angle, 0)  # rounds it here, whatever follows
        z = jnp.sqrt(-2 * jnp.log(unit(first))) * sine(angle, words.lane & 1)
        mean, std = opaque(mean), opaque(std)
        return (z * std + mean if self.centred else fused_multiply_add(z, std, mean)).astype(self.dtype)


@dataclass(frozen=True)
class Exponential:
    dtype: np.dtype

    def __call__(self, words: CipherBlocks, rate: jax.Array) -> jax.Array:
        u, least = unit(words.own()), np.float32(2**-24)
        return (opaque(-1 / opaque(rate)) * jnp.where(u >= 1 - least, -least, jnp.log(u))).astype(self.dtype)


@dataclass(frozen=True)
class Below:
    """Whether the unit value lies below `p`, or at it too."""

    inclusive: bool

    def __call__(self, words: CipherBlocks, p: jax.Array) -> jax.Array:
        u, p = unit(words.own()), p.astype(np.float32)
        return u <= p if self.inclusive else u < p
