"""Runs a recipe on an array of NumPy, PyTorch or JAX, and gives an array of the same library."""

from collections.abc import Callable, Sequence

import numpy as np

from jaxnpu._src.base.arrays import AnyArray, is_jax, is_torch
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.formats.bands import in_bands
from jaxnpu._src.formats.recipe import Operation, Recipe, Step


def run(recipe: Recipe, x: AnyArray) -> AnyArray:
    """Applies the steps to `x`. A result of NumPy or PyTorch is row-major, and shares no memory with it."""
    if is_jax(x):
        if not recipe.steps:
            return x
        from jaxnpu._src.formats import xla  # here, since it imports JAX

        return xla.npu_layout(recipe, x)
    if isinstance(x, np.ndarray):
        banded = in_bands(recipe, x)
        if banded is not None:
            return banded
    return _unshared(_apply_steps(recipe.steps, x), x)


def run_into(recipe: Recipe, x: AnyArray, out: AnyArray) -> None:
    """Applies the steps to an array of NumPy or PyTorch, and writes the result into a row-major `out`."""
    # A reshape of permuted data would copy it. Reshaping `out` the other way is free.
    steps = list(recipe.steps)
    while steps and steps[-1].operation == "reshape":
        steps.pop()
    result = _apply_steps(steps, x)
    out.reshape(result.shape)[...] = result


def _apply_steps(steps: Sequence[Step], x: AnyArray) -> AnyArray:
    for step in steps:
        x = _OPERATIONS[step.operation](x, step.argument)
    return x


def _corner(shape: Shape) -> tuple[slice, ...]:
    """Gives the index of the first `shape` elements of a larger array."""
    return tuple(slice(0, size) for size in shape)


def _pad(x: AnyArray, shape: Shape) -> AnyArray:
    padded = x.new_zeros(shape) if is_torch(x) else np.zeros(shape, x.dtype)
    padded[_corner(x.shape)] = x
    return padded


def _permute(x: AnyArray, order: Shape) -> AnyArray:
    if is_torch(x):
        return x.permute(order)
    if x.size and x.flags.c_contiguous and order[-1] == x.ndim - 1:
        # NumPy moves an unbroken block several times faster as one opaque element.
        blocks = x.view(f"V{x.shape[-1] * x.itemsize}")
        return np.ascontiguousarray(blocks.transpose(order)).view(x.dtype)
    return x.transpose(order)


_OPERATIONS: dict[Operation, Callable[[AnyArray, Shape], AnyArray]] = {
    "pad": _pad,
    "crop": lambda x, shape: x[_corner(shape)],
    "reshape": lambda x, shape: x.reshape(shape),
    "permute": _permute,
}


def _unshared(result: AnyArray, source: AnyArray) -> AnyArray:
    """Makes `result` row-major and independent of `source`, and copies it only if it is not so already."""
    if is_torch(result):
        result = result.contiguous()
        shared = result.untyped_storage().data_ptr() == source.untyped_storage().data_ptr()
        return result.clone() if shared else result
    if np.may_share_memory(result, source):
        return np.array(result, order="C")
    return np.asarray(result, order="C")
