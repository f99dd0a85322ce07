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
    """Stands for `torch.Tensor` in overloads. Without PyTorch that class is `Any`, and would match all."""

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
    """Names a class and each of its ancestors by top-level package and class, such as ("torch", "Tensor")."""
    names = set()
    for ancestor in cls.__mro__:
        package = ancestor.__module__.partition(".")[0]
        name = ancestor.__name__.rpartition(".")[2]  # JAX's Array calls itself "jaxlib._jax.Array"
        names.add((package, name))
    return frozenset(names)


def is_torch(x: object) -> "TypeGuard[torch.Tensor]":
    return _inherits(x, "torch", "Tensor")


def is_traced(x: object) -> bool:
    return _inherits(x, "jax", "Tracer")


def is_jax(x: object) -> "TypeGuard[jax.Array]":
    return _inherits(x, "jax", "Array") or is_traced(x)


def is_tensor(x: object) -> bool:
    """Whether `x` is an `NpuTensor`."""
    return isinstance(x, TensorBase)


@functools.singledispatch
def plain_array(x: object) -> AnyArray:
    """Leaves an array of any library as it is, and makes a NumPy array of anything else.

    `core` registers the case of an `NpuTensor`, which gives its values.
    """
    return x if is_torch(x) or is_jax(x) else np.asarray(x)


def require(module: str, extra: str) -> ModuleType:
    """Imports an optional library. If it is missing, the error names the `extra` that installs it."""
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
    row = element_type(x.dtype)
    host = x.detach().cpu().resolve_conj().resolve_neg()
    if not row.carrier:
        return host.numpy()
    # PyTorch hands NumPy only the types that NumPy itself has, so the bits cross as integers.
    carrier = getattr(require("torch", "torch"), row.carrier)
    return host.view(carrier).numpy().view(row.dtype)


def to_torch(x: np.ndarray) -> "torch.Tensor":
    """A PyTorch copy of a NumPy array, with every bit kept."""
    library = require("torch", "torch")
    row = element_type(x.dtype)
    if row.bits < 8:
        raise TypeError(f"PyTorch cannot compute with {x.dtype}: use astype, or pack_int4")
    carried = np.array(x, order="C").view(row.carrier or x.dtype)
    return library.from_numpy(carried).view(getattr(library, row.name))
