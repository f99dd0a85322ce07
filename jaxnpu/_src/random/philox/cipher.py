"""Philox4x32-10 (Salmon and others, "Parallel random numbers", 2011), with its rounds unrolled."""

import jax.numpy as jnp
import numpy as np

from jaxnpu._src.random.uint64 import U64, Word, multiply_wide

_MULTIPLIERS = (np.uint32(0xD2511F53), np.uint32(0xCD9E8D57))
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def philox(key: U64, counter: U64, subsequence: U64) -> tuple[Word, Word, Word, Word]:
    x0, x1, x2, x3 = counter.lo, counter.hi, subsequence.lo, subsequence.hi
    for round_ in range(10):
        k0, k1 = (
            jnp.add(k, np.uint32(round_ * s % 2**32)) for k, s in zip(key[::-1], _KEY_STEPS, strict=True)
        )
        a, b = multiply_wide(x0, _MULTIPLIERS[0]), multiply_wide(x2, _MULTIPLIERS[1])
        x0, x1, x2, x3 = b.hi ^ x1 ^ k0, b.lo, a.hi ^ x3 ^ k1, a.lo
    return x0, x1, x2, x3
