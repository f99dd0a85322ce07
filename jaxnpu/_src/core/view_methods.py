"""A tensor's views, with PyTorch's names, strides and refusals. They share the data and its descriptor."""

import math
from collections.abc import Sequence
from typing import Any, Self

from jaxnpu._src.core.stored import Stored
from jaxnpu._src.layout.chips import DEFAULT_CHIP, Chip
from jaxnpu._src.layout.descriptor import Placement
from jaxnpu._src.layout.rules import place_clone
from jaxnpu._src.layout.shapes import ShapeLike, as_axis
from jaxnpu._src.layout.view import View, check_within, strided


def _spread(arguments: tuple[Any, ...]) -> Any:
    """Sizes given either one by one or as one sequence."""
    return arguments[0] if len(arguments) == 1 else arguments


class ViewMethods(Stored):
    __slots__ = ()

    def _viewed(self, view: View) -> Self:
        return self._new(self._data, Placement(self._placement.descriptor, view))

    def view(self, *shape: ShapeLike) -> Self:
        """The same elements in another shape, where strides can express that. One size may be -1.

        >>> t = npu.zeros((4, 8, 28, 28), format="NC1HWC0").view(4, -1)
        >>> t.shape, t.format.name
        ((4, 6272), 'NC1HWC0')
        """
        view = self._placement.view
        sizes = view.infer_shape(_spread(shape))
        if (reshaped := view.reshaped(sizes)) is None:
            raise ValueError(
                f"shape {view.shape} with strides {view.strides} cannot be viewed as {sizes}; use reshape"
            )
        return self._viewed(reshaped)

    def reshape(self, *shape: ShapeLike, order: str = "C", copy: bool | None = None) -> Self:
        """As `view`, but of a contiguous clone if it must be. `order` and `copy` are NumPy's."""
        view = self._placement.view
        sizes = view.infer_shape(_spread(shape))
        if order == "F":
            return self.T.reshape(sizes[::-1], copy=copy).T
        if order != "C":
            raise ValueError(f"order must be 'C' or 'F', got {order!r}")
        if not copy and (reshaped := view.reshaped(sizes)):
            return self._viewed(reshaped)
        if copy is False:
            return self.view(sizes)
        placement = place_clone(self._placement, self.dtype, False, Chip(DEFAULT_CHIP))
        return self._holding(self._values(), placement).view(sizes)

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Self:
        """Merges the axes from `start_dim` to `end_dim`, both included."""
        shape = self.shape
        start, end = as_axis(start_dim, len(shape), "start_dim"), as_axis(end_dim, len(shape), "end_dim")
        if start > end:
            raise ValueError(f"start_dim {start_dim} must not come after end_dim {end_dim}")
        if start == end and shape:
            return self
        return self.reshape((*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))

    def permute(self, *dims: ShapeLike) -> Self:
        """Puts the axes in the given order."""
        return self._viewed(self._placement.view.permute(_spread(dims)))

    def transpose(self, dim0: int | Sequence[int], dim1: int | None = None) -> Self:
        """Swaps two axes. Given an order of all axes instead, as NumPy's functions give it, it permutes."""
        if dim1 is None and isinstance(dim0, list | tuple):
            return self.permute(dim0)
        return self._viewed(self._placement.view.transpose(dim0, dim1))

    @property
    def T(self) -> Self:
        """The axes reversed."""
        shape, strides, offset = self._placement.view
        return self._viewed(View(shape[::-1], strides[::-1], offset))

    @property
    def mT(self) -> Self:
        """The last two axes swapped."""
        if self.ndim == 1:
            raise ValueError(f"mT needs a matrix or a batch of them, got shape {self.shape}")
        return self.transpose(-2, -1) if self.shape else self

    def narrow(self, dim: int, start: int, length: int) -> Self:
        """`length` elements of one axis, from `start` on."""
        return self._viewed(self._placement.view.narrow(dim, start, length))

    def select(self, dim: int, index: int) -> Self:
        """One position of an axis, with that axis removed."""
        return self._viewed(self._placement.view.select(dim, index))

    def squeeze(self, dim: ShapeLike | None = None, *more: int, axis: ShapeLike | None = None) -> Self:
        """Removes those of the given axes (default: all) that have size 1. NumPy calls `dim` `axis`."""
        if dim is not None and axis is not None:
            raise TypeError("squeeze takes dim or axis, not both")
        return self._viewed(self._placement.view.squeeze(axis if dim is None else _spread((dim, *more))))

    def unsqueeze(self, dim: int) -> Self:
        """Inserts an axis of size 1."""
        return self._viewed(self._placement.view.unsqueeze(dim))

    def expand(self, *shape: ShapeLike) -> Self:
        """Broadcasts to `shape` with zero strides. -1 keeps an axis."""
        return self._viewed(self._placement.view.expand(_spread(shape)))

    def unfold(self, dimension: int, size: int, step: int) -> Self:
        """Windows of `size` elements, `step` apart, along a new last axis."""
        return self._viewed(self._placement.view.unfold(dimension, size, step))

    def diagonal(self, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Self:
        """A diagonal of two axes, as a new last axis."""
        return self._viewed(self._placement.view.diagonal(offset, dim1, dim2))

    def as_strided(self, shape: ShapeLike, strides: ShapeLike, offset: int | None = None) -> Self:
        """Any view that stays inside the storage. The default offset is the tensor's own."""
        view = strided(shape, strides, self.offset if offset is None else offset)
        return self._viewed(check_within(view, self._placement.descriptor.elements))
