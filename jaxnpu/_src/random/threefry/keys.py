"""JAX's threefry keys, and a key type of our own whose random bits are those of one window."""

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
from jaxnpu._src.random.window import numbers
from jaxnpu._src.views.view import View


def key_words(key: Any) -> jax.Array:
    """The two words of a typed or raw threefry key."""
    if is_typed_key(key):
        if (implementation := jax.random.key_impl(key)) != "threefry2x32":
            raise TypeError(f"key must be a threefry2x32 key, got one of {implementation}")
        key = jax.random.key_data(key)
    if getattr(key, "dtype", None) != np.uint32 or key.shape != (2,):
        raise TypeError(f"key must be one threefry2x32 key, such as jax.random.key(0), got {key!r}")
    return key


@functools.lru_cache(maxsize=1024)
def window_key_type(steps: View) -> Any:
    """Keys of four words, the caller's two and a window's start, whose bits are those of that window."""

    def random_bits(key: jax.Array, width: int, shape: Shape) -> jax.Array:
        words = U64(*threefry(key[0], key[1], *numbers(U64(key[2], key[3]), steps)))
        return words.joined() if width == 64 else (words.hi ^ words.lo).astype(f"uint{width}")

    def split(key: jax.Array, shape: Shape) -> jax.Array:
        # JAX's own cipher is a loop, which keeps XLA from fusing the split into the draw.
        words = threefry2x32_p.bind(key[0], key[1], *numbers(U64.of(0), View.whole(tuple(shape))))
        return jnp.stack(jnp.broadcast_arrays(*words, key[2], key[3]), axis=-1)

    def unused(*arguments: object) -> jax.Array:
        raise TypeError("a window's key is only split and drawn from")

    return define_prng_impl(key_shape=(4,), seed=unused, split=split, random_bits=random_bits, fold_in=unused)
