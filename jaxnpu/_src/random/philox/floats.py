"""float32 arithmetic whose roundings do not depend on what XLA fuses or folds."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def opaque(x: jax.Array) -> jax.Array:
    """`x`, hidden from XLA's simplifier, which would merge constants and drop pairs of conversions."""
    return lax.optimization_barrier(x)


def rounded(x: jax.Array, dtype: np.dtype) -> jax.Array:
    """A float32 scalar rounded to `dtype`, as a float32."""
    return opaque(opaque(x.astype(dtype)).astype(np.float32))


def _halves(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Two parts of 12 bits, whose products are exact."""
    high = (x.view(np.uint32) & np.uint32(0xFFFFF000)).view(np.float32)
    return high, x - high


def _two_sum(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def fused_multiply_add(a: jax.Array, b: jax.Array, c: jax.Array) -> jax.Array:
    """a b + c with one rounding, by the method of Boldo and Melquiond (2008)."""
    (a1, a2), (b1, b2) = _halves(a), _halves(b)
    product = jnp.where(jnp.isnan(a), a, a * b)  # the select keeps the product from fusing with a sum
    product_error = a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2
    total, total_error = _two_sum(c, product)
    tail, tail_error = _two_sum(total_error, product_error)
    # Round the tail to odd, so that the last addition cannot mistake it for a tie.
    bits = tail.view(np.uint32)
    odd = (bits - ((bits ^ tail_error.view(np.uint32)) >> 31)) | 1
    return jnp.where(
        jnp.isfinite(total), total + jnp.where(tail_error == 0, bits, odd).view(np.float32), total
    )


# In short parts, so that their multiples are exact.
_HALF_PI = (1.5703125, 4.837512969970703e-04, 7.549790126404332e-08)


def sine(angle: jax.Array, quarter_turns: jax.Array) -> jax.Array:
    """sin(angle + quarter_turns pi / 2) for an angle in [0, 2 pi]. XLA's own sine is slow on CPUs."""
    nearest = (angle * np.float32(2 / math.pi) + np.float32(0.5)).astype(np.int32)
    x = angle
    for part in _HALF_PI:
        x = x - nearest.astype(np.float32) * np.float32(part)
    quadrant = nearest + quarter_turns.astype(np.int32)
    cosine, square = (quadrant & 1) == 1, x * x
    series = jnp.zeros_like(x)
    for n in (10, 8, 6, 4, 2):  # Taylor's series: of the cosine, or of the sine over x
        sign = (-1) ** (n // 2)
        terms = np.float32(sign / math.factorial(n)), np.float32(sign / math.factorial(n + 1))
        series = (series + jnp.where(cosine, *terms)) * square
    lead = jnp.where(cosine, np.float32(1), x)
    value = lead + lead * series
    return jnp.where((quadrant & 2) == 2, -value, value)


def settled(x: jax.Array, dtype: np.dtype) -> jax.Array:
    """`rounded` for an array, which no later sum can absorb into a multiply-add. Unlike a barrier, it fuses.

    The select flushes the least subnormal, as XLA has done already. No compiler can prove that it is idle.
    """
    bits = x.astype(dtype).view(f"uint{8 * dtype.itemsize}")
    return jnp.where(x.view(np.uint32) == 1, jnp.zeros_like(bits), bits).view(dtype).astype(np.float32)
