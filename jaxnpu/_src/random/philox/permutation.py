"""`randperm`: a sort by random keys, then a shuffle of each run of equal keys (random/stateless_randperm).

A device keeps the keys short, so that they sort fast, and so some may be equal. The sort leaves such a *run*
in its old order, which would be a bias. So the thread at the start of each run shuffles it by Fisher and
Yates's method: it swaps the last place with a random place of the run, then the last but one, and so on.

For example, the keys [5, 2, 5, 5] sort into the order [1, 0, 2, 3], with a run at places 1 to 3. Say that
the words of thread 1 begin with 6 and 4:

    step 0 swaps place 3 with place 1 + 6 % 3 = 1, which gives [1, 3, 2, 0]
    step 1 swaps place 2 with place 1 + 4 % 2 = 1, which gives [1, 2, 3, 0]
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxnpu._src.random.devices import WORDS_PER_CALL
from jaxnpu._src.random.philox.integers import Integers
from jaxnpu._src.random.philox.mappings import Mapping, State, thread_words
from jaxnpu._src.random.uint64 import U64

KEY_LANES = 2  # a key takes 64 random bits, however few it keeps
_CHANCE_OF_NO_TIE = 0.9


def _key_bits(n: int) -> int:
    """Enough bits that nine draws in ten have no equal keys, by an estimate for the birthday problem."""
    possible_keys = n - (6 * n * n + 1) / (12 * math.log(_CHANCE_OF_NO_TIE))
    return min(64, math.ceil(math.log2(possible_keys)))


def key_transform(n: int) -> Integers:
    """The keys are the low bits of int32 or int64 values, drawn from all of that type but its largest."""
    width = 32 if _key_bits(n) <= 32 else 64
    return Integers(np.dtype(f"int{width}"), low=-(2 ** (width - 1)), count=2**width - 1, lanes=KEY_LANES)


@functools.partial(jax.jit, static_argnums=2)
@jax.named_scope("npu.random.permutation")
def permute(state: State, mapping: Mapping, tie_offset: int) -> jax.Array:
    """The int32 permutation [n], for the mapping of n keys.

    Ties are broken by the words that lie `tie_offset` past the generator's offset.
    """
    (n,) = mapping.steps.shape
    keys = _draw_keys(state, mapping)
    places = jnp.arange(n, dtype=np.int32)
    hi, lo, order = lax.sort((keys.hi, keys.lo, places), num_keys=2, is_stable=True)
    swaps = _swaps_by_place(U64(hi, lo), places)

    def swap(step: jax.Array, order: jax.Array) -> jax.Array:
        """Takes one step of the shuffle in every run at once. Each place stands for one thread."""
        word_number = step.astype(np.uint32)
        left = jnp.maximum(swaps - step, 0)  # also how far the place to settle is from the run's start
        call = U64.of(tie_offset // WORDS_PER_CALL).plus(U64.widened(word_number >> 2))
        thread = U64.widened(places.astype(np.uint32))
        word = thread_words(state, call=call, thread=thread, lane=word_number & 3).own()

        # A thread with nothing left to do points past the end, where its writes are dropped.
        is_busy = left > 0
        last = jnp.where(is_busy, places + left, n)
        choice = word % (left + 1).astype(np.uint32)
        chosen = jnp.where(is_busy, places + choice.astype(np.int32), n)
        return order.at[last].set(order[chosen], mode="drop").at[chosen].set(order[last], mode="drop")

    return lax.fori_loop(np.int32(0), swaps.max(), swap, order)


def _draw_keys(state: State, mapping: Mapping) -> U64:
    """The keys [n], in a form that sorts as unsigned numbers."""
    (n,) = mapping.steps.shape
    bits = _key_bits(n)
    transform = key_transform(n)
    keys = transform.wide(mapping.words(state)).modulo(2**bits)
    if bits < 8 * transform.dtype.itemsize:
        return keys
    # Keys that fill their type are compared as signed. With the sign flipped, unsigned ones sort alike.
    sign = U64.of(2 ** (bits - 1))
    return U64(keys.hi ^ sign.hi, keys.lo ^ sign.lo)


def _swaps_by_place(sorted_keys: U64, places: jax.Array) -> jax.Array:
    """At the start of each run, its length less one, and 0 elsewhere: [2, 5, 5, 5] gives [0, 2, 0, 0]."""
    hi, lo = sorted_keys
    changes = (hi[1:] != hi[:-1]) | (lo[1:] != lo[:-1])
    ends_a_run = jnp.append(changes, True)
    next_end = lax.cummin(jnp.where(ends_a_run, places, len(places)), reverse=True)
    starts_a_run = jnp.append(True, changes)
    return jnp.where(starts_a_run, next_end - places, 0)
