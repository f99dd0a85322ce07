"""Draws from a JAX key, with the values of `jax.random`, for any window of a tensor of any size.

An element's counter is its row-major number, whatever the plan. The samplers are `jax.random`'s own, and get
the bits of a window through the key type in `keys.py`.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding

from jaxnpu._src.base.arrays import ArrayLike
from jaxnpu._src.base.dtypes import DTypeLike, is_float, is_integer
from jaxnpu._src.base.shapes import ShapeLike, as_shape
from jaxnpu._src.core.inputs import as_array, as_dtype
from jaxnpu._src.core.interface import from_values
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.formats.ids import FormatLike
from jaxnpu._src.random.coverage import cover
from jaxnpu._src.random.draws import (
    Sharding,
    as_parameter,
    as_result,
    check_ordered,
    check_probability,
    named_sharding,
    on_mesh,
    shard_by_shard,
)
from jaxnpu._src.random.plan import SlicePlan, SliceState
from jaxnpu._src.random.threefry.keys import key_words, window_key
from jaxnpu._src.random.uint64 import U64
from jaxnpu._src.random.window import WindowLike, parse_window
from jaxnpu._src.views.view import View


class _Options(NamedTuple):
    """The keyword arguments that every draw takes, as the caller gave them."""

    format: FormatLike | None
    window: WindowLike
    plan: SlicePlan | None
    sharding: Sharding


class _Program(NamedTuple):
    """What one compiled draw is made for. The key, the window's start and the parameters are its arguments.

    Attributes:
      sampler: a function of `jax.random`.
      steps: those of the window.
      dtype: the type to ask the sampler for, or None if it takes none.
      sharding: that of the result.
    """

    sampler: Callable[..., jax.Array]
    steps: View
    dtype: np.dtype | None
    sharding: NamedSharding | None


@functools.partial(jax.jit, static_argnums=0)
@jax.named_scope("npu.random.threefry")
def _sample(program: _Program, key: jax.Array, start: U64, parameters: dict[str, jax.Array]) -> jax.Array:
    typed = {} if program.dtype is None else {"dtype": program.dtype}

    def draw(key: jax.Array, start: U64, parameters: dict[str, jax.Array]) -> jax.Array:
        windowed = window_key(key, start, program.steps)
        return program.sampler(windowed, shape=program.steps.shape, **parameters, **typed)

    return shard_by_shard(draw, program.sharding, key, start, parameters)


def _draw(
    sampler: Callable[..., jax.Array],
    key: jax.Array,
    shape: ShapeLike,
    dtype: np.dtype | None,
    options: _Options,
    **parameters: jax.Array,
) -> NpuTensor:
    """Runs a sampler of `jax.random` on a window. Its `parameters` broadcast to the whole `shape`."""
    shape = as_shape(shape)
    coverage = None
    if options.plan is not None:
        coverage = cover(options.plan, shape, np.dtype(dtype or np.bool_))
        if isinstance(options.window, SliceState) and not coverage.is_row_major:
            raise ValueError(
                "window is a block of a plan for permuted strides, but threefry counts row-major"
            )
    window = parse_window(options.window, shape, coverage=coverage)
    parameters = {name: window.cut(value, name) for name, value in parameters.items()}

    sharding = named_sharding(options.sharding)
    key = on_mesh(key_words(key), sharding)
    values = _sample(_Program(sampler, window.steps, dtype, sharding), key, window.start, parameters)
    return as_result(values, options.format)


def _float_dtype(dtype: DTypeLike | None) -> np.dtype:
    return as_dtype(float if dtype is None else dtype)


def bits(
    key: jax.Array,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
    *,
    format: FormatLike | None = None,
    window: WindowLike = None,
    plan: SlicePlan | None = None,
    out_sharding: Sharding = None,
) -> NpuTensor:
    """Random unsigned integers, as `jax.random.bits`.

    Args:
      key: a typed or raw threefry key.
      shape: the shape of the whole tensor.
      dtype: an unsigned type. By default JAX's.
      format: the format of the result.
      window: the part to draw, as in `uniform`.
      plan: the blocks to draw in, as in `uniform`.
      out_sharding: how to shard the result, as in `uniform`.

    Returns:
      The values of the window, or of the whole.

    Raises:
      ValueError: if the window or the plan does not fit the shape.
      TypeError: if `key` is not one threefry key.

    >>> npu.random.bits(jax.random.key(0), (2,), "uint8").tolist()
    [167, 146]
    """
    dtype = as_dtype(jax.dtypes.canonicalize_dtype(np.uint) if dtype is None else dtype)
    options = _Options(format=format, window=window, plan=plan, sharding=out_sharding)
    return _draw(jax.random.bits, key, shape, dtype, options)


def uniform(
    key: jax.Array,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
    *,
    format: FormatLike | None = None,
    window: WindowLike = None,
    plan: SlicePlan | None = None,
    out_sharding: Sharding = None,
) -> NpuTensor:
    """Uniform values in [minval, maxval), as `jax.random.uniform`.

    Args:
      key: a typed or raw threefry key.
      shape: the shape of the whole tensor.
      dtype: a floating type. By default JAX's.
      minval: the lower bound, a number or an array.
      maxval: the upper bound, which is left out.
      format: the format of the result.
      window: the part to draw: a slice for each leading axis, or one block of the plan.
      plan: a `slice_plan` for `shape`. It divides the work and never changes a value.
      out_sharding: how to shard the logical axes. Each device draws only its own part.

    Returns:
      The values of the window, or of the whole.

    Raises:
      ValueError: if the window or the plan does not fit the shape, or the bounds are out of order.
      TypeError: if `key` is not one threefry key.

    >>> key = jax.random.key(0)
    >>> part = npu.random.uniform(key, (2**20, 2**20), window=np.s_[:1, 2:4])
    >>> part.tolist() == [jax.random.uniform(key, (4,))[2:].tolist()]
    True
    """
    dtype = _float_dtype(dtype)
    check_ordered(minval, maxval)
    low = as_parameter(minval, "minval", dtype)
    high = as_parameter(maxval, "maxval", dtype)
    options = _Options(format=format, window=window, plan=plan, sharding=out_sharding)
    return _draw(jax.random.uniform, key, shape, dtype, options, minval=low, maxval=high)


def normal(
    key: jax.Array,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
    *,
    format: FormatLike | None = None,
    window: WindowLike = None,
    plan: SlicePlan | None = None,
    out_sharding: Sharding = None,
) -> NpuTensor:
    """Standard normal values, as `jax.random.normal`.

    Args:
      key: a typed or raw threefry key.
      shape: the shape of the whole tensor.
      dtype: a floating type. By default JAX's.
      format: the format of the result.
      window: the part to draw, as in `uniform`.
      plan: the blocks to draw in, as in `uniform`.
      out_sharding: how to shard the result, as in `uniform`.

    Returns:
      The values of the window, or of the whole.

    Raises:
      ValueError: if the window or the plan does not fit the shape.
      TypeError: if `key` is not one threefry key.

    >>> npu.random.normal(jax.random.key(0), (40, 20), "float16", format="NZ").storage_sizes
    (2, 3, 16, 16)
    """
    options = _Options(format=format, window=window, plan=plan, sharding=out_sharding)
    return _draw(jax.random.normal, key, shape, _float_dtype(dtype), options)


def exponential(
    key: jax.Array,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
    *,
    format: FormatLike | None = None,
    window: WindowLike = None,
    plan: SlicePlan | None = None,
    out_sharding: Sharding = None,
) -> NpuTensor:
    """Exponential values of rate 1, as `jax.random.exponential`.

    Args:
      key: a typed or raw threefry key.
      shape: the shape of the whole tensor.
      dtype: a floating type. By default JAX's.
      format: the format of the result.
      window: the part to draw, as in `uniform`.
      plan: the blocks to draw in, as in `uniform`.
      out_sharding: how to shard the result, as in `uniform`.

    Returns:
      The values of the window, or of the whole.

    Raises:
      ValueError: if the window or the plan does not fit the shape.
      TypeError: if `key` is not one threefry key.

    >>> round(npu.random.exponential(jax.random.key(0)).item(), 3)
    2.95
    """
    options = _Options(format=format, window=window, plan=plan, sharding=out_sharding)
    return _draw(jax.random.exponential, key, shape, _float_dtype(dtype), options)


def bernoulli(
    key: jax.Array,
    p: ArrayLike = 0.5,
    shape: ShapeLike | None = None,
    *,
    format: FormatLike | None = None,
    window: WindowLike = None,
    plan: SlicePlan | None = None,
    out_sharding: Sharding = None,
) -> NpuTensor:
    """Booleans that are true with probability `p`, as `jax.random.bernoulli` in its default mode.

    Args:
      key: a typed or raw threefry key.
      p: the probability, a number or an array.
      shape: the shape of the whole tensor. By default that of `p`.
      format: the format of the result.
      window: the part to draw, as in `uniform`.
      plan: the blocks to draw in, as in `uniform`.
      out_sharding: how to shard the result, as in `uniform`.

    Returns:
      The values of the window, or of the whole.

    Raises:
      ValueError: if the window or the plan does not fit the shape, or `p` is outside [0, 1].
      TypeError: if `key` is not one threefry key.

    >>> npu.random.bernoulli(jax.random.key(0), [0.0, 1.0]).tolist()
    [False, True]
    """
    check_probability(p)
    p = as_parameter(p, "p", float)
    shape = p.shape if shape is None else shape
    options = _Options(format=format, window=window, plan=plan, sharding=out_sharding)
    return _draw(jax.random.bernoulli, key, shape, dtype=None, options=options, p=p)


def randint(
    key: jax.Array,
    shape: ShapeLike,
    minval: ArrayLike,
    maxval: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    format: FormatLike | None = None,
    window: WindowLike = None,
    plan: SlicePlan | None = None,
    out_sharding: Sharding = None,
) -> NpuTensor:
    """Integers in [minval, maxval), as `jax.random.randint`.

    Args:
      key: a typed or raw threefry key.
      shape: the shape of the whole tensor.
      minval: the lower bound, a number or an array.
      maxval: the upper bound, which is left out.
      dtype: an integer type. By default JAX's.
      format: the format of the result.
      window: the part to draw, as in `uniform`.
      plan: the blocks to draw in, as in `uniform`.
      out_sharding: how to shard the result, as in `uniform`.

    Returns:
      The values of the window, or of the whole.

    Raises:
      ValueError: if the window or the plan does not fit the shape, or the bounds are out of order.
      TypeError: if `key` is not one threefry key.

    >>> npu.random.randint(jax.random.key(0), (4,), 0, 10).tolist()
    [9, 0, 2, 3]
    """
    dtype = as_dtype(int if dtype is None else dtype)
    if not is_integer(dtype):
        raise TypeError(f"dtype must be an integer type, got {dtype}")
    check_ordered(minval, maxval)
    low = _integer_bound(minval, "minval")
    high = _integer_bound(maxval, "maxval")
    options = _Options(format=format, window=window, plan=plan, sharding=out_sharding)
    return _draw(jax.random.randint, key, shape, dtype, options, minval=low, maxval=high)


def _integer_bound(value: ArrayLike, name: str) -> jax.Array:
    """A Python integer that is too large for JAX's default type takes the unsigned type of that width."""
    signed = as_dtype(int)
    if isinstance(value, int) and value > np.iinfo(signed).max:
        return as_parameter(value, name, f"u{signed}")
    return as_parameter(value, name)


