"""Philox4x32-10 (Salmon and others, "Parallel random numbers", 2011), with its rounds unrolled."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.random.uint64 import U64, Word, multiply_wide

_ROUNDS = 10
_MULTIPLIERS = (np.uint32(0xD2511F53), np.uint32(0xCD9E8D57))
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)  # what each round adds to the two words of the key


def philox(key: U64, counter: U64, subsequence: U64) -> tuple[Word, Word, Word, Word]:
    """One call of the cipher, for each element of the arguments, which broadcast against each other.

    Its input has 128 bits. As in cuRAND, the low half is called the counter, and the high the subsequence.
    """
    x0, x1, x2, x3 = counter.lo, counter.hi, subsequence.lo, subsequence.hi
    for round_ in range(_ROUNDS):
        k0 = jnp.add(key.lo, np.uint32(round_ * _KEY_STEPS[0] % 2**32))
        k1 = jnp.add(key.hi, np.uint32(round_ * _KEY_STEPS[1] % 2**32))
        first = multiply_wide(x0, _MULTIPLIERS[0])
        second = multiply_wide(x2, _MULTIPLIERS[1])
        x0 = second.hi ^ x1 ^ k0
        x1 = second.lo
        x2 = first.hi ^ x3 ^ k1
        x3 = first.lo
    return x0, x1, x2, x3


class CipherWords(NamedTuple):
    """The random bits of each element of a draw. All five arrays broadcast to the draw's shape.

    Attributes:
      of_call: the four words of the cipher call that serves the element.
      lane: which of that call's elements it is: 0 to 3, or 0 to 1 where a value takes 64 bits.
    """

    of_call: tuple[Word, Word, Word, Word]
    lane: jax.Array

    def own(self) -> jax.Array:
        """The word in each element's lane, where a call has four lanes."""
        even, odd = self.pair(later=self.lane >= 2)
        return jnp.where(self.lane & 1, odd, even)

    def pair(self, *, later: jax.Array) -> U64:
        """Words 2 and 3 where `later` is true, and words 0 and 1 elsewhere. The first is the high half."""
        w0, w1, w2, w3 = self.of_call
        return U64(jnp.where(later, w2, w0), jnp.where(later, w3, w1))
