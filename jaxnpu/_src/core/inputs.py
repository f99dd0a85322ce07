"""The gate through which values become JAX arrays. Nothing passes that JAX would narrow in silence."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import ArrayLike, is_torch, is_traced, plain_array, to_numpy
from jaxnpu._src.base.dtypes import DTypeLike, is_integer, limits, parse_dtype
from jaxnpu._src.base.shapes import Shape

_X64 = "turn on 64-bit mode with jax.config.update('jax_enable_x64', True)"


def narrowed(dtype: np.dtype | type) -> np.dtype:
    """The type in which JAX holds `dtype` at present."""
    return np.dtype(jax.dtypes.canonicalize_dtype(dtype))


def as_dtype(dtype: DTypeLike) -> np.dtype:
    """A type that JAX can hold. Python's `int`, `float` and `complex` mean JAX's defaults."""
    if any(dtype is python_type for python_type in (int, float, complex)):
        return narrowed(cast(type, dtype))
    dtype = parse_dtype(dtype)
    if narrowed(dtype) != dtype:
        raise TypeError(
            f"JAX's x64 mode is off, so it cannot hold {dtype}: pass dtype={narrowed(dtype)}, or {_X64}"
        )
    return dtype


def is_python_value(x: object) -> bool:
    return isinstance(x, bool | int | float | complex | list | tuple | range | np.int64 | np.uint64)


def as_array(x: Any, name: str = "x", dtype: DTypeLike | None = None) -> jax.Array:
    """The logical values of a tensor, an array of any library, a number or a list.

    64-bit arrays need x64 mode or a `dtype`. Python numbers and lists take JAX's default types.
    """
    dtype = None if dtype is None else as_dtype(dtype)
    from_python = is_python_value(x) and not any(getattr(leaf, "ndim", 0) for leaf in jax.tree.leaves(x))
    if is_python_value(x) and not is_concrete(x):
        x = jnp.asarray(x)
    elif from_python and dtype == np.uint64 and min(jax.tree.leaves(x), default=0) >= 0:
        x = np.asarray(x, dtype)  # NumPy would take a list with small and huge integers through float64
    x = to_numpy(x) if is_torch(x) else plain_array(x)
    if dtype is None and is_float0(x):
        return x
    try:
        held = parse_dtype(x.dtype)
    except TypeError as error:
        raise TypeError(f"{name} must be a tensor, an array or numbers, but its {error}") from None
    if dtype is None:
        dtype = narrowed(held)
        if dtype != held and not from_python:
            raise TypeError(
                f"{name} is {held}, which JAX would narrow to {dtype} because its x64 mode is off: "
                f"ask for that with npu.tensor({name}, dtype='{dtype}'), or {_X64}"
            )
    if isinstance(x, jax.Array) and narrowed(held) == held:
        return x if held == dtype and not x.weak_type else x.astype(dtype)
    x = np.asarray(x)
    # Copies, since JAX may share the memory that it is given.
    if narrowed(held) == held and not from_python:  # JAX converts, so that the result is the same under jit
        copy = jax.device_put(x.astype(held))
        return copy if held == dtype else copy.astype(dtype)
    if is_integer(dtype) and held.kind in "iuf" and x.size:
        room, least, most = limits(dtype), x.min().item(), x.max().item()
        if not (room.min - 1 < least and most < room.max + 1):
            raise ValueError(
                f"{name} holds values from {least} to {most}, which do not fit {dtype}: "
                f"pass a wider dtype=; for 64 bits, {_X64}"
            )
    return jax.device_put(x.astype(dtype))


def as_array_or_ids(x: Any, name: str) -> jax.Array:
    """`as_array`, which also takes 64-bit integers that fit 32 bits. NumPy and PyTorch make ids so."""
    dtype = parse_dtype(x.dtype) if str(getattr(x, "dtype", "")).endswith("int64") else None
    return as_array(x, name, None if dtype is None else narrowed(dtype))


def promoted(*dtypes: np.dtype) -> np.dtype:
    """The type in which JAX combines these, unless that is a narrowed int64."""
    dtype = jnp.result_type(*dtypes)
    if dtype == np.int32 and any(each == np.uint32 for each in dtypes):
        raise TypeError(f"uint32 and a signed type need int64 together: convert one with astype, or {_X64}")
    return dtype


def saturated(x: jax.Array, dtype: np.dtype | type) -> jax.Array:
    """`x` in an integer type. A value beyond that type becomes its nearest end, and does not wrap around."""
    if not is_integer(x.dtype):
        return x.astype(dtype)  # XLA's conversion of a float saturates by itself
    room = limits(np.dtype(dtype))
    own = limits(x.dtype)
    least = np.array(max(room.min, own.min), x.dtype)
    most = np.array(min(room.max, own.max), x.dtype)
    return jnp.clip(x, least, most).astype(dtype)


def as_values(x: ArrayLike, name: str, shape: Shape, dtype: np.dtype) -> jax.Array:
    """`x` in the type of the place that it is written to, checked to broadcast to that place's shape."""
    x = as_array(x, name, dtype) if is_python_value(x) else as_array(x, name).astype(dtype)
    surplus = max(0, x.ndim - len(shape))
    pairs = zip(reversed(x.shape), (*reversed(shape), *[1] * surplus), strict=False)
    if any(size not in (1, wanted) for size, wanted in pairs):
        raise ValueError(f"{name} has shape {x.shape}, which does not broadcast to {shape}")
    return x.reshape(x.shape[surplus:]) if surplus else x


def is_concrete(x: object) -> bool:
    """Whether the values of an array, a tensor or a list are known now, as they are outside jit."""
    return not any(map(is_traced, jax.tree.leaves(x)))


def known_or_traced(x: ArrayLike, name: str) -> np.ndarray | jax.Array:
    """Indices, masks or lengths: on the host if their values are known, where 64 bits need no x64 mode."""
    return to_numpy(x) if is_concrete(x) else as_array(x, name)


def is_float0(x: object) -> bool:
    """Whether it is the gradient of integers, which has a shape and no values."""
    return getattr(x, "dtype", None) == jax.dtypes.float0


def is_typed_key(x: object) -> bool:
    return isinstance(x, jax.Array) and jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def index_dtype(elements: int, what: str) -> np.dtype:
    """A type that can count to `elements`. Past 2^31, JAX's 32-bit indices would wrap in silence."""
    if elements < 2**31:
        return np.dtype(np.int32)
    if narrowed(np.int64) != np.int64:
        raise ValueError(
            f"{what} needs indices up to {elements}, past 32 bits: work on parts of it, or {_X64}"
        )
    return np.dtype(np.int64)
