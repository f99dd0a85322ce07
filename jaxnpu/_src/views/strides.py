"""What strides imply: the order of the axes in memory, density, overlap, and the index at a place."""

import functools

import numpy as np

from jaxnpu._src.base.shapes import Shape, ceil_div
from jaxnpu._src.views.view import View


def memory_order(view: View) -> list[int]:
    """The axes from fastest to slowest, as PyTorch sorts them.

    Of equal strides the shorter axis is the faster, and a zero stride decides nothing. That is not a
    total order, so the result depends on this being an insertion sort from the last axis.
    """
    order = list(reversed(range(len(view.shape))))
    shape = view.shape
    strides = view.strides
    for start in range(1, len(order)):
        place = start  # where the axis that is being inserted now stands
        for earlier in reversed(range(start)):
            axis = order[place]
            other = order[earlier]
            if strides[other] == 0 or strides[axis] == 0:
                continue
            if strides[other] < strides[axis]:
                break
            if strides[other] > strides[axis] or shape[other] > shape[axis]:
                order[earlier], order[place] = axis, other
                place = earlier
    return order


def dense_strides(view: View) -> Shape:
    """Strides without gaps or overlap that keep the view's order of axes."""
    strides = [0] * len(view.shape)
    step = 1
    for axis in memory_order(view):
        strides[axis] = step
        step *= view.shape[axis] or 1
    return tuple(strides)


def _moving_axes(view: View) -> list[tuple[int, int]]:
    """Lists the stride and the size of each axis that has more than one element, fastest first."""
    return sorted((stride, size) for size, stride in zip(view.shape, view.strides, strict=True) if size > 1)


def without_broadcast(view: View) -> View:
    """The view with one element along each axis whose stride is 0. It touches the same places."""
    sizes = [size if stride else min(size, 1) for size, stride in zip(view.shape, view.strides, strict=True)]
    return view._replace(shape=tuple(sizes))


def is_dense(view: View) -> bool:
    """Whether the view covers a stretch of memory exactly once."""
    step = 1
    for stride, size in _moving_axes(view):
        if stride != step:
            return 0 in view.shape  # an empty view is dense whatever its strides
        step *= size
    return True


def preserved_strides(view: View) -> Shape:
    """The strides of a copy made with PyTorch's `preserve_format`."""
    return view.strides if is_dense(view) else dense_strides(view)


def overlaps_itself(view: View) -> bool:
    """Whether two elements of the view share a place. Exact, unlike PyTorch's test."""
    if 0 in view.shape:
        return False
    axes = _moving_axes(view)
    # An axis that steps over everything faster than it cannot cause an overlap. Most views end here.
    while axes:
        slowest_stride, _ = axes[-1]
        reach_of_others = sum(stride * (size - 1) for stride, size in axes[:-1])
        if slowest_stride <= reach_of_others:
            break
        axes.pop()
    if not axes:
        return False

    strides, sizes = zip(*axes, strict=True)
    rest = View(sizes, strides)
    if rest.size > rest.span or 0 in strides:
        return True
    # The axes interleave, and may or may not collide: mark the places, and count them.
    touched = np.zeros(rest.span, np.bool_)
    rest.over(touched)[...] = True
    return bool(np.count_nonzero(touched) < rest.size)


def first_index_at(view: View, position: int) -> Shape | None:
    """Finds the first index, in row-major order, of the element at a flat position in the base, or None.

    The axes are tried from the slowest. Each may take only so many steps that the faster ones can still cover
    the rest of the way. In most views that leaves one choice. Overlapping windows leave several:

    >>> windows = View((3, 4), (2, 1))
    >>> first_index_at(windows, 5), first_index_at(windows, 8)
    ((1, 3), None)
    """
    shape, strides, offset = view
    if 0 in shape:
        return None
    moving = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis] > 0]
    slowest_first = sorted(moving, key=strides.__getitem__, reverse=True)

    @functools.cache
    def first_index(axes: Shape, distance: int) -> Shape | None:
        """The first index that goes `distance` along `axes`, and is 0 on all others."""
        if not axes:
            return (0,) * len(shape) if distance == 0 else None
        axis = axes[0]
        faster = axes[1:]
        reach_of_faster = sum(strides[other] * (shape[other] - 1) for other in faster)
        fewest_steps = max(0, ceil_div(distance - reach_of_faster, strides[axis]))
        most_steps = min(shape[axis] - 1, distance // strides[axis])
        found = []
        for steps in range(fewest_steps, most_steps + 1):
            rest = first_index(faster, distance - steps * strides[axis])
            if rest is not None:
                found.append((*rest[:axis], steps, *rest[axis + 1 :]))
        return min(found, default=None)

    return first_index(tuple(slowest_first), position - offset)
