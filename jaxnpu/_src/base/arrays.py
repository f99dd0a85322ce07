"""Telling the arrays of NumPy, JAX and PyTorch apart, and converting them.

An array is told by the classes that it inherits from, so that no library has to be imported to ask.
"""

import functools
import importlib
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol, TypeGuard

import numpy as np

from jaxnpu._src.base.dtypes import element_type

if TYPE_CHECKING:
    import jax
    import torch


class _SupportsArray(Protocol):
    def __array__(self) -> np.ndarray: ...


class TorchLike(Protocol):
    """A `torch.Tensor`, as a parameter. Where PyTorch is missing, that name would match every argument."""

    def data_ptr(self) -> int: ...


ArrayLike = _SupportsArray | complex | Sequence["ArrayLike"]

# An array of whichever library the caller used. PyTorch is optional, so no union can name all three.
AnyArray = Any


class TensorBase:
    """The class by which the rooms below `core` know an `NpuTensor`, without importing JAX."""

    __slots__ = ()


class PackedBase:
    """The class by which the rooms below `rnn` know a packed sequence, which has `data` and `replace`."""


def _inherits(x: object, package: str, name: str) -> bool:
    cls: type = type(x)
    return (package, name) in _ancestry(cls)


@functools.lru_cache(maxsize=256)
def _ancestry(cls: type) -> frozenset[tuple[str, str]]:
    """The package and the name of a class and of each of its ancestors."""
    return frozenset(
        (each.__module__.partition(".")[0], each.__name__.rpartition(".")[2]) for each in cls.__mro__
    )


def is_torch(x: object) -> "TypeGuard[torch.Tensor]":
    return _inherits(x, "torch", "Tensor")


def is_traced(x: object) -> bool:
    return _inherits(x, "jax", "Tracer")


def is_jax(x: object) -> "TypeGuard[jax.Array]":
    return _inherits(x, "jax", "Array") or is_traced(x)


def is_tensor(x: object) -> bool:
    return isinstance(x, TensorBase)


@functools.singledispatch
def plain_array(x: object) -> AnyArray:
    """An array as it is, and anything else as a NumPy array. `core` adds the case of a tensor: its values."""
    return x if is_torch(x) or is_jax(x) else np.asarray(x)


def require(module: str, extra: str) -> ModuleType:
    """An optional library, or an ImportError that says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module.partition('.')[0]}, which could not be imported: "
            f"install it from a clone of jaxnpu with pip install '.[{extra}]'"
        ) from error


def to_numpy(x: object) -> np.ndarray:
    """The values of any array on the host, with every bit kept."""
    if not is_torch(x):
        return np.asarray(x)
    row, host = element_type(x.dtype), x.detach().cpu().resolve_conj().resolve_neg()
    if not row.carrier:
        return host.numpy()
    return host.view(getattr(require("torch", "torch"), row.carrier)).numpy().view(row.dtype)


def to_torch(x: np.ndarray) -> "torch.Tensor":
    """A PyTorch copy of a NumPy array, with every bit kept."""
    library, row = require("torch", "torch"), element_type(x.dtype)
    if row.bits < 8:
        raise TypeError(f"PyTorch cannot compute with {x.dtype}: use astype, or pack_int4")
    carried = np.array(x, order="C").view(row.carrier or x.dtype)
    return library.from_numpy(carried).view(getattr(library, row.name))
