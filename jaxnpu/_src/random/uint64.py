"""Unsigned 64-bit arithmetic on pairs of 32-bit words, whether or not the caller has x64 mode on."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

Word = jax.Array | np.ndarray | np.uint32  # unsigned 32-bit values, traced or known


def _u32(x: Word | np.bool_) -> jax.Array:
    return jnp.asarray(x).astype(jnp.uint32)


def multiply_wide(a: Word, b: Word) -> "U64":
    """The full product of two 32-bit words. `lax.mulhi` does not compile for several devices in JAX 0.10."""
    with jax.enable_x64():
        product = jnp.asarray(a).astype(np.uint64) * jnp.asarray(b).astype(np.uint64)
        high = (product >> np.uint64(32)).astype(np.uint32)
    return U64(high, jnp.multiply(a, b))


class U64(NamedTuple):
    """Numbers modulo 2^64. Each half is a uint32 array."""

    hi: Any
    lo: Any

    @staticmethod
    def of(value: int | list[int]) -> "U64":
        wide = np.array([v % 2**64 for v in value] if isinstance(value, list) else value % 2**64, np.uint64)
        return U64(np.asarray(wide >> np.uint64(32), np.uint32), wide.astype(np.uint32))

    @staticmethod
    def widened(word: Word) -> "U64":
        return U64(np.zeros((), np.uint32), word)

    def __int__(self) -> int:
        return int(self.hi) << 32 | int(self.lo)

    def plus(self, other: "U64") -> "U64":
        lo = jnp.add(self.lo, other.lo)
        return U64(jnp.add(self.hi, other.hi) + _u32(lo < other.lo), lo)

    def minus(self, other: "U64") -> "U64":
        return U64(
            jnp.subtract(self.hi, other.hi) - _u32(self.lo < other.lo), jnp.subtract(self.lo, other.lo)
        )

    def times(self, other: "U64") -> "U64":
        hi, lo = multiply_wide(self.lo, other.lo)
        return U64(hi + jnp.multiply(self.hi, other.lo) + jnp.multiply(self.lo, other.hi), lo)

    def below(self, other: "U64") -> jax.Array:
        return (self.hi < other.hi) | ((self.hi == other.hi) & (self.lo < other.lo))

    def quarter(self) -> "U64":
        return U64(self.hi >> 2, self.hi << 30 | self.lo >> 2)

    def modulo(self, modulus: int) -> "U64":
        """The remainder by Barrett's method, whose estimate of the quotient is at most one short."""
        if modulus & (modulus - 1) == 0:
            mask = U64.of(modulus - 1)
            return U64(self.hi & mask.hi, self.lo & mask.lo)
        inverse, divisor = U64.of(2**64 // modulus), U64.of(modulus)
        middle = multiply_wide(self.hi, inverse.lo).plus(U64.widened(multiply_wide(self.lo, inverse.lo).hi))
        other = multiply_wide(self.lo, inverse.hi).plus(U64.widened(middle.lo))
        quotient = multiply_wide(self.hi, inverse.hi).plus(U64.widened(middle.hi)).plus(U64.widened(other.hi))
        rest = self.minus(quotient.times(divisor))
        done, less = rest.below(divisor), rest.minus(divisor)
        return U64(jnp.where(done, rest.hi, less.hi), jnp.where(done, rest.lo, less.lo))

    def joined(self) -> jax.Array:
        """As uint64, which needs x64 mode."""
        return jnp.asarray(self.hi, jnp.uint64) << 32 | jnp.asarray(self.lo, jnp.uint64)
