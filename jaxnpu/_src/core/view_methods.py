"""A tensor's views, with PyTorch's names, strides and refusals. They share the data and its descriptor."""

# These methods are only ever called on an `NpuTensor`. mypy objects to a `self` that is a subclass.
# mypy: disable-error-code="misc"

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from jaxnpu._src.base.shapes import ShapeLike, as_axis
from jaxnpu._src.placement.chips import check_operator_rank
from jaxnpu._src.placement.copies import place_reshaped_copy
from jaxnpu._src.views.view import View, check_within, strided

if TYPE_CHECKING:
    from jaxnpu._src.core.tensor import NpuTensor


def _spread(arguments: tuple[object, ...]) -> object:
    """Lets sizes or axes be given one by one, as in `view(2, 3)`, or together, as in `view((2, 3))`."""
    return arguments[0] if len(arguments) == 1 else arguments


class ViewMethods:
    """The methods of `NpuTensor` that make views. `View` works out the strides."""

    __slots__ = ()

    def view(self: "NpuTensor", *shape: ShapeLike) -> "NpuTensor":
        """The same elements in another shape, where strides can express that.

        Args:
          *shape: the sizes, one by one or as a sequence. One may be -1.

        Returns:
          A view of the same storage.

        Raises:
          ValueError: if the element count differs, or no strides can express the shape.

        >>> t = npu.zeros((4, 8, 28, 28), format="NC1HWC0").view(4, -1)
        >>> t.shape, t.format.name
        ((4, 6272), 'NC1HWC0')
        """
        view = self._placement.view
        sizes = view.infer_shape(_spread(shape))
        reshaped = view.reshaped(sizes)
        if reshaped is None:
            raise ValueError(
                f"shape {view.shape} with strides {view.strides} cannot be viewed as {sizes}; use reshape"
            )
        return self._with_view(reshaped)

    def reshape(
        self: "NpuTensor", *shape: ShapeLike, order: Literal["C", "F"] = "C", copy: bool | None = None
    ) -> "NpuTensor":
        """As `view`, but of a contiguous clone if it must be.

        Args:
          *shape: the sizes, one by one or as a sequence. One may be -1.
          order: "C" reads and fills row by row, and "F" column by column.
          copy: True always copies, and False never does.

        Returns:
          A view, or a copy.

        Raises:
          ValueError: if the element count differs, or `copy` is False and no view will do.
        """
        view = self._placement.view
        sizes = view.infer_shape(_spread(shape))
        if order == "F":
            return self.T.reshape(sizes[::-1], copy=copy).T
        if order != "C":
            raise ValueError(f"order must be 'C' or 'F', got {order!r}")
        reshaped = None if copy else view.reshaped(sizes)
        if reshaped is not None:
            return self._with_view(reshaped)
        if copy is False:
            return self.view(sizes)  # raises the error that says why no view will do
        if not view.is_contiguous():
            check_operator_rank("copy", view.shape)
        placement = place_reshaped_copy(self._placement, self.dtype)
        return self._from_values(self._values(), placement).view(sizes)

    def flatten(self: "NpuTensor", start_dim: int = 0, end_dim: int = -1) -> "NpuTensor":
        """Merges the axes from `start_dim` to `end_dim`, both included.

        Args:
          start_dim: the first axis to merge.
          end_dim: the last.

        Returns:
          A view, or a copy where no view will do.

        Raises:
          ValueError: if an axis is out of range, or they are in the wrong order.
        """
        shape = self.shape
        start = as_axis(start_dim, len(shape), "start_dim")
        end = as_axis(end_dim, len(shape), "end_dim")
        if start > end:
            raise ValueError(f"start_dim {start_dim} must not come after end_dim {end_dim}")
        if start == end and shape:  # a scalar goes on, and becomes a vector of one element
            return self
        merged = math.prod(shape[start : end + 1])
        return self.reshape((*shape[:start], merged, *shape[end + 1 :]))

    def permute(self: "NpuTensor", *dims: ShapeLike) -> "NpuTensor":
        """Puts the axes in the given order.

        Args:
          *dims: every axis once, one by one or as a sequence.

        Returns:
          A view of the same storage.

        Raises:
          ValueError: if `dims` is no order of the axes.
        """
        return self._with_view(self._placement.view.permute(_spread(dims)))

    def transpose(
        self: "NpuTensor", dim0: int | Sequence[int] | None = None, dim1: int | None = None, *more: int
    ) -> "NpuTensor":
        """Swaps two axes, as in PyTorch. Given an order of all axes, or nothing, it permutes as in NumPy.

        Args:
          dim0: one axis, or an order of all.
          dim1: the other axis.
          *more: the rest of an order that is given one axis at a time.

        Returns:
          A view of the same storage.

        Raises:
          IndexError: if an axis is out of range.
        """
        if dim1 is None and isinstance(dim0, list | tuple):
            return self.permute(dim0)
        if dim0 is None and dim1 is None:
            return self.T
        view = self._placement.view
        if more:
            return self._with_view(view.permute((dim0, dim1, *more)))
        return self._with_view(view.transpose(dim0, dim1))

    def swapaxes(self: "NpuTensor", axis1: int, axis2: int) -> "NpuTensor":
        """Swaps two axes.

        Args:
          axis1, axis2: the axes.

        Returns:
          A view of the same storage.

        Raises:
          IndexError: if an axis is out of range.
        """
        return self._with_view(self._placement.view.transpose(axis1, axis2))

    def ravel(self: "NpuTensor", order: Literal["C", "F"] = "C") -> "NpuTensor":
        """The elements as a vector.

        Args:
          order: "C" reads row by row, and "F" column by column.

        Returns:
          A view, or a copy where no view will do.
        """
        return self.reshape(-1, order=order)

    @property
    def T(self: "NpuTensor") -> "NpuTensor":
        """The axes reversed."""
        shape, strides, offset = self._placement.view
        return self._with_view(View(shape[::-1], strides[::-1], offset))

    @property
    def mT(self: "NpuTensor") -> "NpuTensor":
        """The last two axes swapped."""
        if self.ndim == 1:
            raise ValueError(f"mT needs a matrix or a batch of them, got shape {self.shape}")
        return self.transpose(-2, -1) if self.shape else self

    def narrow(self: "NpuTensor", dim: int, start: int, length: int) -> "NpuTensor":
        """`length` elements of one axis, from `start` on.

        Args:
          dim: the axis.
          start: the first position to keep.
          length: how many to keep.

        Returns:
          A view of the same storage.

        Raises:
          IndexError: if `dim` or `start` is out of range.
          ValueError: if the stretch passes the end of the axis.
        """
        return self._with_view(self._placement.view.narrow(dim, start, length))

    def select(self: "NpuTensor", dim: int, index: int) -> "NpuTensor":
        """One position of an axis, with that axis removed.

        Args:
          dim: the axis.
          index: the position.

        Returns:
          A view of the same storage.

        Raises:
          IndexError: if either is out of range.
        """
        return self._with_view(self._placement.view.select(dim, index))

    def squeeze(
        self: "NpuTensor", dim: ShapeLike | None = None, *more: int, axis: ShapeLike | None = None
    ) -> "NpuTensor":
        """Removes those of the given axes (default: all) that have size 1.

        Args:
          dim: an axis, or a sequence of them.
          *more: further axes.
          axis: NumPy's name for `dim`.

        Returns:
          A view of the same storage.

        Raises:
          IndexError: if an axis is out of range.
        """
        if dim is not None and axis is not None:
            raise TypeError("squeeze takes dim or axis, not both")
        axes = axis if dim is None else _spread((dim, *more))
        return self._with_view(self._placement.view.squeeze(axes))

    def unsqueeze(self: "NpuTensor", dim: int) -> "NpuTensor":
        """Inserts an axis of size 1.

        Args:
          dim: the place of the new axis.

        Returns:
          A view of the same storage.

        Raises:
          IndexError: if an axis is out of range.
        """
        return self._with_view(self._placement.view.unsqueeze(dim))

    def expand(self: "NpuTensor", *shape: ShapeLike) -> "NpuTensor":
        """Broadcasts to `shape` with zero strides.

        Args:
          *shape: the sizes, one by one or as a sequence. -1 keeps an axis.

        Returns:
          A view of the same storage.

        Raises:
          ValueError: if an axis that is longer than 1 would change.
        """
        return self._with_view(self._placement.view.expand(_spread(shape)))

    def unfold(self: "NpuTensor", dimension: int, size: int, step: int) -> "NpuTensor":
        """Windows of `size` elements, `step` apart, along a new last axis.

        Args:
          dimension: the axis to slide along.
          size: the length of a window.
          step: the distance between windows.

        Returns:
          A view of the same storage.

        Raises:
          ValueError: if a window is longer than the axis.
        """
        return self._with_view(self._placement.view.unfold(dimension, size, step))

    def diagonal(self: "NpuTensor", offset: int = 0, dim1: int = 0, dim2: int = 1) -> "NpuTensor":
        """A diagonal of two axes, as a new last axis.

        Args:
          offset: how far above the main diagonal.
          dim1: the axis of the rows.
          dim2: the axis of the columns.

        Returns:
          A view of the same storage.

        Raises:
          ValueError: if the axes are out of range, or the same.
        """
        return self._with_view(self._placement.view.diagonal(offset, dim1, dim2))

    def as_strided(
        self: "NpuTensor", shape: ShapeLike, strides: ShapeLike, offset: int | None = None
    ) -> "NpuTensor":
        """Any view that stays inside the storage.

        Args:
          shape: the logical shape.
          strides: the step along each axis, in elements of the base.
          offset: the place of the first element. By default the tensor's own.

        Returns:
          A view of the same storage.

        Raises:
          ValueError: if the view would leave the storage.
        """
        view = strided(shape, strides, self.offset if offset is None else offset)
        return self._with_view(check_within(view, self._placement.descriptor.elements))