def dropout(key: jax.Array, x: ArrayLike, p: ArrayLike) -> tuple[NpuTensor, NpuTensor]:
    """Zeroes each element with probability `p` and divides the rest by 1 - p.

    Args:
      key: a typed or raw threefry key.
      x: floating values.
      p: the probability of dropping one.

    Returns:
      The result, and the mask of kept elements, which is `bernoulli(key, 1 - p, x.shape)`.

    Raises:
      ValueError: if `p` is outside [0, 1].
      TypeError: if `x` is not floating, or `key` is not one threefry key.

    >>> y, mask = npu.random.dropout(jax.random.key(0), np.ones(4, np.float32), 0.5)
    >>> y.tolist(), mask.tolist()
    ([0.0, 0.0, 2.0, 2.0], [False, False, True, True])
    """
    x = as_array(x)
    if not is_float(x.dtype):
        raise TypeError(f"x must have a floating type, got {x.dtype}")
    check_probability(p)
    if not isinstance(p, int | float):  # a Python number is subtracted first, and so rounded only once
        p = as_parameter(p, "p")
    keep = as_parameter(1 - p, "p", float)
    mask = bernoulli(key, keep, x.shape)
    with jax.named_scope("npu.random.dropout"), jax.numpy_dtype_promotion("standard"):
        divisor = jnp.where(keep > 0, keep, 1)  # a division by 0 would put NaN into the gradient
        scaled = (x / divisor).astype(x.dtype)
        return from_values(jnp.where(mask.to_array(), scaled, 0)), mask
