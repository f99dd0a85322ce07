"""Dropout between layers, with a mask that does not depend on the layout or on the lanes.

The mask after a layer is `jax.random.bernoulli(fold_in(key, layer), 1 - p, [T, B, F])`, for a padded batch in
the caller's order. That whole array is never drawn. Threefry is a function of an element's index, so each
slot works out just the elements of its own token.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.core.inputs import as_array, is_concrete
from jaxnpu._src.random.draws import check_rule
from jaxnpu._src.random.threefry.cipher import threefry
from jaxnpu._src.random.threefry.keys import key_words
from jaxnpu._src.random.uint64 import U64

_MANTISSA_BITS = 23  # of float32


class Dropout(NamedTuple):
    key: jax.Array  # the two uint32 words of a threefry key
    probability: jax.Array  # of dropping an element


def as_dropout(probability: float, key: jax.Array | None) -> Dropout | None:
    """Checks a layer's arguments for dropout, and returns None if it is known to drop nothing."""
    check_rule(lambda p: (p >= 0) & (p <= 1), "dropout must lie in [0, 1]", probability)
    if is_concrete(probability) and probability == 0:
        return None
    if key is None:
        raise ValueError(f"dropout={probability} needs a key; to evaluate, leave dropout at 0")
    return Dropout(key_words(key), as_array(probability, "dropout", np.float32))


def dropped(y: jax.Array, token_index: jax.Array, dropout: Dropout, *, layer: int) -> jax.Array:
    """Applies dropout to a layer's outputs [T, K, F]. `token_index` [T, K] has each slot's place in [T B]."""
    key, p = dropout
    features = y.shape[-1]
    layer_key = threefry(key[0], key[1], np.uint32(0), np.uint32(layer))  # what `fold_in` does

    feature = U64.widened(jnp.arange(features, dtype=np.uint32)[None, None])
    element = U64.widened(token_index[..., None]).times(U64.of(features)).plus(feature)
    first, second = threefry(*layer_key, element.hi, element.lo)

    # As in `jax.random.uniform`, the two words make one, whose top bits are a fraction in [0, 1).
    mantissa = (first ^ second) >> (32 - _MANTISSA_BITS)
    uniform = mantissa.astype(np.float32) * np.float32(2**-_MANTISSA_BITS)
    is_kept = uniform < 1 - p
    share_kept = jnp.where(p < 1, 1 - p, 1)  # a division by 0 would put NaN into the gradient
    return jnp.where(is_kept, y / share_kept.astype(y.dtype), 0)
