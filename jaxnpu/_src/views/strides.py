"""What strides imply: the order of the axes in memory, density and overlap."""

import numpy as np

from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.views.view import View


def memory_order(view: View) -> list[int]:
    """The axes from fastest to slowest, as PyTorch sorts them.

    Of equal strides the shorter axis is the faster, and a zero stride decides nothing. That is not a
    total order, so the result depends on this being an insertion sort from the last axis.
    """
    order = list(reversed(range(len(view.shape))))
    keys = list(zip(view.strides, view.shape, strict=True))
    for start in range(1, len(order)):
        moving = start
        for other in reversed(range(start)):
            a, b = keys[order[other]], keys[order[moving]]
            if a[0] == 0 or b[0] == 0:
                continue
            if a[0] < b[0]:
                break
            if a > b:
                order[other], order[moving] = order[moving], order[other]
                moving = other
    return order


def dense_strides(view: View) -> Shape:
    """Strides without gaps or overlap that keep the view's order of axes."""
    strides, step = [0] * len(view.shape), 1
    for axis in memory_order(view):
        strides[axis] = step
        step *= view.shape[axis] or 1
    return tuple(strides)


def moving_axes(view: View) -> list[tuple[int, int]]:
    """(stride, size) of each axis with more than one element, fastest first."""
    return sorted((stride, size) for size, stride in zip(view.shape, view.strides, strict=True) if size > 1)


def without_broadcast(view: View) -> View:
    """The view with one element along each axis whose stride is 0. It touches the same places."""
    sizes = [size if stride else min(size, 1) for size, stride in zip(view.shape, view.strides, strict=True)]
    return view._replace(shape=tuple(sizes))


def is_dense(view: View) -> bool:
    """Whether the view covers a stretch of memory exactly once."""
    step = 1
    for stride, size in moving_axes(view):
        if stride != step:
            return 0 in view.shape
        step *= size
    return True


def preserved_strides(view: View) -> Shape:
    """The strides of a copy made with PyTorch's `preserve_format`."""
    return view.strides if is_dense(view) else dense_strides(view)


def overlaps_itself(view: View) -> bool:
    """Whether two elements of the view share a place. Exact, unlike PyTorch's test."""
    if 0 in view.shape:
        return False
    axes = moving_axes(view)
    # An axis that steps over everything faster than it cannot cause an overlap.
    while axes and axes[-1][0] > sum(stride * (size - 1) for stride, size in axes[:-1]):
        axes.pop()
    if not axes:
        return False
    rest = View(tuple(size for _, size in axes), tuple(stride for stride, _ in axes))
    if rest.size > rest.span or axes[0][0] == 0:
        return True
    touched = np.zeros(rest.span, np.bool_)
    rest.over(touched)[...] = True
    return bool(np.count_nonzero(touched) < rest.size)
