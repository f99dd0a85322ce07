"""The bits of a dropout mask, by their numbers. This file imports JAX, for the cipher."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.ops.flash.problem import Dropout
from jaxnpu._src.random.philox.dsa import AtLeast
from jaxnpu._src.random.philox.mappings import FlatMapping, State
from jaxnpu._src.random.uint64 import U64
from jaxnpu._src.views.view import View

_CHUNK = 1 << 15  # bits that are drawn at once for the host, so that a type needs only one program

jax.tree_util.register_dataclass(Dropout)


@jax.jit
def is_kept(dropout: Dropout, numbers: U64) -> jax.Array:
    """Reads the caller's mask, or draws as the 910B does for an element of `dropout` with that number."""
    if dropout.bits is not None:
        byte = dropout.bits[numbers.hi << 29 | numbers.lo >> 3]
        return (byte >> (numbers.lo & 7).astype(np.uint8)) & 1 == 1
    state = State(U64(*dropout.seed), U64(*dropout.offset))
    # Each number begins a window of one element.
    words = FlatMapping(numbers, View.whole(()), in_fours=False).words(state)
    return AtLeast(dropout.dtype)(words, jnp.asarray(dropout.drop_prob))


def is_kept_on_host(dropout: Dropout, numbers: np.ndarray) -> np.ndarray:
    """The same for int64 numbers of any shape."""
    padded = np.pad(numbers.ravel(), (0, -numbers.size % _CHUNK))
    kept = np.empty(padded.shape, bool)
    for start in range(0, len(padded), _CHUNK):
        chunk = padded[start : start + _CHUNK]
        with jax.core.eval_context():  # the caller may be inside `jit`
            drawn = is_kept(dropout, U64((chunk >> 32).astype(np.uint32), chunk.astype(np.uint32)))
        kept[start : start + _CHUNK] = drawn
    return kept[: numbers.size].reshape(numbers.shape)
