"""The gate through which values become JAX arrays. Nothing passes that JAX would narrow in silence."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import AnyArray, ArrayLike, is_torch, is_traced, plain_array, to_numpy
from jaxnpu._src.base.dtypes import DTypeLike, is_integer, limits, parse_dtype
from jaxnpu._src.base.shapes import Shape

INT32_INDICES = 2**31  # from this many elements on, int32 cannot count them

_TURN_ON_X64 = "turn on 64-bit mode with jax.config.update('jax_enable_x64', True)"
# NumPy's 64-bit scalars count as Python's, since NumPy gives them for plain integers, as in `np.prod(shape)`.
# Its float64 and complex128 are subclasses of Python's types.
_PYTHON_VALUES = bool | int | float | complex | list | tuple | range | np.int64 | np.uint64


def narrowed(dtype: np.dtype | type) -> np.dtype:
    """Returns the type in which JAX holds `dtype` at present: 32 bits for 64, unless x64 mode is on."""
    return np.dtype(jax.dtypes.canonicalize_dtype(dtype))


def as_dtype(dtype: DTypeLike) -> np.dtype:
    """Parses a type that JAX can hold. Python's `int`, `float` and `complex` mean JAX's defaults."""
    if any(dtype is python_type for python_type in (int, float, complex)):
        return narrowed(cast(type, dtype))
    dtype = parse_dtype(dtype)
    if narrowed(dtype) != dtype:
        raise TypeError(
            f"JAX's x64 mode is off, so it cannot hold {dtype}: "
            f"pass dtype={narrowed(dtype)}, or {_TURN_ON_X64}"
        )
    return dtype


def is_python_value(x: object) -> bool:
    """Whether it is a number or a sequence, which has no element type of its own that must be kept."""
    return isinstance(x, _PYTHON_VALUES)


def as_array(x: Any, name: str = "x", dtype: DTypeLike | None = None) -> jax.Array:
    """Returns the logical values of a tensor, an array of any library, a number or a list.

    64-bit arrays need x64 mode or a `dtype`. Python numbers and lists take JAX's default types.
    `name` is what an error calls `x`.
    """
    dtype = None if dtype is None else as_dtype(dtype)
    # A list of arrays is held to the rules for arrays.
    is_numbers = is_python_value(x) and not any(getattr(leaf, "ndim", 0) for leaf in jax.tree.leaves(x))
    if is_python_value(x) and not is_concrete(x):
        x = jnp.asarray(x)
    elif is_numbers and dtype == np.uint64 and min(jax.tree.leaves(x), default=0) >= 0:
        x = np.asarray(x, dtype)  # NumPy would take a list with small and huge integers through float64
    x = to_numpy(x) if is_torch(x) else plain_array(x)
    if dtype is None and is_float0(x):
        return x

    own_dtype = _dtype_of(x, name)
    jax_dtype = narrowed(own_dtype)
    is_too_wide = jax_dtype != own_dtype
    if dtype is None:
        if is_too_wide and not is_numbers:
            raise TypeError(
                f"{name} is {own_dtype}, which JAX would narrow to {jax_dtype} because its x64 mode is off: "
                f"ask for that with npu.tensor({name}, dtype='{jax_dtype}'), or {_TURN_ON_X64}"
            )
        dtype = jax_dtype

    if isinstance(x, jax.Array) and not is_too_wide:
        # `astype` also makes a weak type strong, so that later arithmetic cannot change it.
        return x if own_dtype == dtype and not x.weak_type else x.astype(dtype)

    # Below, NumPy's `astype` also makes a copy, which is needed since JAX may share the memory it is given.
    host = np.asarray(x)
    if is_too_wide or is_numbers:
        if is_integer(dtype) and own_dtype.kind in "iuf":
            _check_in_range(host, name, dtype)
        return jax.device_put(host.astype(dtype))
    array = jax.device_put(host.astype(own_dtype))
    # JAX converts, and not NumPy, so that the result is the same under jit.
    return array if own_dtype == dtype else array.astype(dtype)


def _dtype_of(array: AnyArray, name: str) -> np.dtype:
    """Returns an array's element type, or raises if it is none that a tensor can have."""
    try:
        return parse_dtype(array.dtype)
    except TypeError as error:
        raise TypeError(f"{name} must be a tensor, an array or numbers, but its {error}") from None


