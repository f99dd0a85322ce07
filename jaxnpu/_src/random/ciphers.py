"""Threefry2x32-20 and Philox4x32-10 (Salmon and others, "Parallel random numbers", 2011).

The rounds are unrolled, so that XLA fuses a whole draw into one pass with no scratch memory.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxnpu._src.random.words import U64, multiply_wide

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)
_MULTIPLIERS = (np.uint32(0xD2511F53), np.uint32(0xCD9E8D57))
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def threefry(k0: Any, k1: Any, x0: Any, x1: Any) -> tuple[Any, Any]:
    keys = (k0, k1, k0 ^ k1 ^ _PARITY)
    x0, x1 = jnp.add(x0, k0), jnp.add(x1, k1)
    for injection in range(1, 6):
        for bits in _ROTATIONS[(injection - 1) % 2]:
            x0 = x0 + x1
            x1 = (x1 << bits | x1 >> (32 - bits)) ^ x0
        x0, x1 = x0 + keys[injection % 3], x1 + jnp.add(keys[(injection + 1) % 3], np.uint32(injection))
    return x0, x1


def philox(key: U64, counter: U64, subsequence: U64) -> tuple[Any, Any, Any, Any]:
    x0, x1, x2, x3 = counter.lo, counter.hi, subsequence.lo, subsequence.hi
    for round_ in range(10):
        k0, k1 = (
            jnp.add(k, np.uint32(round_ * s % 2**32)) for k, s in zip(key[::-1], _KEY_STEPS, strict=True)
        )
        a, b = multiply_wide(x0, _MULTIPLIERS[0]), multiply_wide(x2, _MULTIPLIERS[1])
        x0, x1, x2, x3 = b.hi ^ x1 ^ k0, b.lo, a.hi ^ x3 ^ k1, a.lo
    return x0, x1, x2, x3
