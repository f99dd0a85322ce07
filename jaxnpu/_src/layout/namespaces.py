"""The few array operations that recipes need, for NumPy, PyTorch and JAX.

Neither PyTorch nor JAX is imported: whoever holds one of their arrays has loaded them already.
"""

import sys
from typing import Any

import numpy as np

from jaxnpu._src.layout.dtypes import bit_width, parse_dtype
from jaxnpu._src.layout.extras import require
from jaxnpu._src.layout.recipe import Recipe
from jaxnpu._src.layout.shapes import Shape

Array = Any


def is_torch(x: object) -> bool:
    return isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_jax(x: object) -> bool:
    return isinstance(x, getattr(sys.modules.get("jax"), "Array", ()))


def is_tensor(x: object) -> bool:
    """Whether `x` is an `NpuTensor`, for code that must run without JAX."""
    return hasattr(type(x), "_placement")


def is_traced(x: object) -> bool:
    return isinstance(x, getattr(sys.modules.get("jax.core"), "Tracer", ()))


def own_array(x: Any) -> Array:
    """An array as it is; a tensor's logical values; anything else as a NumPy array."""
    if is_torch(x) or is_jax(x):
        return x
    return x._values() if is_tensor(x) else np.asarray(x)


def to_numpy(x: Any) -> np.ndarray:
    """The values of any array on the host, with every bit kept."""
    if not is_torch(x):
        return np.asarray(x)
    dtype = parse_dtype(x.dtype)
    x = x.detach().cpu().resolve_conj().resolve_neg()
    if dtype.isbuiltin == 1:
        return x.numpy()
    return x.view(getattr(sys.modules["torch"], f"int{8 * dtype.itemsize}")).numpy().view(dtype)


def to_torch(x: np.ndarray) -> Any:
    """A PyTorch copy of a NumPy array, with every bit kept."""
    torch = require("torch", "torch")
    if bit_width(x.dtype) == 4:
        raise TypeError(f"PyTorch cannot compute with {x.dtype}: use astype, or pack_int4")
    carrier = x.dtype if x.dtype.isbuiltin == 1 else f"i{x.itemsize}"
    return torch.from_numpy(np.array(x, order="C").view(carrier)).view(getattr(torch, x.dtype.name))


def corner(shape: Shape) -> tuple[slice, ...]:
    return tuple(slice(0, size) for size in shape)


def pad(x: Array, shape: Shape) -> Array:
    """`x` with zero bits appended to each axis, up to `shape`."""
    if is_jax(x):
        widths = [(0, after - before, 0) for before, after in zip(x.shape, shape, strict=True)]
        return sys.modules["jax"].lax.pad(x, np.zeros((), x.dtype), widths)
    padded = x.new_zeros(shape) if is_torch(x) else np.zeros(shape, x.dtype)
    padded[corner(x.shape)] = x
    return padded


def crop(x: Array, shape: Shape) -> Array:
    return x[corner(shape)]


def reshape(x: Array, shape: Shape) -> Array:
    return x.reshape(shape)


def permute(x: Array, order: Shape) -> Array:
    if is_torch(x):
        return x.permute(order)
    if isinstance(x, np.ndarray) and x.size and x.flags.c_contiguous and order[-1] == x.ndim - 1:
        # NumPy moves an unbroken block several times faster as one opaque element.
        blocks = x.view(f"V{x.shape[-1] * x.itemsize}")
        return np.ascontiguousarray(blocks.transpose(order)).view(x.dtype)
    return x.transpose(order)


_OPERATIONS = {"pad": pad, "crop": crop, "reshape": reshape, "permute": permute}


def apply(recipe: Recipe, x: Array) -> Array:
    for step in recipe.steps:
        x = _OPERATIONS[step.operation](x, step.argument)
    return x


def fresh(result: Array, source: Array) -> Array:
    """`result` in row-major memory that `source` does not share."""
    if is_torch(result):
        result = result.contiguous()
        shared = result.untyped_storage().data_ptr() == source.untyped_storage().data_ptr()
        return result.clone() if shared else result
    return np.array(result, order="C", copy=np.may_share_memory(result, source) or None)
