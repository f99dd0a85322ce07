"""The few steps that NumPy and JAX must take differently. No operator needs to know its library otherwise.

Under `jit`, XLA drops a conversion to bfloat16 and back, and divides by multiplying with a reciprocal. Both
move results that the card fixes, so operators convert and divide only through this file.
"""

import functools
import importlib
from types import ModuleType
from typing import Any

import numpy as np

from jaxnpu._src.base.arrays import AnyArray, is_jax
from jaxnpu._src.base.dtypes import is_integer, uninitialised


@functools.cache
def jax_only() -> ModuleType:
    """`xla.py`, which imports JAX, and so is loaded only once a JAX array is at hand."""
    return importlib.import_module("jaxnpu._src.ops.xla")


def namespace(*arrays: object) -> Any:
    """`jax.numpy` if any of these is JAX's, and else `numpy`."""
    return jax_only().jnp if any(map(is_jax, arrays)) else np


def widened(x: AnyArray) -> AnyArray:
    """An input as float32, in which the card's vector unit computes."""
    wide = x.astype(np.float32)
    # The input may itself be a sum in the same program, whose rounding XLA would otherwise skip.
    return jax_only().round_to(wide, x.dtype) if is_jax(x) and x.dtype.name == "bfloat16" else wide


def rounded(x: AnyArray, dtype: np.dtype) -> AnyArray:
    """float32 values rounded to float16 or bfloat16, and still float32. Gradients pass through unrounded."""
    if is_jax(x):
        return jax_only().round_to(x, dtype)
    return x if dtype == np.float32 else x.astype(dtype).astype(np.float32)


def narrowed(x: AnyArray, dtype: np.dtype) -> AnyArray:
    """A float32 result in its own floating type, rounded whatever the caller goes on to do with it."""
    if is_jax(x) and dtype.name == "bfloat16":
        x = rounded(x, dtype)
    return x.astype(dtype)


def divided(x: AnyArray, y: AnyArray | float) -> AnyArray:
    """The true quotient, for use before a rounding to integers, where a last place can move a tie."""
    return jax_only().divided(x, y) if is_jax(x) or is_jax(y) else x / y


def sigmoid(x: AnyArray) -> AnyArray:
    # JAX's own, since the gradient of the formula is NaN where the exponential overflows.
    return jax_only().sigmoid(x) if is_jax(x) else 1 / (1 + np.exp(-x))


def softmax(logits: AnyArray) -> AnyArray:
    """Along the last axis."""
    largest = without_gradient(logits).max(axis=-1, keepdims=True, initial=-np.inf)
    exponentials = namespace(logits).exp(logits - largest)
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def without_gradient(x: AnyArray) -> AnyArray:
    return jax_only().stop_gradient(x) if is_jax(x) else x


def as_indices(x: AnyArray, name: str, *, in_jax: bool) -> AnyArray:
    """Indices, lengths or counts as int32, in the operator's library. Known values stay known under `jit`."""
    if x.size and not is_integer(x.dtype):
        raise TypeError(f"{name} must be integers, got {x.dtype}")
    if is_jax(x):
        return x if x.dtype == np.int32 else jax_only().as_int32(x)
    if x.size and not -(2**31) <= x.min() <= x.max() < 2**31:
        raise ValueError(f"{name} must fit 32 bits, got values from {x.min()} to {x.max()}")
    narrow = x.astype(np.int32, copy=False)
    return jax_only().from_host(narrow) if in_jax else narrow


def unwritten_unless(is_written: AnyArray, x: AnyArray) -> AnyArray:
    """`x`, but NaN or the type's largest value wherever the card would leave its result unwritten."""
    return namespace(is_written, x).where(is_written, x, uninitialised(x.dtype))


def spread(x: AnyArray, like: AnyArray) -> AnyArray:
    """An input as float32, with axes of size 1 in front until it has the rank of `like`.

    Broadcasting would add them too, but a caller may have told JAX to refuse that.
    """
    return widened(x).reshape((1,) * (like.ndim - x.ndim) + x.shape)
