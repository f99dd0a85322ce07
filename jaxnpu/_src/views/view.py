"""Strided views, and each movement as a function from view to view, with PyTorch's results.

Making a view costs only this Python, so it is written for speed: tuples are built from lists, which is
faster than from generators, and `type(x) is` stands where `isinstance` might.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxnpu._src.base.shapes import Shape, as_axis, as_int, as_ints, as_shape, row_major


class NewAxis(NamedTuple):
    """An entry of an index that inserts an axis, as None does, and then indexes that axis by `entry`.

    This is how PyTorch reads True and False.
    """

    entry: Any


_TAKE_NO_AXIS = (type(None), type(Ellipsis), NewAxis)  # the entries of an index that use up no axis


class View(NamedTuple):
    """Element `i` is `flat[offset + sum(i * strides)]`, where `flat` is the logical base, row-major."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def whole(shape: Shape) -> "View":
        """The view of all of a base of `shape`."""
        return View(shape, row_major(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> int:
        """How many elements lie from the first that the view touches to the last, both included."""
        if 0 in self.shape:
            return 0
        return 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))

    def is_contiguous(self) -> bool:
        """Whether the view is row-major. As in PyTorch, the stride of a single element does not count."""
        if 0 in self.shape:
            return True
        axes = zip(self.shape, self.strides, row_major(self.shape), strict=True)
        return all(size == 1 or stride == wanted for size, stride, wanted in axes)

    def element(self, index: object) -> Shape:
        """Checks the index of one element, and counts each of its entries from the front."""
        index = as_ints(index, "index")
        in_range = (-size <= i < size for i, size in zip(index, self.shape, strict=True))
        if len(index) != len(self.shape) or not all(in_range):
            raise IndexError(f"index {index} names no element of shape {self.shape}")
        return tuple(i % size for i, size in zip(index, self.shape, strict=True))

    def over(self, base: np.ndarray) -> np.ndarray:
        """This view of a NumPy base, sharing its memory if that is row-major."""
        if 0 in self.shape:
            return np.empty(self.shape, base.dtype)
        flat = np.ascontiguousarray(base).reshape(-1)
        if self.is_contiguous():
            return flat[self.offset : self.offset + self.size].reshape(self.shape)
        byte_offset = self.offset * flat.itemsize
        byte_strides = [stride * flat.itemsize for stride in self.strides]
        return np.ndarray(self.shape, flat.dtype, flat.view(np.uint8), byte_offset, byte_strides)

    def _replace_axis(self, axis: int, shape: Shape, strides: Shape, shift: int = 0) -> "View":
        """Puts the axes of `shape` and `strides` in place of one axis, and adds `shift` to the offset."""
        return View(
            self.shape[:axis] + shape + self.shape[axis + 1 :],
            self.strides[:axis] + strides + self.strides[axis + 1 :],
            self.offset + shift,
        )

    def _existing_axis(self, axis: object, operation: str) -> int:
        if not self.shape:
            raise IndexError(f"{operation} needs a tensor with at least one axis, got a scalar")
        return as_axis(axis, len(self.shape))

    def infer_shape(self, shape: object) -> Shape:
        """Works out the -1 in `shape`, and checks that the result has as many elements as the view."""
        wanted = as_ints(shape, "shape")
        total = math.prod(self.shape)
        sizes = wanted
        if wanted.count(-1) == 1:
            known = -math.prod(wanted)  # the product of the other sizes
            if known > 0:
                axis = wanted.index(-1)
                sizes = (*wanted[:axis], total // known, *wanted[axis + 1 :])
        if math.prod(sizes) != total or (sizes and min(sizes) < 0):
            raise ValueError(
                f"shape {wanted} does not fit the {total} elements of a tensor of shape {self.shape} "
                "(one entry may be -1, if the others decide it)"
            )
        return sizes

    def reshaped(self, shape: Shape) -> "View | None":
        """Views the same elements in `shape`, or gives None if no strides can express that.

        The old axes fall into *runs*: neighbours that step through memory evenly, as one long axis would.
        A run can be cut into new axes in any way, but no new axis can reach from one run into the next.
        The first four columns of a [2, 3, 10] base have two runs, of 6 elements 10 apart and of 4 elements:

        >>> columns = View((2, 3, 4), (30, 10, 1))
        >>> columns.reshaped((6, 2, 2)).strides
        (10, 2, 1)
        >>> columns.reshaped((2, 12)) is None
        True
        """
        old_shape, old_strides, offset = self
        if 0 in old_shape or not old_shape:
            return View(shape, old_strides if shape == old_shape else row_major(shape), offset)

        # Both shapes are walked from the last axis.
        strides = [0] * len(shape)
        new_axis = len(shape) - 1
        run_stride = old_strides[-1]
        run_size = 1
        for axis in range(len(old_shape) - 1, -1, -1):
            run_size *= old_shape[axis]
            if axis > 0 and (old_shape[axis - 1] == 1 or old_strides[axis - 1] == run_size * run_stride):
                continue  # the axis before this one belongs to the same run

            # The run is complete. It is dealt out to new axes, which must use it up exactly.
            dealt = 1
            while new_axis >= 0 and (dealt < run_size or shape[new_axis] == 1):
                strides[new_axis] = dealt * run_stride
                dealt *= shape[new_axis]
                new_axis -= 1
            if dealt != run_size:
                return None
            run_stride = old_strides[axis - 1]
            run_size = 1
        return View(shape, tuple(strides), offset)

    def permute(self, axes: object) -> "View":
        shape, strides, offset = self
        rank = len(shape)
        order = [as_axis(axis, rank) for axis in as_ints(axes, "axes")]
        if len(order) != rank or len(set(order)) != rank:
            raise ValueError(f"axes must name each of the {rank} axes once, got {axes}")
        return View(tuple([shape[a] for a in order]), tuple([strides[a] for a in order]), offset)

    def transpose(self, a: object, b: object) -> "View":
        shape = list(self.shape)
        strides = list(self.strides)
        a = as_axis(a, len(shape))
        b = as_axis(b, len(shape))
        if shape:  # a scalar accepts axis 0, and has nothing to swap
            shape[a], shape[b] = shape[b], shape[a]
            strides[a], strides[b] = strides[b], strides[a]
        return View(tuple(shape), tuple(strides), self.offset)

    def select(self, axis: object, index: object) -> "View":
        axis = self._existing_axis(axis, "select")
        index = as_int(index, "index")
        size = self.shape[axis]
        if not -size <= index < size:
            raise IndexError(f"index {index} is out of range for an axis of size {size}")
        shift = (index % size) * self.strides[axis]
        return self._replace_axis(axis, (), (), shift)

    def sliced(self, axis: int, part: slice) -> "View":
        try:
            start, stop, step = part.indices(self.shape[axis])
        except TypeError:
            raise TypeError(
                f"a slice needs integer bounds that are known outside jit, got {part}; "
                "for a traced start, index with jax.ds(start, length)"
            ) from None
        if step < 0:
            raise ValueError(f"a slice's step must be positive, as in PyTorch, got {step}")
        stride = self.strides[axis]
        length = len(range(start, stop, step))
        return self._replace_axis(axis, (length,), (stride * step,), start * stride)

    def indexed(self, entries: tuple[Any, ...]) -> "tuple[View, dict[int, Any]]":
        """Applies the entries of an index that make a view: integers, slices, None and `...`.

        Returns:
          The view, and the other entries, such as arrays, each under the axis of that view that it indexes.
        """
        used = sum([type(entry) not in _TAKE_NO_AXIS for entry in entries])
        skipped = len(self.shape) - used  # the axes that an ellipsis stands for
        if skipped < 0:
            raise IndexError(f"too many indices: got {used} for shape {self.shape}")

        view = self
        others = {}
        axis = 0
        seen_ellipsis = False
        for entry in entries:
            if type(entry) is int:
                view = view.select(axis, entry)  # the next axis takes this one's number
            elif type(entry) is slice:
                view = view.sliced(axis, entry)
                axis += 1
            elif entry is Ellipsis:
                if seen_ellipsis:
                    raise IndexError("an index may hold only one ellipsis")
                seen_ellipsis = True
                axis += skipped
            elif entry is None:
                view = view.unsqueeze(axis)
                axis += 1
            elif type(entry) is NewAxis:
                view = view.unsqueeze(axis)
                others[axis] = entry.entry
                axis += 1
            else:
                others[axis] = entry
                axis += 1
        return view, others

    def narrow(self, axis: object, start: object, length: object) -> "View":
        axis = self._existing_axis(axis, "narrow")
        start = as_int(start, "start")
        length = as_int(length, "length", at_least=0)
        size = self.shape[axis]
        stride = self.strides[axis]
        if not -size <= start <= size:
            raise IndexError(f"start {start} is out of range for an axis of size {size}")
        if start < 0:
            start += size
        if start + length > size:
            raise ValueError(f"start {start} and length {length} go past the end of an axis of size {size}")
        return self._replace_axis(axis, (length,), (stride,), start * stride)

    def squeeze(self, axes: object = None) -> "View":
        shape, strides, offset = self
        rank = len(shape)
        chosen = range(rank) if axes is None else [as_axis(axis, rank) for axis in as_ints(axes, "axis")]
        if len(set(chosen)) != len(chosen):
            raise ValueError(f"axis must name no axis twice, got {axes}")
        kept = [axis for axis in range(rank) if shape[axis] != 1 or axis not in chosen]
        return View(tuple([shape[a] for a in kept]), tuple([strides[a] for a in kept]), offset)

    def unsqueeze(self, axis: object) -> "View":
        shape, strides, offset = self
        axis = as_axis(axis, len(shape) + 1)
        # The new axis never steps, so any stride would do. PyTorch's steps over the axis after it.
        stride = shape[axis] * strides[axis] if axis < len(shape) else 1
        return View((*shape[:axis], 1, *shape[axis:]), (*strides[:axis], stride, *strides[axis:]), offset)

    def expand(self, shape: object) -> "View":
        """Broadcasts to `shape`: an axis of one element grows by taking a stride of 0."""
        wanted = as_ints(shape, "shape")
        added = len(wanted) - len(self.shape)
        if added < 0:
            raise self._expand_error(wanted)

        sizes = [1] * added + list(self.shape)
        strides = [0] * added + list(self.strides)
        for axis in range(len(wanted) - 1, -1, -1):
            is_new = axis < added
            if is_new and self.shape:  # it starts with the stride that `unsqueeze` would give it
                strides[axis] = sizes[axis + 1] * strides[axis + 1]
            size = wanted[axis]
            if size == sizes[axis] or (size == -1 and not is_new):
                continue
            if sizes[axis] != 1 or size < 0:
                raise self._expand_error(wanted)
            sizes[axis] = size
            strides[axis] = 0
        return View(tuple(sizes), tuple(strides), self.offset)

    def _expand_error(self, wanted: Shape) -> ValueError:
        return ValueError(
            f"cannot expand shape {self.shape} to {wanted}: only axes of size 1 can grow, "
            "new axes go in front, and -1 keeps an existing axis"
        )

    def unfold(self, axis: object, size: object, step: object) -> "View":
        """Makes `axis` count windows of `size` elements, `step` apart. A new last axis runs through each."""
        axis = as_axis(axis, len(self.shape))
        size = as_int(size, "size", at_least=0)
        step = as_int(step, "step", at_least=1)
        length = self.shape[axis] if self.shape else 1
        if size > length:
            raise ValueError(f"size {size} is longer than the axis, which has {length} elements")
        if not self.shape:  # a scalar is its own one window
            return View((size,), (1,), self.offset)
        stride = self.strides[axis]
        count = (length - size) // step + 1
        windows = self._replace_axis(axis, (count,), (stride * step,))
        return View((*windows.shape, size), (*windows.strides, stride), self.offset)

    def diagonal(self, offset: object, axis1: object, axis2: object) -> "View":
        """Replaces two axes by a last one that steps along both. A positive `offset` is above the middle."""
        shape, strides, start = self
        rows = as_axis(axis1, len(shape))
        columns = as_axis(axis2, len(shape))
        offset = as_int(offset, "offset")
        if rows == columns:
            raise ValueError(f"a diagonal needs two different axes, got {axis1} and {axis2} of shape {shape}")

        first_row = max(-offset, 0)
        first_column = max(offset, 0)
        length = max(0, min(shape[rows] - first_row, shape[columns] - first_column))
        if length > 0:
            start += first_row * strides[rows] + first_column * strides[columns]
        kept = [axis for axis in range(len(shape)) if axis != rows and axis != columns]
        return View(
            (*[shape[axis] for axis in kept], length),
            (*[strides[axis] for axis in kept], strides[rows] + strides[columns]),
            start,
        )


def strided(shape: object, strides: object, offset: object = 0) -> View:
    """Checks a caller's numbers, and makes a view of them."""
    view = View(as_shape(shape), as_shape(strides, "strides"), as_int(offset, "offset", at_least=0))
    if len(view.shape) != len(view.strides):
        raise ValueError(f"strides {view.strides} must have one entry for each axis of shape {view.shape}")
    return view


def check_within(view: View, elements: int) -> View:
    """Gives the view back, unless it reaches past the end of a base of so many elements."""
    span = view.span
    if span > 0 and view.offset + span > elements:
        raise ValueError(
            f"shape {view.shape} with strides {view.strides} and offset {view.offset} needs "
            f"{view.offset + span} elements, but the storage holds {elements}"
        )
    return view
