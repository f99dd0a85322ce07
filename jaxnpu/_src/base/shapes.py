"""Checks and arithmetic for the integers that users pass: shapes, axes and counts."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex

Shape = tuple[int, ...]
ShapeLike = SupportsIndex | Sequence[SupportsIndex]


class AxisError(ValueError, IndexError):
    """An axis out of range. PyTorch raises IndexError for it, and JAX raises ValueError."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def as_int(value: object, name: str, *, at_least: int | None = None) -> int:
    """`value` as a Python int. Floats, booleans and traced values are refused."""
    try:
        number = operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        number = None
    if number is None or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer that is known outside jit, got {value!r}")
    if at_least is not None and number < at_least:
        raise ValueError(f"{name} must be at least {at_least}, got {number}")
    return number


def as_ints(values: Any, name: str) -> Shape:
    """Makes a tuple of Python ints from one integer, or from a sequence or an array of them."""
    # Making a view passes through here, so exact tuples and ints skip the general checks.
    if type(values) is not tuple:
        is_several = isinstance(values, Sequence) or getattr(values, "ndim", 0) > 0
        values = tuple(values) if is_several and not isinstance(values, str) else (values,)
    return tuple([v if type(v) is int else as_int(v, f"each entry of {name}") for v in values])


def as_shape(shape: object, name: str = "shape") -> Shape:
    sizes = as_ints(shape, name)
    if sizes and min(sizes) < 0:
        raise ValueError(f"{name} must have no negative entry, got {sizes}")
    return sizes


def as_axis(axis: object, rank: int, name: str = "axis") -> int:
    """`axis` counted from the front. As in PyTorch, a scalar accepts 0 and -1."""
    number = axis if type(axis) is int else as_int(axis, name)
    count = rank or 1
    if not -count <= number < count:
        raise AxisError(f"{name} {number} is out of range: expected {-count} to {count - 1}")
    return number % count


@functools.lru_cache(maxsize=4096)
def row_major(shape: Shape) -> Shape:
    """Contiguous strides. As in PyTorch, an empty axis counts as one element."""
    strides = []
    step = 1
    for size in reversed(shape):
        strides.append(step)
        step *= size or 1
    return tuple(reversed(strides))


def unravel(position: Any, shape: Shape) -> tuple[Any, ...]:
    """The index of a row-major position, which may be an integer or an array of them."""
    if not shape:
        return ()
    index = []
    for size in reversed(shape[1:]):
        position, within = divmod(position, size)
        index.append(within)
    return (position, *reversed(index))  # the first axis takes what is left, unchecked


def ravel(index: Sequence[Any], shape: Shape) -> Any:
    """The row-major position of an index."""
    return sum(i * stride for i, stride in zip(index, row_major(shape), strict=True))


def inverse_order(order: Sequence[int]) -> Shape:
    """The permutation that undoes `order`."""
    return tuple(sorted(range(len(order)), key=order.__getitem__))
