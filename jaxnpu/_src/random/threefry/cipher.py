"""Threefry2x32-20 (Salmon and others, "Parallel random numbers", 2011).

The rounds are unrolled, so that XLA fuses a whole draw into one pass with no scratch memory.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.random.uint64 import Word

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)


def threefry(k0: Word, k1: Word, x0: Word, x1: Word) -> tuple[jax.Array, jax.Array]:
    keys = (k0, k1, k0 ^ k1 ^ _PARITY)
    x0, x1 = jnp.add(x0, k0), jnp.add(x1, k1)
    for injection in range(1, 6):
        for bits in _ROTATIONS[(injection - 1) % 2]:
            x0 = x0 + x1
            x1 = (x1 << bits | x1 >> (32 - bits)) ^ x0
        x0, x1 = x0 + keys[injection % 3], x1 + jnp.add(keys[(injection + 1) % 3], np.uint32(injection))
    return x0, x1
