"""Draws from a JAX key, with the values of `jax.random`, for any window of a tensor of any size.

An element's counter is its block's start plus its place in the block, which is its row-major number
whatever the plan. The transforms are `jax.random`'s own, applied to those bits through a key type.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl, threefry2x32_p
from jax.sharding import NamedSharding

from jaxnpu._src.core.arrays import as_array, as_dtype, is_typed_key
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.layout.dtypes import DTypeLike, is_float, is_integer
from jaxnpu._src.layout.formats import FormatLike
from jaxnpu._src.layout.shapes import Shape, ShapeLike, as_shape, row_major
from jaxnpu._src.layout.view import View
from jaxnpu._src.random.ciphers import threefry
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
from jaxnpu._src.random.window import WindowLike, numbers, parse_window
from jaxnpu._src.random.words import U64


def key_words(key: Any) -> jax.Array:
    """The two words of a typed or raw threefry key."""
    if is_typed_key(key):
        if (implementation := jax.random.key_impl(key)) != "threefry2x32":
            raise TypeError(f"key must be a threefry2x32 key, got one of {implementation}")
        key = jax.random.key_data(key)
    if getattr(key, "dtype", None) != np.uint32 or key.shape != (2,):
        raise TypeError(f"key must be one threefry2x32 key, such as jax.random.key(0), got {key!r}")
    return key


@functools.lru_cache(maxsize=1024)
def _key_type(steps: View) -> Any:
    """Keys of four words, the caller's two and a window's start, whose bits are those of that window."""

    def random_bits(key: jax.Array, width: int, shape: Shape) -> jax.Array:
        words = U64(*threefry(key[0], key[1], *numbers(U64(key[2], key[3]), steps)))
        return words.joined() if width == 64 else (words.hi ^ words.lo).astype(f"uint{width}")

    def split(key: jax.Array, shape: Shape) -> jax.Array:
        # JAX's own cipher is a loop, which keeps XLA from fusing the split into the draw.
        words = threefry2x32_p.bind(key[0], key[1], *numbers(U64.of(0), View.whole(tuple(shape))))
        return jnp.stack(jnp.broadcast_arrays(*words, key[2], key[3]), axis=-1)

    def unused(*arguments: Any) -> jax.Array:
        raise TypeError("a window's key is only split and drawn from")

    return define_prng_impl(key_shape=(4,), seed=unused, split=split, random_bits=random_bits, fold_in=unused)


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
@jax.named_scope("npu.random.threefry")
def _sample(
    sampler: Callable[..., jax.Array],
    steps: View,
    dtype: np.dtype | None,
    sharding: NamedSharding | None,
    key: jax.Array,
    start: U64,
    parameters: dict[str, jax.Array],
) -> jax.Array:
    def draw(key: jax.Array, start: U64, parameters: dict[str, jax.Array]) -> jax.Array:
        windowed = jax.random.wrap_key_data(jnp.stack([key[0], key[1], *start]), impl=_key_type(steps))
        return sampler(
            windowed, shape=steps.shape, **parameters, **({} if dtype is None else {"dtype": dtype})
        )

    return shard_by_shard(draw, sharding, key, start, parameters)


def _draw(
    sampler: Callable[..., jax.Array],
    key: Any,
    shape: ShapeLike,
    dtype: np.dtype | None,
    options: tuple[FormatLike | None, WindowLike, SlicePlan | None, Sharding],
    **parameters: jax.Array,
) -> NpuTensor:
    format, window, plan, sharding = options
    shape = as_shape(shape)
    coverage = None if plan is None else cover(plan, shape, np.dtype(dtype or np.bool_))
    if coverage and isinstance(window, SliceState) and not coverage.is_row_major:
        raise ValueError("window is a block of a plan for permuted strides, but threefry counts row-major")
    part = parse_window(window, shape, row_major(shape), coverage)
    parameters = {name: part.cut(value, name) for name, value in parameters.items()}
    sharding = named_sharding(sharding)
    key = on_mesh(key_words(key), sharding)
    return as_result(_sample(sampler, part.steps, dtype, sharding, key, part.start, parameters), format)


def _float_dtype(dtype: DTypeLike) -> np.dtype:
    return as_dtype(float if dtype is None else dtype)


def bits(
    key: Any,
    shape: ShapeLike = (),
    dtype: DTypeLike = None,
    *,
    format: FormatLike | None = None,
    window: WindowLike = None,
    plan: SlicePlan | None = None,
    out_sharding: Sharding = None,
) -> NpuTensor:
    """Random unsigned integers, as `jax.random.bits`. The keywords are those of `uniform`.

    >>> npu.random.bits(jax.random.key(0), (2,), "uint8").tolist()
    [167, 146]
    """
    dtype = as_dtype(jax.dtypes.canonicalize_dtype(np.uint) if dtype is None else dtype)
    return _draw(jax.random.bits, key, shape, dtype, (format, window, plan, out_sharding))


def uniform(
    key: Any,
    shape: ShapeLike = (),
    dtype: DTypeLike = None,
    minval: Any = 0.0,
    maxval: Any = 1.0,
    *,
    format: FormatLike | None = None,
    window: WindowLike = None,
    plan: SlicePlan | None = None,
    out_sharding: Sharding = None,
) -> NpuTensor:
    """Uniform values in [minval, maxval), as `jax.random.uniform`.

    Args:
      key: a typed or raw threefry key.
      format: the format of the result.
      window: the part to draw: a slice for each leading axis, or one block of the plan.
      plan: a `slice_plan` for `shape`. It divides the work and never changes a value.
      out_sharding: how to shard the logical axes. Each device draws only its own part.

    >>> key = jax.random.key(0)
    >>> part = npu.random.uniform(key, (2**20, 2**20), window=np.s_[:1, 2:4])
    >>> part.tolist() == [jax.random.uniform(key, (4,))[2:].tolist()]
    True
    """
    dtype = _float_dtype(dtype)
    check_ordered(minval, maxval)
    bounds = {
        "minval": as_parameter(minval, "minval", dtype),
        "maxval": as_parameter(maxval, "maxval", dtype),
    }
    return _draw(jax.random.uniform, key, shape, dtype, (format, window, plan, out_sharding), **bounds)


def normal(
    key: Any,
    shape: ShapeLike = (),
    dtype: DTypeLike = None,
    *,
    format: FormatLike | None = None,
    window: WindowLike = None,
    plan: SlicePlan | None = None,
    out_sharding: Sharding = None,
) -> NpuTensor:
    """Standard normal values, as `jax.random.normal`. The keywords are those of `uniform`.

    >>> npu.random.normal(jax.random.key(0), (40, 20), "float16", format="NZ").storage_sizes
    (2, 3, 16, 16)
    """
    return _draw(jax.random.normal, key, shape, _float_dtype(dtype), (format, window, plan, out_sharding))


def exponential(
    key: Any,
    shape: ShapeLike = (),
    dtype: DTypeLike = None,
    *,
    format: FormatLike | None = None,
    window: WindowLike = None,
    plan: SlicePlan | None = None,
    out_sharding: Sharding = None,
) -> NpuTensor:
    """Exponential values of rate 1, as `jax.random.exponential`. The keywords are those of `uniform`.

    >>> round(npu.random.exponential(jax.random.key(0)).item(), 3)
    2.95
    """
    return _draw(
        jax.random.exponential, key, shape, _float_dtype(dtype), (format, window, plan, out_sharding)
    )


def bernoulli(
    key: Any,
    p: Any = 0.5,
    shape: ShapeLike | None = None,
    *,
    format: FormatLike | None = None,
    window: WindowLike = None,
    plan: SlicePlan | None = None,
    out_sharding: Sharding = None,
) -> NpuTensor:
    """Booleans that are true with probability `p`, as `jax.random.bernoulli` in its default mode.

    >>> npu.random.bernoulli(jax.random.key(0), [0.0, 1.0]).tolist()
    [False, True]
    """
    check_probability(p)
    p = as_parameter(p, "p", float)
    shape = p.shape if shape is None else shape
    return _draw(jax.random.bernoulli, key, shape, None, (format, window, plan, out_sharding), p=p)


def randint(
    key: Any,
    shape: ShapeLike,
    minval: Any,
    maxval: Any,
    dtype: DTypeLike = None,
    *,
    format: FormatLike | None = None,
    window: WindowLike = None,
    plan: SlicePlan | None = None,
    out_sharding: Sharding = None,
) -> NpuTensor:
    """Integers in [minval, maxval), as `jax.random.randint`. The keywords are those of `uniform`.

    >>> npu.random.randint(jax.random.key(0), (4,), 0, 10).tolist()
    [9, 0, 2, 3]
    """
    dtype = as_dtype(int if dtype is None else dtype)
    if not is_integer(dtype):
        raise TypeError(f"dtype must be an integer type, got {dtype}")
    check_ordered(minval, maxval)
    bounds = {"minval": _bound(minval, "minval"), "maxval": _bound(maxval, "maxval")}
    return _draw(jax.random.randint, key, shape, dtype, (format, window, plan, out_sharding), **bounds)


def _bound(value: Any, name: str) -> jax.Array:
    past_signed = isinstance(value, int) and value > np.iinfo(as_dtype(int)).max
    return as_parameter(value, name, f"u{as_dtype(int)}" if past_signed else None)


def dropout(key: Any, x: Any, p: Any) -> tuple[NpuTensor, NpuTensor]:
    """Zeroes each element with probability `p` and divides the rest by 1 - p.

    Returns the result and the mask of kept elements, which is `bernoulli(key, 1 - p, x.shape)`.

    >>> y, mask = npu.random.dropout(jax.random.key(0), np.ones(4, np.float32), 0.5)
    >>> y.tolist(), mask.tolist()
    ([0.0, 0.0, 2.0, 2.0], [False, False, True, True])
    """
    x = as_array(x)
    if not is_float(x.dtype):
        raise TypeError(f"x must have a floating type, got {x.dtype}")
    check_probability(p)
    keep = as_parameter(1 - p if isinstance(p, int | float) else 1 - as_parameter(p, "p"), "p", float)
    mask = bernoulli(key, keep, x.shape)
    with jax.named_scope("npu.random.dropout"):
        scaled = (x / jnp.where(keep > 0, keep, 1)).astype(x.dtype)
        return NpuTensor._of(jnp.where(mask.to_array(), scaled, 0)), mask
