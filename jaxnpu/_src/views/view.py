"""Strided views, and each movement as a function from view to view, with PyTorch's results."""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxnpu._src.base.shapes import Shape, as_axis, as_int, as_ints, as_shape, row_major


class NewAxis(NamedTuple):
    """In an index: inserts an axis, as None does, for `entry` to index. PyTorch reads True and False so."""

    entry: Any


_TAKE_NO_AXIS = (type(None), type(Ellipsis), NewAxis)


class View(NamedTuple):
    """Element `i` is `flat[offset + sum(i * strides)]`, where `flat` is the logical base, row-major."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def whole(shape: Shape) -> "View":
        return View(shape, row_major(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> int:
        """Elements from the first that the view touches to the last, both included."""
        if 0 in self.shape:
            return 0
        return 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))

    def is_contiguous(self) -> bool:
        pairs = zip(self.shape, self.strides, row_major(self.shape), strict=True)
        return 0 in self.shape or all(size == 1 or got == wanted for size, got, wanted in pairs)

    def element(self, index: object) -> Shape:
        """The index of one element, checked and counted from the front."""
        index = as_ints(index, "index")
        if len(index) != len(self.shape) or any(
            not -n <= i < n for i, n in zip(index, self.shape, strict=True)
        ):
            raise IndexError(f"index {index} names no element of shape {self.shape}")
        return tuple(i % n for i, n in zip(index, self.shape, strict=True))

    def over(self, base: np.ndarray) -> np.ndarray:
        """This view of a NumPy base, sharing its memory if that is row-major."""
        if 0 in self.shape:
            return np.empty(self.shape, base.dtype)
        flat = np.ascontiguousarray(base).reshape(-1)
        if self.is_contiguous():
            return flat[self.offset : self.offset + self.size].reshape(self.shape)
        strides = [stride * flat.itemsize for stride in self.strides]
        return np.ndarray(self.shape, flat.dtype, flat.view(np.uint8), self.offset * flat.itemsize, strides)

    def replace_axis(self, axis: int, shape: Shape, strides: Shape, shift: int = 0) -> "View":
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
        """`shape` with its -1 worked out, checked to hold as many elements as the view."""
        sizes, total = as_ints(shape, "shape"), math.prod(self.shape)
        wanted = sizes
        if sizes.count(-1) == 1 and (known := -math.prod(sizes)) > 0:
            at = sizes.index(-1)
            sizes = (*sizes[:at], total // known, *sizes[at + 1 :])
        if math.prod(sizes) != total or (sizes and min(sizes) < 0):
            raise ValueError(
                f"shape {wanted} does not fit the {total} elements of a tensor of shape {self.shape} "
                "(one entry may be -1, if the others decide it)"
            )
        return sizes

    def reshaped(self, shape: Shape) -> "View | None":
        """The same elements in `shape`, or None if no strides can express that."""
        if 0 in self.shape or not self.shape:
            return View(shape, self.strides if shape == self.shape else row_major(shape), self.offset)
        # Walk from the last axis. Each run of axes that is contiguous in itself must end
        # exactly where a run of the new axes ends.
        strides = [0] * len(shape)
        new, step, run, taken = len(shape) - 1, self.strides[-1], 1, 1
        for old in range(len(self.shape) - 1, -1, -1):
            run *= self.shape[old]
            if old and (self.shape[old - 1] == 1 or self.strides[old - 1] == run * step):
                continue
            while new >= 0 and (taken < run or shape[new] == 1):
                strides[new] = taken * step
                taken *= shape[new]
                new -= 1
            if taken != run:
                return None
            step, run, taken = self.strides[old - 1], 1, 1
        return View(shape, tuple(strides), self.offset)

    def permute(self, axes: object) -> "View":
        rank = len(self.shape)
        order = [as_axis(axis, rank) for axis in as_ints(axes, "axes")]
        if len(order) != rank or len(set(order)) != rank:
            raise ValueError(f"axes must name each of the {rank} axes once, got {axes}")
        shape, strides = self.shape, self.strides
        return View(tuple([shape[a] for a in order]), tuple([strides[a] for a in order]), self.offset)

    def transpose(self, a: object, b: object) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        a, b = as_axis(a, len(shape)), as_axis(b, len(shape))
        if shape:
            shape[a], shape[b], strides[a], strides[b] = shape[b], shape[a], strides[b], strides[a]
        return View(tuple(shape), tuple(strides), self.offset)

    def select(self, axis: object, index: object) -> "View":
        axis, index = self._existing_axis(axis, "select"), as_int(index, "index")
        size = self.shape[axis]
        if not -size <= index < size:
            raise IndexError(f"index {index} is out of range for an axis of size {size}")
        return self.replace_axis(axis, (), (), index % size * self.strides[axis])

    def sliced(self, axis: int, part: slice) -> "View":
        try:
            start, stop, step = part.indices(self.shape[axis])
        except TypeError:
            raise TypeError(
                f"a slice needs integer bounds that are known outside jit, got {part}; "
                "for a traced start, index with start + jnp.arange(length)"
            ) from None
        if step < 0:
            raise ValueError(f"a slice's step must be positive, as in PyTorch, got {step}")
        stride = self.strides[axis]
        return self.replace_axis(axis, (len(range(start, stop, step)),), (stride * step,), start * stride)

    def indexed(self, entries: tuple[Any, ...]) -> "tuple[View, dict[int, Any]]":
        """Applies integers, slices, None and `...`. Other entries are returned under the axis they index."""
        used = sum([type(entry) not in _TAKE_NO_AXIS for entry in entries])
        skipped = len(self.shape) - used
        if skipped < 0:
            raise IndexError(f"too many indices: got {used} for shape {self.shape}")
        axis, others = 0, {}
        for entry in entries:
            if type(entry) is int:
                self = self.select(axis, entry)
            elif entry is Ellipsis:
                if skipped < 0:
                    raise IndexError("an index may hold only one ellipsis")
                axis, skipped = axis + skipped, -1
            else:
                if entry is None:
                    self = self.unsqueeze(axis)
                elif type(entry) is NewAxis:
                    self, others[axis] = self.unsqueeze(axis), entry.entry
                elif type(entry) is slice:
                    self = self.sliced(axis, entry)
                else:
                    others[axis] = entry
                axis += 1
        return self, others

    def narrow(self, axis: object, start: object, length: object) -> "View":
        axis = self._existing_axis(axis, "narrow")
        size, stride = self.shape[axis], self.strides[axis]
        start, length = as_int(start, "start"), as_int(length, "length", at_least=0)
        if not -size <= start <= size:
            raise IndexError(f"start {start} is out of range for an axis of size {size}")
        start += size if start < 0 else 0
        if start + length > size:
            raise ValueError(f"start {start} and length {length} go past the end of an axis of size {size}")
        return self.replace_axis(axis, (length,), (stride,), start * stride)

    def squeeze(self, axes: object = None) -> "View":
        rank = len(self.shape)
        chosen = range(rank) if axes is None else [as_axis(axis, rank) for axis in as_ints(axes, "axis")]
        if len(set(chosen)) != len(chosen):
            raise ValueError(f"axis must name no axis twice, got {axes}")
        shape, strides = self.shape, self.strides
        kept = [axis for axis in range(rank) if shape[axis] != 1 or axis not in chosen]
        return View(tuple([shape[a] for a in kept]), tuple([strides[a] for a in kept]), self.offset)

    def unsqueeze(self, axis: object) -> "View":
        shape, strides = self.shape, self.strides
        axis = as_axis(axis, len(shape) + 1)
        stride = shape[axis] * strides[axis] if axis < len(shape) else 1
        return View(
            (*shape[:axis], 1, *shape[axis:]), (*strides[:axis], stride, *strides[axis:]), self.offset
        )

    def expand(self, shape: object) -> "View":
        wanted = as_ints(shape, "shape")
        added = len(wanted) - len(self.shape)
        sizes, strides = [1] * added + list(self.shape), [0] * added + list(self.strides)
        fits = added >= 0
        for axis in range(len(wanted) - 1, -1, -1):
            if axis < added and self.shape:
                strides[axis] = sizes[axis + 1] * strides[axis + 1]
            if wanted[axis] != sizes[axis] and (wanted[axis] != -1 or axis < added):
                fits = fits and sizes[axis] == 1 and wanted[axis] >= 0
                sizes[axis], strides[axis] = wanted[axis], 0
        if not fits:
            raise ValueError(
                f"cannot expand shape {self.shape} to {wanted}: only axes of size 1 can grow, "
                "new axes go in front, and -1 keeps an existing axis"
            )
        return View(tuple(sizes), tuple(strides), self.offset)

    def unfold(self, axis: object, size: object, step: object) -> "View":
        axis = as_axis(axis, len(self.shape))
        size, step = as_int(size, "size", at_least=0), as_int(step, "step", at_least=1)
        length, stride = (self.shape[axis], self.strides[axis]) if self.shape else (1, 1)
        if size > length:
            raise ValueError(f"size {size} is longer than the axis, which has {length} elements")
        outer = (
            self.replace_axis(axis, ((length - size) // step + 1,), (stride * step,)) if self.shape else self
        )
        return View((*outer.shape, size), (*outer.strides, stride), self.offset)

    def diagonal(self, offset: object, axis1: object, axis2: object) -> "View":
        shape, strides = self.shape, self.strides
        a, b, offset = as_axis(axis1, len(shape)), as_axis(axis2, len(shape)), as_int(offset, "offset")
        if a == b:
            raise ValueError(f"a diagonal needs two different axes, got {axis1} and {axis2} of shape {shape}")
        down, right = max(-offset, 0), max(offset, 0)
        length = max(0, min(shape[a] - down, shape[b] - right))
        kept = [axis for axis in range(len(shape)) if axis != a and axis != b]
        return View(
            (*[shape[axis] for axis in kept], length),
            (*[strides[axis] for axis in kept], strides[a] + strides[b]),
            self.offset + (down * strides[a] + right * strides[b] if length else 0),
        )


def strided(shape: object, strides: object, offset: object = 0) -> View:
    """A view from a caller's numbers, checked."""
    view = View(as_shape(shape), as_shape(strides, "strides"), as_int(offset, "offset", at_least=0))
    if len(view.shape) != len(view.strides):
        raise ValueError(f"strides {view.strides} must have one entry for each axis of shape {view.shape}")
    return view


def check_within(view: View, elements: int) -> View:
    if (span := view.span) and view.offset + span > elements:
        raise ValueError(
            f"shape {view.shape} with strides {view.strides} and offset {view.offset} needs "
            f"{view.offset + span} elements, but the storage holds {elements}"
        )
    return view
