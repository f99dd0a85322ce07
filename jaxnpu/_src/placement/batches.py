"""Batch axes: leading axes that a view, its base and its storage all share, whole and outermost.

`vmap` and `scan` add and drop leading axes of the storage. That is sound for exactly these axes.
"""

import math

from jaxnpu._src.base.shapes import row_major
from jaxnpu._src.placement.descriptor import Descriptor, Placement
from jaxnpu._src.views.view import View


def batch_stride(example: Descriptor) -> int:
    """The stride of a batch axis in front of this base."""
    return row_major((1, *example.base_sizes))[0]


def one_example(placement: Placement) -> Placement | None:
    """The placement without its first axis, if that is a batch axis."""
    descriptor, view = placement
    base, storage = descriptor.base_sizes, descriptor.storage_sizes
    if not (view.shape and view.shape[:1] == base[:1] == storage[:1] and descriptor.stores_first_axis_whole):
        return None
    example = descriptor._replace(base_sizes=base[1:], storage_sizes=storage[1:])
    rest = View(view.shape[1:], view.strides[1:], view.offset)
    if not example.is_internal and math.prod(example.storage_sizes) != example.elements:
        return None
    steps_over_examples = base[0] < 2 or not rest.size or view.strides[0] == batch_stride(example)
    inside = not rest.size or rest.offset + rest.span <= example.elements
    return Placement(example, rest) if steps_over_examples and inside else None


def batch_of(example: Placement, size: int, stride: int | None = None) -> Placement:
    """`size` examples that lie one after another. `stride` is kept only by an axis that never steps."""
    descriptor, view = example
    if stride is None or (size > 1 and view.size):
        stride = batch_stride(descriptor)
    format, origin, base, storage = descriptor
    return Placement(
        Descriptor(format, origin, (size, *base), (size, *storage)),
        View((size, *view.shape), (stride, *view.strides), view.offset),
    )
