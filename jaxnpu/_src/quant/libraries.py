"""Lets one body of code serve NumPy, JAX and PyTorch, and give back arrays of the caller's library."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from jaxnpu._src.base.arrays import AnyArray, is_jax, is_torch, plain_array, require, to_numpy, to_torch
from jaxnpu._src.base.dtypes import bit_width, parse_dtype

if TYPE_CHECKING:
    import jax
    import torch

ArrayT = TypeVar("ArrayT", np.ndarray, "jax.Array", "torch.Tensor")


class Library(NamedTuple):
    """The caller's array library.

    Attributes:
      xp: what to compute with, `numpy` or `jax.numpy`. PyTorch's arrays are worked on in NumPy.
      give_back: turns a result into an array of the caller's library.
    """

    xp: ModuleType
    give_back: Callable[[AnyArray], AnyArray]


def taken(*inputs: object) -> tuple[Library, list[AnyArray]]:
    """The library of the result, and the inputs as arrays of NumPy or JAX."""
    arrays = [plain_array(x) for x in inputs]
    return _library_of(arrays), [_from_torch(x) if is_torch(x) else x for x in arrays]


def _library_of(arrays: list[AnyArray]) -> Library:
    """Where libraries are mixed, JAX goes before PyTorch, and PyTorch before NumPy."""
    for array in arrays:
        if is_jax(array):
            return Library(array.__array_namespace__(), give_back=lambda result: result)
    for array in arrays:
        if is_torch(array):
            return Library(np, give_back=functools.partial(_to_torch, device=array.device))
    # A copy, since a result may be a scalar, have its axes moved, or share the input's memory.
    return Library(np, give_back=functools.partial(np.array, order="C"))


def is_pairs_of_fp4(x: object) -> bool:
    """Whether `x` has PyTorch's type that holds two float4 values in each byte."""
    return is_torch(x) and str(x.dtype) == "torch.float4_e2m1fn_x2"


def _from_torch(x: "torch.Tensor") -> np.ndarray:
    if is_pairs_of_fp4(x):  # NumPy has no such type, so it gets the bytes
        x = x.view(require("torch", "torch").uint8)
    return to_numpy(x)


def _to_torch(result: AnyArray, *, device: "torch.device") -> "torch.Tensor":
    array = np.asarray(result)
    if array.dtype.name == "float4_e2m1fn":  # PyTorch cannot compute with single float4 values
        array = array.astype(np.float32)
    return to_torch(array).to(device)


def as_fp4(values: np.ndarray, name: str) -> np.ndarray:
    """Narrows the float32 in which PyTorch holds float4 values, and checks that nothing is lost."""
    narrow = values.astype(parse_dtype("float4_e2m1fn"))
    if not np.array_equal(narrow.astype(np.float32), values):
        raise TypeError(f"{name} is float32, which stands for float4_e2m1fn here, but it holds other values")
    return narrow


def from_codes(codes: AnyArray, dtype: np.dtype) -> AnyArray:
    """The floats of 4 or 8 bits that have these integers for their bits."""
    unsigned = parse_dtype("uint4") if bit_width(dtype) == 4 else np.uint8
    return codes.astype(unsigned).view(dtype)
