"""Reads and writes a tensor by index, with PyTorch's rules.

An index is applied in two stages. Integers, slices, None and `...` make a view, which moves no data. Arrays
and masks, if there are any, then pick from that view: that is a `Selection`, in `array_indices.py`. For a
tensor of shape (4, 5, 6), `t[1, :, [0, 2]]` first makes the view `t[1]`, of shape (5, 6), and then picks two
of its columns.
"""

import math
from dataclasses import dataclass
from types import EllipsisType
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import ArrayLike
from jaxnpu._src.base.dtypes import is_integer
from jaxnpu._src.base.shapes import Shape, as_int
from jaxnpu._src.core import storage
from jaxnpu._src.core.array_indices import Bounds, Selection, Window
from jaxnpu._src.core.inputs import as_array, as_values, index_dtype, known_or_traced, saturated
from jaxnpu._src.core.updates import Update, as_operand, combined
from jaxnpu._src.placement.descriptor import Placement
from jaxnpu._src.views.view import NewAxis, View

if TYPE_CHECKING:
    from jaxnpu._src.core.tensor import NpuTensor

_IndexEntry = int | slice | EllipsisType | ArrayLike | None
Index = _IndexEntry | tuple[_IndexEntry, ...]

# The entries that make a view. They are told by their exact type, since a bool is an int but means a mask.
_VIEW_ENTRIES = frozenset({int, slice, type(None), type(Ellipsis)})
_DYNAMIC_SLICE = type(jax.ds(0, 1))  # which JAX exports only from Pallas
_CHECKED = Bounds()


@dataclass(frozen=True)
class _Positions:
    """An array that indexes one axis.

    Attributes:
      array: the positions along that axis, on the host if they are known.
      mask_length: if they came from a mask, its length along that axis, which must be the axis's own.
    """

    array: np.ndarray | jax.Array
    mask_length: int | None = None


def read(t: "NpuTensor", index: Index, bounds: Bounds = _CHECKED) -> "NpuTensor":
    """Returns `t[index]`: a view, or a new tensor if the index has arrays."""
    view, selection = _resolve(t._placement.view, index, bounds, writes=False)
    part = t._with_view(view)
    if selection is None:
        return part
    return t._from_values(selection.read(t.data, part._placement))


def write(t: "NpuTensor", index: Index, update: Update, value: Any, bounds: Bounds = _CHECKED) -> "NpuTensor":
    """Returns `t` with `t[index]` updated. The `value` of "apply" is a function."""
    data = as_array(t.data, "t")
    view, selection = _resolve(t._placement.view, index, bounds, writes=True)
    part = Placement(t._placement.descriptor, view)
    if selection is not None:
        return t._with_data(selection.write(data, part, update, value))

    if update == "set":
        values = as_values(value, "value", view.shape, t.dtype)
    elif update == "apply":
        result = value(storage.read(data, part))
        values = as_values(result, "the function's result", view.shape, t.dtype)
    else:
        operand = as_operand(update, value, view.shape, t.dtype)
        values = combined(update, storage.read(data, part), operand)
    return t._with_data(storage.write(data, part, values))


def _resolve(view: View, index: Index, bounds: Bounds, *, writes: bool) -> tuple[View, Selection | None]:
    """Splits an index into the view that it makes, and what its arrays pick from that view."""
    entries = index if type(index) is tuple else (index,)
    # Most indices are integers and slices, which need no parsing.
    if bounds.is_checked and _VIEW_ENTRIES.issuperset(map(type, entries)):
        view, _ = view.indexed(entries)
        return view, None

    parsed = [part for entry in entries for part in _parse(entry)]
    if not bounds.is_checked:
        # An integer may now be out of range. A view cannot hold that, but an array index can.
        parsed = [_Positions(np.array(part)) if type(part) is int else part for part in parsed]
    view, positions_by_axis = view.indexed(tuple(parsed))
    if not positions_by_axis:
        return view, None
    return view, _selection(view.shape, positions_by_axis, bounds, writes=writes)


def _parse(entry: Any) -> list[Any]:
    """Turns one entry of an index into entries for `View.indexed`. A mask gives one for each of its axes."""
    if type(entry) in _VIEW_ENTRIES:
        return [entry]
    if isinstance(entry, int | np.integer) and not isinstance(entry, bool):
        return [int(entry)]
    if isinstance(entry, _DYNAMIC_SLICE):
        return [_parse_window(entry)]

    array = known_or_traced(entry, "index")
    if array.dtype == np.bool_:
        return _parse_mask(array)
    is_empty_list = isinstance(entry, list) and array.size == 0  # which NumPy takes for floats
    if not is_integer(array.dtype) and not is_empty_list:
        raise IndexError(f"an index must be integers, slices, None, ... or a mask, got {entry!r}")
    return [_Positions(array)]


