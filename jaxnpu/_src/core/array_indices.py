"""Gathers from a view, and scatters into it, with arrays of indices.

The general way reads the whole view, indexes that with JAX and, for a write, stores the whole view again.
A few elements of a large tiled storage go through `tiles.py` instead.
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
from jaxnpu._src.core.updates import Update, as_operand, is_one_scatter, scattered
from jaxnpu._src.placement.descriptor import Placement
from jaxnpu._src.views.strides import overlaps_itself

Mode = str | GatherScatterMode | None
_JaxIndex = tuple[slice | np.ndarray | jax.Array, ...]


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

    def for_tiles(self, *, clip: bool) -> tiles.IndexRules:
        return tiles.IndexRules(clip=clip, wrap=self.wrap_negative_indices, unique=self.unique_indices)


@dataclass(frozen=True)
class Selection:
    """What arrays pick from a view.

    Attributes:
      indices: for each axis of the view, an array of positions, or None. At least one is an array.
      bounds: how to read them.
    """

    indices: tiles.Indices
    bounds: Bounds

    def read(self, data: AnyArray, placement: Placement) -> jax.Array:
        """Gathers the picked values from the storage `data`."""
        fill = _default_fill(data.dtype) if self.bounds.fill_value is None else self.bounds.fill_value
        if tiles.is_worth_it(data, placement, self.indices):
            # As in JAX, a read clips in the mode "promise_in_bounds" too, where a write drops.
            clip = self.bounds.jax_mode != GatherScatterMode.FILL_OR_DROP
            return tiles.gather(data, placement, self.indices, self.bounds.for_tiles(clip=clip), fill=fill)

        values = as_array(storage.read(data, placement), "t")
        for index in self._jax_indices():
            values = values.at[index].get(fill_value=fill, **self.bounds.for_jax())
        return values

    def write(self, data: jax.Array, placement: Placement, update: Update, value: Any) -> jax.Array:
        """Returns the storage `data` with the picked values updated. The `value` of "apply" is a function."""
        if update == "apply":
            return self._write_whole_view(data, placement, update, value)

        picked_shape = tiles.picked_shape(placement.view.shape, self.indices)
        operand = as_operand(update, value, picked_shape, data.dtype)
        goes_into_tiles = (
            tiles.is_worth_it(data, placement, self.indices)
            and is_one_scatter(update, data.dtype, operand)
            and not overlaps_itself(placement.view)  # which the general way refuses
        )
        if not goes_into_tiles:
            return self._write_whole_view(data, placement, update, operand)
        rules = self.bounds.for_tiles(clip=self.bounds.jax_mode == GatherScatterMode.CLIP)
        with jax.debug_nans(False):  # the storage may have uninitialised elements, which are NaN
            return tiles.scatter(data, placement, self.indices, rules, update=update, values=operand)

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
        """
        scalars = [index if _is_scalar(index) else None for index in self.indices]
        arrays = [index for index in self.indices if not _is_scalar(index)]
        jax_indices = []
        for stage in (scalars, arrays):
            if any(index is not None for index in stage):
                jax_indices.append(tuple(slice(None) if index is None else index for index in stage))
        return jax_indices


def _is_scalar(index: np.ndarray | jax.Array | None) -> bool:
    return index is not None and index.ndim == 0


@functools.cache
def _default_fill(dtype: np.dtype) -> complex:
    """Returns the uninitialised value of a type, always as the same object.

    A new NaN equals no earlier one, and would miss JAX's cache of programs.
    """
    return uninitialised(dtype).item()