def _check_in_range(values: np.ndarray, name: str, dtype: np.dtype) -> None:
    """Raises unless each value fits the integer type `dtype`, once its fraction is cut off."""
    if values.size == 0:
        return
    allowed = limits(dtype)
    least = values.min().item()
    most = values.max().item()
    fits = allowed.min - 1 < least and most < allowed.max + 1  # false for NaN too
    if not fits:
        raise ValueError(
            f"{name} holds values from {least} to {most}, which do not fit {dtype}: "
            f"pass a wider dtype=; for 64 bits, {_TURN_ON_X64}"
        )


def as_array_or_ids(x: Any, name: str) -> jax.Array:
    """Converts as `as_array` does, but takes 64-bit integers that fit 32 bits, as token ids often are."""
    has_64_bit_integers = str(getattr(x, "dtype", "")).endswith("int64")  # signed or not, in any library
    if has_64_bit_integers:
        return as_array(x, name, narrowed(parse_dtype(x.dtype)))
    return as_array(x, name)


def promoted(*dtypes: np.dtype) -> np.dtype:
    """Returns the type in which JAX combines these, and raises if that is an int64 narrowed to 32 bits."""
    dtype = jnp.result_type(*dtypes)
    if dtype == np.int32 and any(each == np.uint32 for each in dtypes):
        raise TypeError(
            f"uint32 and a signed type need int64 together: convert one with astype, or {_TURN_ON_X64}"
        )
    return dtype


def saturated(x: jax.Array, dtype: np.dtype | type) -> jax.Array:
    """Converts to an integer type. A value beyond it becomes its nearest end, and does not wrap around."""
    if not is_integer(x.dtype):
        return x.astype(dtype)  # XLA's conversion of a float saturates by itself
    allowed = limits(np.dtype(dtype))
    own = limits(x.dtype)
    least = np.array(max(allowed.min, own.min), x.dtype)
    most = np.array(min(allowed.max, own.max), x.dtype)
    return jnp.clip(x, least, most).astype(dtype)


def as_values(x: ArrayLike, name: str, shape: Shape, dtype: np.dtype) -> jax.Array:
    """Converts what is to be written to a place of `shape` and `dtype`, and checks that it broadcasts there.

    As in PyTorch, `x` may have more axes than the place, if those lead and have size 1. They are dropped.
    """
    values = as_array(x, name, dtype) if is_python_value(x) else as_array(x, name).astype(dtype)
    surplus = max(0, values.ndim - len(shape))
    padded_shape = (1,) * surplus + shape
    from_last_axis = zip(reversed(values.shape), reversed(padded_shape), strict=False)
    if any(size not in (1, wanted) for size, wanted in from_last_axis):
        raise ValueError(f"{name} has shape {values.shape}, which does not broadcast to {shape}")
    return values.reshape(values.shape[surplus:]) if surplus else values


def is_concrete(x: object) -> bool:
    """Whether the values of an array, a tensor or a list are known now, as they are outside jit."""
    return not any(map(is_traced, jax.tree.leaves(x)))


def known_or_traced(x: ArrayLike, name: str) -> np.ndarray | jax.Array:
    """Converts indices, masks or lengths. Known ones go to the host, where 64 bits need no x64 mode."""
    return to_numpy(x) if is_concrete(x) else as_array(x, name)


def is_float0(x: object) -> bool:
    """Whether it is the gradient of integers, which has a shape and no values."""
    return getattr(x, "dtype", None) == jax.dtypes.float0


def is_typed_key(x: object) -> bool:
    """Whether it is an array of keys from `jax.random.key`."""
    return isinstance(x, jax.Array) and jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def index_dtype(elements: int, what: str) -> np.dtype:
    """Returns a type that can count to `elements`. Past 2^31, JAX's 32-bit indices would wrap in silence."""
    if elements < INT32_INDICES:
        return np.dtype(np.int32)
    if narrowed(np.int64) != np.int64:
        raise ValueError(
            f"{what} needs indices up to {elements}, past 32 bits: work on parts of it, or {_TURN_ON_X64}"
        )
    return np.dtype(np.int64)