def _parse_window(entry: Any) -> Window:
    """Checks what `jax.ds` made."""
    start = known_or_traced(entry.start, "the start of jax.ds")
    if start.ndim or not is_integer(start.dtype):
        raise IndexError(f"the start of jax.ds must be one integer, got {entry.start!r}")
    return Window(start, as_int(entry.size, "the size of jax.ds", at_least=0), entry.stride)


def _parse_mask(mask: np.ndarray | jax.Array) -> list[_Positions | NewAxis]:
    """Turns a mask into the positions of its true elements."""
    if not isinstance(mask, np.ndarray):
        raise IndexError("a traced mask gives no fixed shape: use npu.masked_select with size=, or jnp.where")
    if mask.ndim == 0:
        # A lone True or False adds an axis of size 1, and picks its element once or not at all.
        return [NewAxis(_Positions(np.zeros(int(mask), np.int32)))]
    return [
        _Positions(positions, mask_length=length)
        for positions, length in zip(np.nonzero(mask), mask.shape, strict=True)
    ]


def _selection(
    shape: Shape, entries: dict[int, _Positions | Window], bounds: Bounds, *, writes: bool
) -> Selection:
    """Checks the arrays of an index against a view of `shape`, and gives them one integer type."""
    dtype = index_dtype(math.prod(shape), "indexing with arrays")
    has_window = any(isinstance(entry, Window) for entry in entries.values())
    reads_as_jax = has_window and not writes and bounds.mode is None and bounds.fill_value is None
    used_bounds = bounds._replace(mode="clip") if reads_as_jax else bounds

    indices: list[Any] = [None] * len(shape)
    for axis, entry in entries.items():
        if isinstance(entry, Window):
            reach = shape[axis] + entry.size * entry.step  # from further away, it cannot touch the axis
            window = entry._replace(start=_converted(entry.start, reach, dtype))
            indices[axis] = _settled(window, shape[axis], used_bounds, writes=writes)
        else:
            _check_fits(entry, shape[axis], bounds)
            indices[axis] = _converted(entry.array, shape[axis], dtype)

    shapes = [entry.array.shape for entry in entries.values() if isinstance(entry, _Positions)]
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexError(f"index arrays of shapes {shapes} do not broadcast together") from None
    return Selection(tuple(indices), used_bounds)


def _settled(window: Window, size: int, bounds: Bounds, *, writes: bool) -> Window:
    """Moves a window on an axis of `size` to where JAX would take it, or past the end if nowhere.

    A negative start counts from the end. JAX 0.10 forgets that in writes and beside arrays; 0.12 does not.
    """
    if window.size > size:
        raise IndexError(f"jax.ds of size {window.size} does not fit an axis of size {size}")
    if window.step != 1:
        return window
    start = window.start
    library = np if isinstance(start, np.ndarray) else jnp
    if bounds.wrap_negative_indices:
        start = library.where(start < 0, start + size, start)
    if bounds.clips(writes=writes):
        return window._replace(start=library.clip(start, 0, size - window.size))
    return window._replace(start=library.where(start < 0, size, start))


def _check_fits(positions: _Positions, size: int, bounds: Bounds) -> None:
    """Raises if the positions are known not to fit an axis of `size`."""
    if positions.mask_length not in (None, size):
        raise IndexError(f"a mask of length {positions.mask_length} does not fit an axis of size {size}")
    array = positions.array
    if bounds.is_checked and isinstance(array, np.ndarray) and array.size:
        least = array.min()
        most = array.max()
        if int(least) < -size or int(most) >= size:
            raise IndexError(f"indices from {least} to {most} are out of range for an axis of size {size}")


def _converted(array: np.ndarray | jax.Array, size: int, dtype: np.dtype) -> np.ndarray | jax.Array:
    """Converts positions to `dtype`, so that none that is outside an axis of `size` wraps around into it."""
    if not isinstance(array, np.ndarray):
        return saturated(array, dtype)
    signed = np.float64 if array.dtype == np.uint64 else np.int64  # int64 would make a huge uint64 negative
    at_most_one_outside = np.clip(array.astype(signed), -size - 1, size)
    return np.asarray(at_most_one_outside, dtype)
