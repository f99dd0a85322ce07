"""Runs a recipe on an array of NumPy, PyTorch or JAX, and gives an array of the same library."""

from collections.abc import Callable, Sequence

import numpy as np

from jaxnpu._src.base.arrays import AnyArray, is_jax, is_torch
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.formats.bands import in_bands
from jaxnpu._src.formats.recipe import Operation, Recipe, Step


def run(recipe: Recipe, x: AnyArray) -> AnyArray:
    """The result of the steps. That of a host array is row-major, and shares no memory with `x`."""
    if is_jax(x):
        if not recipe.steps:
            return x
        from jaxnpu._src.formats import xla  # here, since it imports JAX

        return xla.npu_layout(recipe, x)
    if isinstance(x, np.ndarray) and (banded := in_bands(recipe, x)) is not None:
        return banded
    return _unshared(_stepped(recipe.steps, x), x)


def run_into(recipe: Recipe, x: AnyArray, out: AnyArray) -> None:
    """`run` for host arrays, into a row-major `out`. The last reshapes, which would copy, are left to it."""
    steps = list(recipe.steps)
    while steps and steps[-1].operation == "reshape":
        steps.pop()
    result = _stepped(steps, x)
    out.reshape(result.shape)[...] = result


def _stepped(steps: Sequence[Step], x: AnyArray) -> AnyArray:
    for step in steps:
        x = _OPERATIONS[step.operation](x, step.argument)
    return x


def _corner(shape: Shape) -> tuple[slice, ...]:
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
    if is_torch(result):
        result = result.contiguous()
        shared = result.untyped_storage().data_ptr() == source.untyped_storage().data_ptr()
        return result.clone() if shared else result
    return np.array(result, order="C", copy=np.may_share_memory(result, source) or None)
