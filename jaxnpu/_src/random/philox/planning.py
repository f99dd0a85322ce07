"""Checks the arguments of each Philox draw, and plans it by the device's row in `streams.py`.

A plan needs no generator and compiles nothing. `Philox` runs it at once. The PyTorch device first learns from
it how far to advance, and runs it among its own programs.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import ArrayLike
from jaxnpu._src.base.dtypes import DTypeLike, is_integer, parse_dtype
from jaxnpu._src.core.inputs import as_array, as_dtype
from jaxnpu._src.random.devices import Device
from jaxnpu._src.random.draws import check_ordered, check_probability, check_rule
from jaxnpu._src.random.philox.integers import FLOAT_TYPES
from jaxnpu._src.random.philox.mappings import Mapping
from jaxnpu._src.random.philox.permutation import KEY_LANES, key_transform
from jaxnpu._src.random.philox.streams import PlannedDropout, stream_of
from jaxnpu._src.random.philox.target import PlannedDraw, Request


class PlannedPermutation(NamedTuple):
    """The arguments of `permutation.permute`, and how far it takes the generator."""

    mapping: Mapping
    tie_offset: int
    advance: int


def float_dtype(dtype: DTypeLike) -> np.dtype:
    """The type of a draw of floats, checked."""
    dtype = as_dtype(dtype) if dtype is float else parse_dtype(dtype)
    if dtype.name not in FLOAT_TYPES:
        raise TypeError(f"the device's stream is modelled for float32, float16 and bfloat16, got {dtype}")
    return dtype


def plan_uniform(request: Request, minval: ArrayLike, maxval: ArrayLike) -> PlannedDraw:
    dtype = float_dtype(request.dtype)
    check_ordered(minval, maxval)
    limit = float(jnp.finfo(dtype).max)
    rule = f"minval, maxval and their distance must fit {dtype}"
    check_rule(lambda low, high: np.abs([low, high, high - low]) <= limit, rule, minval, maxval)
    stream = stream_of(request.device)
    transform = stream.uniform(dtype, is_shifted=not _is_known_to_be(minval, 0))
    return stream.target(request).plan_draw(transform, _scalar(minval, "minval"), _scalar(maxval, "maxval"))


def plan_normal(request: Request, mean: ArrayLike, std: ArrayLike) -> PlannedDraw:
    dtype = float_dtype(request.dtype)
    check_rule(lambda std: std >= 0, "std must not be negative", std)
    stream = stream_of(request.device)
    transform = stream.normal(dtype, is_shifted=not _is_known_to_be(mean, 0))
    return stream.target(request).plan_draw(transform, _scalar(mean, "mean"), _scalar(std, "std"))


def plan_exponential(request: Request, rate: ArrayLike) -> PlannedDraw:
    dtype = float_dtype(request.dtype)
    check_rule(lambda rate: rate > 0, "rate must be positive", rate)
    stream = stream_of(request.device)
    planned = stream.target(request).plan_draw(stream.exponential(dtype), _scalar(rate, "rate"))
    if stream.skips_infinite_rate and _is_known_to_be(rate, math.inf):
        return planned._replace(advance=0)
    return planned


def plan_randint(request: Request, minval: int | None, maxval: int | None) -> PlannedDraw:
    stream = stream_of(request.device)
    transform = stream.integers(minval, maxval, request.dtype)
    target = stream.target(request)
    planned = target.plan_draw(transform, lanes=transform.lanes)
    has_bounds = minval is not None or maxval is not None
    if stream.signed_range and has_bounds and transform.count >= 2**63:
        # The host sees a negative range, and so reserves counters as for a small one.
        return planned._replace(advance=target.advance(lanes=4))
    return planned


def plan_bernoulli(request: Request, p: ArrayLike) -> PlannedDraw:
    check_probability(p)
    return stream_of(request.device).bernoulli(request, p)


def plan_dropout(request: Request, p: float) -> PlannedDropout:
    """Here `request` describes the input, whose type decides the mask too."""
    float_dtype(request.dtype)  # refuses the other types
    check_probability(p)
    return stream_of(request.device).dropout(request, p)


def plan_permutation(device: Device, n: int, dtype: np.dtype) -> PlannedPermutation:
    if not is_integer(dtype) or n >= 2**31 or n - 1 > jnp.iinfo(dtype).max:
        raise ValueError(
            f"n must be below 2**31 and dtype an integer type that holds it, got {n} and {dtype}"
        )
    stream = stream_of(device)
    offsets = stream.permutation(device, n)
    keys = stream.target(Request(device, (n,), key_transform(n).dtype))
    return PlannedPermutation(keys.mapping(lanes=KEY_LANES), offsets.tie_offset, offsets.advance)


def _scalar(value: ArrayLike, name: str) -> jax.Array:
    value = as_array(value, name, np.float32)
    if value.ndim:
        raise ValueError(f"{name} must be one number, got shape {value.shape}")
    return value


def _is_known_to_be(value: ArrayLike, number: float) -> bool:
    """Only a Python number counts. An array is treated alike whether it is traced or not."""
    return isinstance(value, int | float) and value == number
