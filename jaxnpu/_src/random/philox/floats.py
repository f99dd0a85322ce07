"""float32 arithmetic whose roundings do not depend on what XLA fuses or folds.

A draw must give the same bits eagerly and under any `jit`. But XLA merges constants and drops pairs of
conversions, and on some processors it turns a product and a sum into a multiply-add, which rounds once
instead of twice. With these functions, a transform says exactly where the device rounds.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_TOP_12_BITS = np.uint32(0xFFFFF000)  # of a float32's significand, with its sign and exponent
_LEAST_SUBNORMAL = 1  # as the bits of a float32
# The sum of these is pi / 2. The first two have few bits, so that their small multiples are exact.
_HALF_PI = (1.5703125, 4.837512969970703e-04, 7.549790126404332e-08)


def opaque(x: jax.Array) -> jax.Array:
    """Hides a scalar from XLA's simplifier."""
    return lax.optimization_barrier(x)


def rounded_scalar(x: jax.Array, dtype: np.dtype) -> jax.Array:
    """Rounds a float32 scalar to `dtype`, and gives it as a float32 again."""
    narrow = opaque(x.astype(dtype))
    return opaque(narrow.astype(np.float32))


def rounded_array(x: jax.Array, dtype: np.dtype) -> jax.Array:
    """Rounds a float32 array to `dtype`, and gives it as float32 that no later sum can fuse with a product.

    A barrier would cut the draw into two passes. So the bits go through a select that changes nothing: it
    flushes the least subnormal, as XLA has done already. No compiler can prove that it is idle.
    """
    bits = as_bits(x.astype(dtype))
    bits = jnp.where(as_bits(x) == _LEAST_SUBNORMAL, jnp.zeros_like(bits), bits)
    return bits.view(dtype).astype(np.float32)


def as_bits(x: jax.Array) -> jax.Array:
    """Reads floats as unsigned integers of the same width."""
    return x.view(f"uint{8 * x.dtype.itemsize}")


def fused_multiply_add(a: jax.Array, b: jax.Array, c: jax.Array) -> jax.Array:
    """Computes a b + c with one rounding, by the method of Boldo and Melquiond (2008).

    The rounding error of a product, or of a sum, is itself a float and can be computed exactly. So a b + c
    is exactly the rounded total plus two small errors. Their sum, the tail, must be rounded before it is
    added, and could land on a tie that the exact result only comes near. That is why it is rounded *to odd*.

    Here a b is 2^-24 - 2^-70, so the exact result lies just below the tie between 1 + 2^-23 and 1 + 2^-22.
    Two roundings lose the 2^-70, meet the tie, and go up:

    >>> a, b, c = np.float32([1 + 2**-23, 2**-24 - 2**-47, 1 + 2**-23])
    >>> float(a * b + c) == 1 + 2**-22, float(jax.jit(fused_multiply_add)(a, b, c)) == 1 + 2**-23
    (True, True)
    """
    product, product_error = _product_and_error(a, b)
    total, total_error = _sum_and_error(c, product)
    tail, tail_error = _sum_and_error(total_error, product_error)

    # An inexact tail lies between two floats, and becomes the one whose last bit is set. If its error has
    # the other sign, it was rounded away from zero, and first steps back.
    tail_bits = as_bits(tail)
    went_outward = (tail_bits ^ as_bits(tail_error)) >> 31
    odd_bits = (tail_bits - went_outward) | 1

    is_finite = jnp.isfinite(total)  # the errors of an infinity are NaN
    tail = jnp.where(tail_error == 0, tail_bits, odd_bits).view(np.float32)
    return jnp.where(is_finite, total + tail, total)


def _product_and_error(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The rounded product, and what it lacks of the exact one, by Dekker's method."""
    a_high, a_low = _halves(a)
    b_high, b_low = _halves(b)
    product = jnp.where(jnp.isnan(a), a, a * b)  # the select keeps the product from fusing with a sum
    error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    return product, error


def _halves(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Splits a float into two terms of 12 bits. A product of two such terms is exact."""
    high = (as_bits(x) & _TOP_12_BITS).view(np.float32)
    return high, x - high


def _sum_and_error(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The rounded sum, and what it lacks of the exact one, by Knuth's method."""
    total = a + b
    share_of_b = total - a
    share_of_a = total - share_of_b
    return total, (a - share_of_a) + (b - share_of_b)


def sine(angle: jax.Array, quarter_turns: jax.Array) -> jax.Array:
    """Computes sin(angle + quarter_turns pi / 2) for an angle in [0, 2 pi]. XLA's own sine is slow on CPUs.

    The angle is written as x + k pi / 2, with x within pi / 4 of zero, where a short series is enough. From
    one quarter turn to the next, the result goes through sin x, cos x, -sin x and -cos x.
    """
    k = (angle * np.float32(2 / math.pi) + np.float32(0.5)).astype(np.int32)
    x = angle
    for part in _HALF_PI:
        x = x - k.astype(np.float32) * np.float32(part)
    quadrant = k + quarter_turns.astype(np.int32)
    is_cosine = (quadrant & 1) == 1

    # Horner's rule on Taylor's series: of cos x - 1, or of (sin x) / x - 1.
    square = x * x
    series = jnp.zeros_like(x)
    for power in (10, 8, 6, 4, 2):
        sign = (-1) ** (power // 2)
        of_cosine = np.float32(sign / math.factorial(power))
        of_sine = np.float32(sign / math.factorial(power + 1))
        series = (series + jnp.where(is_cosine, of_cosine, of_sine)) * square
    first_term = jnp.where(is_cosine, np.float32(1), x)
    value = first_term + first_term * series

    is_negated = (quadrant & 2) == 2
    return jnp.where(is_negated, -value, value)
