"""The decorator that lets one body of code take the arrays of NumPy, JAX and PyTorch, and tensors."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from jaxnpu._src.base.arrays import AnyArray, is_jax, is_tensor, is_torch, plain_array, to_torch
from jaxnpu._src.base.dtypes import is_integer
from jaxnpu._src.ops import primitives
from jaxnpu._src.ops.arguments import Kind, Parameter, as_element_type, parameters_of
from jaxnpu._src.ops.stored import InArray, InTensor, Stored
from jaxnpu._src.quant.libraries import taken

_Arguments = ParamSpec("_Arguments")
_Results = TypeVar("_Results")


def operator(function: Callable[_Arguments, _Results]) -> Callable[_Arguments, _Results]:
    """Converts each argument as its annotation says (see `arguments.py`), and then calls `function`.

    If any array is JAX's, the function gets only JAX's, and otherwise only NumPy's. The exception is 64-bit
    data while JAX's x64 mode is off, which stays on the host. PyTorch's arrays are worked on in NumPy, and
    give PyTorch's results.
    """
    signature = inspect.signature(function)
    converted = {name: each for name, each in parameters_of(function).items() if isinstance(each.kind, Kind)}

    @functools.wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Results:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given = [leaf for name in converted for leaf in _leaves(bound.arguments[name])]
        in_jax = any(map(is_jax, given))
        for name, parameter in converted.items():
            bound.arguments[name] = _converted(bound.arguments[name], name, parameter, in_jax=in_jax)
        with np.errstate(all="ignore"):  # a card raises nothing for an overflow or a NaN
            results = function(*bound.args, **bound.kwargs)
        if not in_jax and any(map(is_torch, given)):
            return _in_torch(results)
        return results

    return call


def _leaves(value: object) -> list[object]:
    """What tells an argument's library."""
    if isinstance(value, list | tuple):
        return [leaf for each in value for leaf in _leaves(each)]
    return [value.data if is_tensor(value) else value]  # type: ignore[attr-defined]


def _converted(value: Any, name: str, parameter: Parameter, *, in_jax: bool) -> Any:
    if value is None:
        if parameter.is_optional:
            return None
        raise TypeError(f"{name} is required, but got None")
    match parameter.kind:
        case Kind.DTYPE:
            return as_element_type(value, name)
        case Kind.INTEGERS:
            return _as_integers(value, name, in_jax=in_jax)
        case Kind.ARRAYS:
            if not isinstance(value, list | tuple):
                raise TypeError(f"{name} must be a list of arrays, got a {type(value).__name__}")
            return [_as_array(each, f"{name}[{at}]", in_jax=in_jax) for at, each in enumerate(value)]
        case Kind.WEIGHT if is_tensor(value) and is_jax(value.data):
            return value
        case Kind.CACHE | Kind.WRITTEN:
            if isinstance(value, Stored):  # the PyTorch device's own
                return value
            if is_tensor(value):
                return InTensor(value, in_jax=in_jax)
            return InArray(_as_array(value, name, in_jax=in_jax))
    return _as_array(value, name, in_jax=in_jax)


def _as_array(value: Any, name: str, *, in_jax: bool) -> AnyArray:
    """Python's numbers and lists become float32 or int32, as they would in JAX."""
    if isinstance(value, list | tuple | int | float) and any(map(is_jax, _leaves(value))):
        return primitives.jax_only().stacked_numbers(value)
    if is_torch(value):
        _, (array,) = taken(value)
    else:
        array = plain_array(value)
    if array.dtype.kind in "OSU":
        raise TypeError(f"{name} must be an array or a tensor, got {value!r:.60}")
    if isinstance(value, list | tuple | int | float):
        fits_int32 = array.dtype == np.int64 and bool((abs(array) < 2**31).all())
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        elif fits_int32:
            array = array.astype(np.int32)
    return primitives.jax_only().from_host(array) if in_jax else array


def _as_integers(value: Any, name: str, *, in_jax: bool) -> AnyArray:
    array = _as_array(value, name, in_jax=in_jax)
    if array.size and not is_integer(array.dtype):
        raise TypeError(f"{name} must be integers, got {array.dtype}")
    if array.ndim != 1:
        raise ValueError(f"{name} must be a list of integers, got shape {array.shape}")
    return primitives.as_indices(array, name, in_jax=in_jax)


def _in_torch(results: Any) -> Any:
    if isinstance(results, list | tuple):
        return type(results)(map(_in_torch, results))
    return to_torch(np.asarray(results)) if isinstance(results, np.ndarray | np.generic) else results
