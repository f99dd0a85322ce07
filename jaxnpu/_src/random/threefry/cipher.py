"""Threefry2x32-20 (Salmon and others, "Parallel random numbers", 2011).

The rounds are unrolled, so that XLA fuses a whole draw into one pass with no scratch memory.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.random.uint64 import Word

# Twenty rounds come in five groups of four. The groups take turns with these two lists.
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_GROUPS = 5
_PARITY = np.uint32(0x1BD11BDA)


def threefry(k0: Word, k1: Word, x0: Word, x1: Word) -> tuple[jax.Array, jax.Array]:
    """Enciphers the counter (x0, x1) with the key (k0, k1). All four broadcast against each other."""
    keys = (k0, k1, k0 ^ k1 ^ _PARITY)
    x0 = jnp.add(x0, k0)
    x1 = jnp.add(x1, k1)
    for group in range(1, _GROUPS + 1):
        for bits in _ROTATIONS[(group - 1) % 2]:
            x0 = x0 + x1
            x1 = _rotate_left(x1, bits) ^ x0
        # The key is mixed in again after each group.
        x0 = x0 + keys[group % 3]
        x1 = x1 + jnp.add(keys[(group + 1) % 3], np.uint32(group))
    return x0, x1


def _rotate_left(word: jax.Array, bits: int) -> jax.Array:
    return word << bits | word >> (32 - bits)
