"""Unsigned 64-bit arithmetic on pairs of 32-bit words, whether or not the caller has x64 mode on."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Word = jax.Array | np.ndarray | np.uint32  # unsigned 32-bit values, traced or known


def _as_word(flag: jax.Array | np.bool_) -> jax.Array:
    return jnp.asarray(flag).astype(jnp.uint32)


def divide(words: jax.Array, divisor: int | jax.Array) -> tuple[jax.Array, jax.Array]:
    """The quotient and the remainder of each word, from a single division."""
    divisor = jnp.broadcast_to(jnp.asarray(divisor, np.uint32), words.shape)
    quotient = lax.div(words, divisor)
    return quotient, words - quotient * divisor


def multiply_wide(a: Word, b: Word) -> "U64":
    """The full product of two words."""
    # `lax.mulhi` would need no 64-bit type, but does not compile for several devices in JAX 0.10.
    with jax.enable_x64():
        product = jnp.asarray(a).astype(np.uint64) * jnp.asarray(b).astype(np.uint64)
        high = (product >> np.uint64(32)).astype(np.uint32)
    return U64(high, jnp.multiply(a, b))


class U64(NamedTuple):
    """Numbers modulo 2^64. Each half is a uint32 array, of JAX or of NumPy.

    The methods call `jnp.add` and the like, since NumPy's own operators warn when a scalar wraps around.
    """

    hi: Any
    lo: Any

    @staticmethod
    def of(value: int | list[int]) -> "U64":
        """Splits a Python integer, or each of a list. A negative one wraps around."""
        wrapped = [each % 2**64 for each in value] if isinstance(value, list) else value % 2**64
        wide = np.array(wrapped, np.uint64)
        return U64(np.asarray(wide >> np.uint64(32), np.uint32), wide.astype(np.uint32))

    @staticmethod
    def widened(word: Word) -> "U64":
        return U64(np.zeros((), np.uint32), word)

    def __int__(self) -> int:
        return int(self.hi) << 32 | int(self.lo)

    def plus(self, other: "U64") -> "U64":
        lo = jnp.add(self.lo, other.lo)
        hi = jnp.add(self.hi, other.hi)
        carry = _as_word(lo < other.lo)
        return U64(hi + carry, lo)

    def minus(self, other: "U64") -> "U64":
        hi = jnp.subtract(self.hi, other.hi)
        borrow = _as_word(self.lo < other.lo)
        return U64(hi - borrow, jnp.subtract(self.lo, other.lo))

    def times(self, other: "U64") -> "U64":
        """The low 64 bits of the product."""
        hi, lo = multiply_wide(self.lo, other.lo)
        return U64(hi + jnp.multiply(self.hi, other.lo) + jnp.multiply(self.lo, other.hi), lo)

    def _times_high(self, other: "U64") -> "U64":
        """The high 64 bits of the product, by long multiplication with words for digits."""
        # The two cross products belong to the same digit. Added one at a time, neither sum can overflow.
        first_cross = multiply_wide(self.hi, other.lo)
        carry = multiply_wide(self.lo, other.lo).hi
        first_cross = first_cross.plus(U64.widened(carry))
        second_cross = multiply_wide(self.lo, other.hi).plus(U64.widened(first_cross.lo))
        top = multiply_wide(self.hi, other.hi)
        return top.plus(U64.widened(first_cross.hi)).plus(U64.widened(second_cross.hi))

    def below(self, other: "U64") -> jax.Array:
        return (self.hi < other.hi) | ((self.hi == other.hi) & (self.lo < other.lo))

    def quarter(self) -> "U64":
        """Divides by 4, rounding down."""
        return U64(self.hi >> 2, self.hi << 30 | self.lo >> 2)

    def modulo(self, modulus: int) -> "U64":
        """The remainder by Barrett's method, which multiplies by a reciprocal instead of dividing.

        With the reciprocal r = 2^64 // modulus, the quotient is about x r // 2^64. Since r was rounded down
        by less than 1, and x is below 2^64, that estimate is exact or one short. One subtraction mends it.

        For example, take 100 in place of 2^64, and 99 modulo 7. Then r is 14, and the estimate is
        99 * 14 // 100 = 13. That leaves 99 - 13 * 7 = 8, which is not below 7, so the remainder is 8 - 7.
        """
        is_power_of_two = modulus & (modulus - 1) == 0
        if is_power_of_two:
            mask = U64.of(modulus - 1)
            return U64(self.hi & mask.hi, self.lo & mask.lo)
        divisor = U64.of(modulus)
        quotient = self._times_high(U64.of(2**64 // modulus))
        rest = self.minus(quotient.times(divisor))
        was_exact = rest.below(divisor)
        mended = rest.minus(divisor)
        return U64(jnp.where(was_exact, rest.hi, mended.hi), jnp.where(was_exact, rest.lo, mended.lo))

    def joined(self) -> jax.Array:
        """Joins the halves into one uint64 array, which needs x64 mode."""
        return jnp.asarray(self.hi, jnp.uint64) << 32 | jnp.asarray(self.lo, jnp.uint64)
