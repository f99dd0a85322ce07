"""Lets one body of code serve NumPy, JAX and PyTorch, and give back arrays of the caller's library."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from jaxnpu._src.base.arrays import AnyArray, is_jax, is_torch, plain_array, require, to_numpy, to_torch
from jaxnpu._src.base.dtypes import bit_width, parse_dtype

if TYPE_CHECKING:
    import jax
    import torch

ArrayT = TypeVar("ArrayT", np.ndarray, "jax.Array", "torch.Tensor")
_WIDE_FLOATS = ("float16", "bfloat16", "float32")


class Library(NamedTuple):
    """`xp` is `numpy` or `jax.numpy`. PyTorch's arrays are worked on in NumPy, and `give` hands one back."""

    xp: Any
    give: Callable[[AnyArray], AnyArray]


def taken(*inputs: object) -> tuple[Library, list[AnyArray]]:
    """The library of the result, and the inputs as arrays of NumPy or JAX. JAX goes before PyTorch."""
    arrays = [plain_array(x) for x in inputs]
    of_jax, of_torch = (next(filter(test, arrays), None) for test in (is_jax, is_torch))
    lowered = [_from_torch(x) if is_torch(x) else x for x in arrays]
    if of_jax is not None:
        return Library(of_jax.__array_namespace__(), lambda x: x), lowered
    if of_torch is not None:
        return Library(np, lambda x: _to_torch(np.asarray(x)).to(of_torch.device)), lowered
    return Library(np, functools.partial(np.array, order="C")), lowered


def is_pairs_of_fp4(x: object) -> bool:
    return is_torch(x) and str(x.dtype) == "torch.float4_e2m1fn_x2"


def _from_torch(x: "torch.Tensor") -> np.ndarray:
    return to_numpy(x.view(require("torch", "torch").uint8) if is_pairs_of_fp4(x) else x)


def _to_torch(x: np.ndarray) -> "torch.Tensor":
    """PyTorch cannot compute with single float4 values, so it gets them as float32."""
    return to_torch(x.astype(np.float32) if x.dtype.name == "float4_e2m1fn" else x)


def as_fp4(values: np.ndarray, name: str) -> np.ndarray:
    """The float4 values that PyTorch held as float32."""
    narrow = values.astype(parse_dtype("float4_e2m1fn"))
    if not np.array_equal(narrow.astype(np.float32), values):
        raise TypeError(f"{name} is float32, which stands for float4_e2m1fn here, but it holds other values")
    return narrow


def from_codes(codes: AnyArray, dtype: np.dtype) -> AnyArray:
    return codes.astype(parse_dtype("uint4") if bit_width(dtype) == 4 else np.uint8).view(dtype)


def float32_bits(x: AnyArray, name: str) -> AnyArray:
    """As int32. Working on bits keeps subnormals, which XLA's arithmetic flushes to zero."""
    if x.dtype.name not in _WIDE_FLOATS:
        raise TypeError(f"{name} must be {', '.join(_WIDE_FLOATS)}, got {x.dtype}; convert it first")
    if x.dtype.name == "bfloat16":
        return x.view(np.int16).astype(np.int32) << 16
    with np.errstate(invalid="ignore"):
        return x.astype(np.float32).view(np.int32)
