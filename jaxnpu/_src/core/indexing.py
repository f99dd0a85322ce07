"""Indices as PyTorch reads them: integers and slices make a view, and arrays then pick from it."""

import functools
import math
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jaxnpu._src.base.arrays import ArrayLike
from jaxnpu._src.base.dtypes import is_integer, uninitialised
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.core.inputs import as_values, index_dtype, known_or_traced, saturated_int32
from jaxnpu._src.views.view import NewAxis, View

_IndexEntry = int | slice | EllipsisType | ArrayLike | None
Index = _IndexEntry | tuple[_IndexEntry, ...]
Update = Literal["set", "add", "subtract", "multiply", "divide", "power", "min", "max", "apply"]
Mode = str | jax.lax.GatherScatterMode | None
_ON_BOOLEANS = {"add": "max", "multiply": "min"}
_BASIC = frozenset({int, slice, type(None), type(Ellipsis)})


class Bounds(NamedTuple):
    """What becomes of an index outside its axis, in JAX's terms.

    By default one that is known is an error, and a traced one reads as uninitialised and writes nothing.
    """

    mode: Mode = None
    wrap_negative_indices: bool = True
    fill_value: Any = None

    @property
    def is_checked(self) -> bool:
        return self.mode is None and self.wrap_negative_indices and self.fill_value is None

    @property
    def keywords(self) -> dict[str, Any]:
        mode = jax.lax.GatherScatterMode.from_any(self.mode or "fill")
        return {"mode": mode, "wrap_negative_indices": self.wrap_negative_indices}


CHECKED = Bounds()


@dataclass(frozen=True)
class _Positions:
    """An array index. One that came from a mask remembers the length of that mask's axis."""

    array: np.ndarray | jax.Array
    mask_length: int | None = None


@dataclass(frozen=True)
class Selection:
    """Array indices in two rounds. As in PyTorch, scalars go first and do not move the other axes."""

    rounds: tuple[tuple[Any, ...], ...]
    bounds: Bounds

    def gather(self, values: jax.Array) -> jax.Array:
        fill = _unwritten(values.dtype) if self.bounds.fill_value is None else self.bounds.fill_value
        for index in self.rounds:
            values = values.at[index].get(fill_value=fill, **self.bounds.keywords)
        return values

    def update(self, values: jax.Array, update: Update, new: Any) -> jax.Array:
        index, *rest = self.rounds
        if rest:
            part = values.at[index].get(mode="clip", wrap_negative_indices=self.bounds.wrap_negative_indices)
            new, update = Selection(tuple(rest), self.bounds).update(part, update, new), "set"
        if update != "apply":
            new = as_values(new, "value", jax.eval_shape(lambda: values[index]).shape, values.dtype)
        method = _ON_BOOLEANS.get(update, update) if values.dtype == np.bool_ else update
        return getattr(values.at[index], method)(new, **self.bounds.keywords).astype(values.dtype)


@functools.cache
def _unwritten(dtype: np.dtype) -> Any:
    """One object for each type. A new NaN equals no earlier one, and would miss JAX's cache of programs."""
    return uninitialised(dtype).item()


def resolve(view: View, index: Index, bounds: Bounds = CHECKED) -> tuple[View, Selection | None]:
    """The view that an index makes, and what its arrays pick from that view."""
    entries = index if type(index) is tuple else (index,)
    if bounds.is_checked and _BASIC.issuperset(map(type, entries)):
        return view.indexed(entries)[0], None
    parsed = [part for entry in entries for part in _parse(entry)]
    if not bounds.is_checked:  # a view cannot hold an integer that is out of range
        parsed = [_Positions(np.array(part)) if type(part) is int else part for part in parsed]
    view, arrays = view.indexed(tuple(parsed))
    return view, _selection(view.shape, arrays, bounds) if arrays else None


def _parse(entry: Any) -> list[Any]:
    if type(entry) in _BASIC:
        return [entry]
    if isinstance(entry, int | np.integer) and not isinstance(entry, bool):
        return [int(entry)]
    array = known_or_traced(entry, "index")
    if array.dtype == np.bool_:
        if not isinstance(array, np.ndarray):
            raise IndexError(
                "a traced mask gives no fixed shape: use npu.masked_select with size=, or jnp.where"
            )
        if array.ndim == 0:
            return [NewAxis(_Positions(np.zeros(int(array), np.int32)))]
        return [_Positions(*pair) for pair in zip(np.nonzero(array), array.shape, strict=True)]
    if not is_integer(array.dtype) and not (array.size == 0 and isinstance(entry, list)):
        raise IndexError(f"an index must be integers, slices, None, ... or a mask, got {entry!r}")
    return [_Positions(array)]


def _selection(shape: Shape, arrays: dict[int, _Positions], bounds: Bounds) -> Selection:
    dtype = index_dtype(math.prod(shape), "indexing with arrays")
    entries: list[Any] = [slice(None)] * len(shape)
    for axis, positions in arrays.items():
        array, size = positions.array, shape[axis]
        if positions.mask_length not in (None, size):
            raise IndexError(f"a mask of length {positions.mask_length} does not fit an axis of size {size}")
        if isinstance(array, np.ndarray):
            if bounds.is_checked and array.size and not -size <= int(array.min()) <= int(array.max()) < size:
                raise IndexError(
                    f"indices from {array.min()} to {array.max()} are out of range for an axis of size {size}"
                )
            array = np.clip(
                array.astype(np.float64 if array.dtype == np.uint64 else np.int64), -size - 1, size
            )
            array = np.asarray(array, dtype)
        else:
            array = saturated_int32(array) if dtype == np.int32 else array.astype(dtype)
        entries[axis] = array
    shapes = [positions.array.shape for positions in arrays.values()]
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexError(f"index arrays of shapes {shapes} do not broadcast together") from None
    scalar = [getattr(entry, "ndim", None) == 0 for entry in entries]
    first = tuple(
        entry if is_scalar else slice(None) for entry, is_scalar in zip(entries, scalar, strict=True)
    )
    second = tuple(entry for entry, is_scalar in zip(entries, scalar, strict=True) if not is_scalar)
    return Selection(
        tuple(index for index in (first, second) if any(type(e) is not slice for e in index)), bounds
    )
