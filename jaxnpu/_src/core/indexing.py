"""Indices as PyTorch reads them: integers and slices make a view, and arrays then pick from it."""

import functools
import math
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxnpu._src.base.arrays import AnyArray, ArrayLike
from jaxnpu._src.base.dtypes import is_integer, uninitialised
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.core import storage, tiles
from jaxnpu._src.core.inputs import as_array, index_dtype, known_or_traced, saturated
from jaxnpu._src.core.updates import Update, as_operand, is_one_scatter, scattered
from jaxnpu._src.placement.descriptor import Placement
from jaxnpu._src.views.strides import overlaps_itself
from jaxnpu._src.views.view import NewAxis, View

_IndexEntry = int | slice | EllipsisType | ArrayLike | None
Index = _IndexEntry | tuple[_IndexEntry, ...]
Mode = str | jax.lax.GatherScatterMode | None
_BASIC = frozenset({int, slice, type(None), type(Ellipsis)})


class Bounds(NamedTuple):
    """What becomes of an index outside its axis, in JAX's terms.

    By default one that is known is an error, and a traced one reads as uninitialised and writes nothing.
    """

    mode: Mode = None
    wrap_negative_indices: bool = True
    fill_value: Any = None
    unique_indices: bool = False  # the caller's promise, without which JAX differentiates no product

    @property
    def is_checked(self) -> bool:
        return self.mode is None and self.wrap_negative_indices and self.fill_value is None

    @property
    def keywords(self) -> dict[str, Any]:
        mode = jax.lax.GatherScatterMode.from_any(self.mode or "fill")
        return {
            "mode": mode,
            "wrap_negative_indices": self.wrap_negative_indices,
            "unique_indices": self.unique_indices,
        }

    def rules(self, *, clip: bool) -> tiles.IndexRules:
        return tiles.IndexRules(clip=clip, wrap=self.wrap_negative_indices, unique=self.unique_indices)


CHECKED = Bounds()


@dataclass(frozen=True)
class _Positions:
    """An array index. One that came from a mask remembers the length of that mask's axis."""

    array: np.ndarray | jax.Array
    mask_length: int | None = None


@dataclass(frozen=True)
class Selection:
    """What arrays pick from a view: for each of its axes, None or positions."""

    indices: tiles.Indices
    bounds: Bounds

    def read(self, data: AnyArray, placement: Placement) -> jax.Array:
        fill = _unwritten(data.dtype) if self.bounds.fill_value is None else self.bounds.fill_value
        if tiles.is_worth_it(data, placement, self.indices):
            clip = self.bounds.keywords["mode"] != jax.lax.GatherScatterMode.FILL_OR_DROP
            return tiles.gather(data, placement, self.indices, self.bounds.rules(clip=clip), fill=fill)
        values = as_array(storage.read(data, placement), "t")
        for index in self._rounds():
            values = values.at[index].get(fill_value=fill, **self.bounds.keywords)
        return values

    def write(self, data: jax.Array, placement: Placement, update: Update, new: Any) -> jax.Array:
        """The storage after the update."""
        if update != "apply":
            new = as_operand(update, new, tiles.picked_shape(placement.view.shape, self.indices), data.dtype)
            is_small = tiles.is_worth_it(data, placement, self.indices)
            if is_small and is_one_scatter(update, data.dtype, new) and not overlaps_itself(placement.view):
                rules = self.bounds.rules(clip=self.bounds.keywords["mode"] == jax.lax.GatherScatterMode.CLIP)
                with jax.debug_nans(False):
                    return tiles.scatter(data, placement, self.indices, rules, update=update, values=new)
        values = self._updated(storage.read(data, placement), self._rounds(), update, new)
        return storage.write(data, placement, values)

    def _rounds(self) -> list[tuple[Any, ...]]:
        """JAX's indices. As in PyTorch, scalars go first, and do not move the other axes."""
        first = [index if index is not None and not index.ndim else None for index in self.indices]
        second = [index for index in self.indices if index is None or index.ndim]
        rounds = [each for each in (first, second) if any(index is not None for index in each)]
        return [tuple(slice(None) if index is None else index for index in each) for each in rounds]

    def _updated(
        self, values: jax.Array, rounds: list[tuple[Any, ...]], update: Update, new: Any
    ) -> jax.Array:
        index, *rest = rounds
        if rest:
            part = values.at[index].get(mode="clip", wrap_negative_indices=self.bounds.wrap_negative_indices)
            new = self._updated(part, rest, update, new)
            update = "set"
        return scattered(values, index, update, new, **self.bounds.keywords)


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
    entries: list[Any] = [None] * len(shape)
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
            array = saturated(array, dtype)
        entries[axis] = array
    shapes = [positions.array.shape for positions in arrays.values()]
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexError(f"index arrays of shapes {shapes} do not broadcast together") from None
    return Selection(tuple(entries), bounds)
