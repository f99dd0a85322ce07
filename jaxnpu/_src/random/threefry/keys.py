"""JAX's threefry keys, and a key type of our own whose random bits are those of one window.

A sampler of `jax.random` asks its key's type for an array of random bits, and transforms those. Threefry's
own type counts the elements from 0. Ours counts them as they are numbered in the whole tensor, so the
unchanged sampler gives exactly that part of the whole.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl, threefry2x32_p

from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.core.inputs import is_typed_key
from jaxnpu._src.random.threefry.cipher import threefry
from jaxnpu._src.random.uint64 import U64
from jaxnpu._src.random.window import element_numbers
from jaxnpu._src.views.view import View


def key_words(key: Any) -> jax.Array:
    """The two words of a typed or raw threefry key."""
    if is_typed_key(key):
        implementation = jax.random.key_impl(key)
        if implementation != "threefry2x32":
            raise TypeError(f"key must be a threefry2x32 key, got one of {implementation}")
        key = jax.random.key_data(key)
    if getattr(key, "dtype", None) != np.uint32 or key.shape != (2,):
        raise TypeError(f"key must be one threefry2x32 key, such as jax.random.key(0), got {key!r}")
    return key


def window_key(key: jax.Array, start: U64, steps: View) -> jax.Array:
    """Makes a key for the samplers of `jax.random`, from the two words of a threefry key and a window."""
    words = jnp.stack([key[0], key[1], start.hi, start.lo])
    return jax.random.wrap_key_data(words, impl=_window_key_type(steps))


@functools.lru_cache(maxsize=1024)
def _window_key_type(steps: View) -> Any:
    """Defines keys of four words: the caller's two, and then the start of a window with these steps."""

    def random_bits(key: jax.Array, width: int, shape: Shape) -> jax.Array:
        k0, k1, start_hi, start_lo = (key[at] for at in range(4))
        number = element_numbers(U64(start_hi, start_lo), steps)
        words = U64(*threefry(k0, k1, number.hi, number.lo))
        if width == 64:
            return words.joined()
        return (words.hi ^ words.lo).astype(f"uint{width}")

    def split(key: jax.Array, shape: Shape) -> jax.Array:
        """Splits the caller's key as JAX does. Every new key keeps the window's start."""
        k0, k1 = (key[at] for at in range(2))
        number = element_numbers(U64.of(0), View.whole(tuple(shape)))
        # JAX's own cipher is a loop. Ours would be fused into the draw, and so be repeated for each element.
        words = threefry2x32_p.bind(k0, k1, number.hi, number.lo)
        return jnp.stack(jnp.broadcast_arrays(*words, key[2], key[3]), axis=-1)

    def unused(*arguments: object) -> jax.Array:
        raise TypeError("a window's key is only split and drawn from")

    return define_prng_impl(key_shape=(4,), seed=unused, split=split, random_bits=random_bits, fold_in=unused)
