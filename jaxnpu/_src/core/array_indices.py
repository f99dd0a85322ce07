"""Gathers from a view, and scatters into it, with arrays of indices.

The general way reads the whole view, indexes that with JAX and, for a write, stores the whole view again.
Where that would cost more than what is picked, they go through `tiles.py` instead.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.lax import GatherScatterMode

from jaxnpu._src.base.arrays import AnyArray
from jaxnpu._src.base.dtypes import uninitialised
from jaxnpu._src.core import storage, tiles
from jaxnpu._src.core.inputs import as_array
from jaxnpu._src.core.updates import Update, as_operand, scattered
from jaxnpu._src.placement.descriptor import Placement
from jaxnpu._src.placement.patches import picked_shape
from jaxnpu._src.views.strides import overlaps_itself
from jaxnpu._src.views.view import View

Mode = str | GatherScatterMode | None
_JaxIndex = tuple[Any, ...]


class Bounds(NamedTuple):
    """The keywords of `t.at[index]`, which mostly say what becomes of an index outside its axis.

    By default one that is known is an error, and a traced one reads as uninitialised and writes nothing.

    Attributes:
      mode: JAX's mode, such as "clip" or "drop".
      wrap_negative_indices: whether a negative index counts from the end.
      fill_value: what an index outside its axis reads as.
      unique_indices: the caller's promise that no index repeats. JAX needs it to differentiate a product.
    """

    mode: Mode = None
    wrap_negative_indices: bool = True
    fill_value: complex | None = None
    unique_indices: bool = False

    @property
    def is_checked(self) -> bool:
        """Whether an index that is known to be outside its axis is an error."""
        return self.mode is None and self.wrap_negative_indices and self.fill_value is None

    @property
    def jax_mode(self) -> GatherScatterMode:
        return GatherScatterMode.from_any(self.mode or "fill")

    def for_jax(self) -> dict[str, Any]:
        """Returns the keywords for the methods of `jax.Array.at`."""
        return {
            "mode": self.jax_mode,
            "wrap_negative_indices": self.wrap_negative_indices,
            "unique_indices": self.unique_indices,
        }

    def clips(self, *, writes: bool) -> bool:
        """As in JAX, a read clips in the mode "promise_in_bounds" too, where a write drops."""
        if writes:
            return self.jax_mode == GatherScatterMode.CLIP
        return self.jax_mode != GatherScatterMode.FILL_OR_DROP

    def for_tiles(self, *, writes: bool) -> tiles.IndexRules:
        clip = self.clips(writes=writes)
        return tiles.IndexRules(clip=clip, wrap=self.wrap_negative_indices, unique=self.unique_indices)


class Window(NamedTuple):
    """A slice whose start may be traced, or out of range: what `jax.ds` makes."""

    start: Any
    size: int
    step: int


@dataclass(frozen=True)
class Selection:
    """What arrays pick from a view.

    Attributes:
      indices: for each axis of the view, an array of positions, a `Window`, or None. Not all are None.
      bounds: how to read them.
    """

    indices: tuple[np.ndarray | jax.Array | Window | None, ...]
    bounds: Bounds

    def read(self, data: AnyArray, placement: Placement) -> jax.Array:
        """Gathers the picked values from the storage `data`."""
        fill = _default_fill(data.dtype) if self.bounds.fill_value is None else self.bounds.fill_value
        part = self._part(data, placement, writes=False)
        if part is not None:
            return tiles.read(data, part, self.bounds.for_tiles(writes=False), fill=fill)

        values = as_array(storage.read(data, placement), "t")
        for index in self._jax_indices():
            values = values.at[index].get(fill_value=fill, **self.bounds.for_jax())
        return values

    def write(self, data: jax.Array, placement: Placement, update: Update, value: Any) -> jax.Array:
        """Returns the storage `data` with the picked values updated. The `value` of "apply" is a function."""
        operand = value
        if update != "apply":
            view, indices = self._without_windows(placement.view)
            operand = as_operand(
                update, value, picked_shape(view.shape, tiles.shapes_of(indices)), data.dtype
            )
        part = self._part(data, placement, writes=True)
        if part is None or overlaps_itself(placement.view):  # which the general way refuses
            return self._write_whole_view(data, placement, update, operand)
        return tiles.write(data, part, self.bounds.for_tiles(writes=True), update, operand)

    def _part(self, data: AnyArray, placement: Placement, *, writes: bool) -> tiles.Part | None:
        # With a step, JAX tests each position of a window by itself, and not the window as a whole.
        if any(isinstance(index, Window) and index.step != 1 for index in self.indices):
            return None
        view, indices = self._without_windows(placement.view)
        return tiles.find_part(data, Placement(placement.descriptor, view), indices, writes=writes)

    def _without_windows(self, view: View) -> tuple[View, tiles.Indices]:
        """Spells each window as a scalar, which picks it from an axis of all the windows that fit."""
        axes: list[tuple[int, int, Any]] = []
        for size, stride, index in zip(view.shape, view.strides, self.indices, strict=True):
            if isinstance(index, Window):
                axes += [(size - index.size + 1, stride, index.start), (index.size, stride, None)]
            else:
                axes.append((size, stride, index))
        shape, strides, indices = zip(*axes, strict=True)
        return View(shape, strides, view.offset), indices

    def _write_whole_view(
        self, data: jax.Array, placement: Placement, update: Update, operand: Any
    ) -> jax.Array:
        """Reads all values of the view, updates the picked ones, and writes them all back."""
        values = storage.read(data, placement)
        indices = self._jax_indices()
        if len(indices) == 1:
            values = scattered(values, indices[0], update, operand, **self.bounds.for_jax())
        else:
            scalars, arrays = indices
            # Clipping does no harm here: where a scalar is out of range, the last scatter follows the mode.
            wrap = self.bounds.wrap_negative_indices
            part = values.at[scalars].get(mode="clip", wrap_negative_indices=wrap)
            part = scattered(part, arrays, update, operand, **self.bounds.for_jax())
            values = scattered(values, scalars, "set", part, **self.bounds.for_jax())
        return storage.write(data, placement, values)

    def _jax_indices(self) -> list[_JaxIndex]:
        """Spells the selection as one or two JAX indices, to be applied in turn: scalars, then arrays.

        PyTorch applies scalars first. JAX counts them among the arrays, and so may order the axes otherwise:
        for an `x` of shape (4, 5, 6), `x[1, :, [0, 2]]` has shape (5, 2) in PyTorch and (2, 5) in JAX.
        Windows go with the scalars.
        """
        whole = slice(None)
        scalars: list[Any] = []
        arrays: list[Any] = []
        for index in self.indices:
            if isinstance(index, Window):
                scalars.append(jax.ds(*index))
                arrays.append(whole)
            elif index is not None and index.ndim == 0:
                scalars.append(index)
            else:
                scalars.append(whole)
                arrays.append(whole if index is None else index)
        return [tuple(stage) for stage in (scalars, arrays) if any(index is not whole for index in stage)]


@functools.cache
def _default_fill(dtype: np.dtype) -> complex:
    """Returns the uninitialised value of a type, always as the same object.

    A new NaN equals no earlier one, and would miss JAX's cache of programs.
    """
    return uninitialised(dtype).item()
