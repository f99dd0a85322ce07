"""`randperm`: a sort by random keys, then a shuffle of each run of equal keys (random/stateless_randperm)."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxnpu._src.random.philox.integers import Integers
from jaxnpu._src.random.philox.mappings import Mapping, State, cipher
from jaxnpu._src.random.uint64 import U64


def key_bits(n: int) -> int:
    """Enough bits that nine draws in ten have no equal keys."""
    return min(64, math.ceil(math.log2(n - (6 * n * n + 1) / (12 * math.log(0.9)))))


def key_draw(n: int) -> Integers:
    width = 32 if key_bits(n) <= 32 else 64
    return Integers(np.dtype(f"int{width}"), -(2 ** (width - 1)), 2**width - 1, lanes=2)


@functools.partial(jax.jit, static_argnums=2)
@jax.named_scope("npu.random.permutation")
def permute(state: State, mapping: Mapping, tie_offset: int) -> jax.Array:
    """Ties are broken by the words that lie `tie_offset` past the generator's offset."""
    (n,) = mapping.steps.shape
    bits, draw = key_bits(n), key_draw(n)
    keys = draw.wide(mapping.words(state)).modulo(2**bits)
    if bits == 8 * draw.dtype.itemsize:  # keys that fill their type are compared as signed
        sign = U64.of(2 ** (bits - 1))
        keys = U64(keys.hi ^ sign.hi, keys.lo ^ sign.lo)
    places = jnp.arange(n, dtype=np.int32)
    hi, lo, order = lax.sort((*keys, places), num_keys=2, is_stable=True)
    changes = (hi[1:] != hi[:-1]) | (lo[1:] != lo[:-1])
    run_ends = lax.cummin(jnp.where(jnp.append(changes, True), places, n), reverse=True)
    last = jnp.where(jnp.append(True, changes), run_ends - places, 0)  # a run's length less one, at its start

    def swap(step: jax.Array, order: jax.Array) -> jax.Array:
        """One step of Fisher and Yates's shuffle in every run at once, each on its own subsequence."""
        at, j = step.astype(np.uint32), jnp.maximum(last - step, 0)
        counter = U64.of(tie_offset // 4).plus(U64.widened(at >> 2))
        word = cipher(state, counter, U64.widened(places.astype(np.uint32)), at & 3).own()
        a = jnp.where(j > 0, places + j, n)
        b = jnp.where(j > 0, places + (word % (j + 1).astype(np.uint32)).astype(np.int32), n)
        return order.at[a].set(order[b], mode="drop").at[b].set(order[a], mode="drop")

    return lax.fori_loop(np.int32(0), last.max(), swap, order)
