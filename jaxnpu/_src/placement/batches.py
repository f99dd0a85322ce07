"""Batch axes: leading axes that a view, its base and its storage all share, whole and outermost.

`vmap` and `scan` know nothing of placements: they add and drop leading axes of the storage. That is sound for
exactly these axes, since entry i of the storage then holds entry i of the view and nothing of another. Four
[15, 17] matrices in FRACTAL_NZ have such an axis. The rows of one matrix share their tiles, so it has none:

>>> from jaxnpu._src.placement.allocation import place_new
>>> batch = place_new((4, 15, 17), "NZ", np.dtype("float16"))
>>> matrix = one_example(batch)
>>> batch.descriptor.storage_sizes, matrix.descriptor.storage_sizes
((4, 2, 1, 16, 16), (2, 1, 16, 16))
>>> batch_of(matrix, 4) == batch, one_example(matrix)
(True, None)
"""

import math

from jaxnpu._src.base.shapes import row_major
from jaxnpu._src.placement.descriptor import Descriptor, Placement
from jaxnpu._src.views.view import View


def batch_stride(example: Descriptor) -> int:
    """The stride of a batch axis in front of this base."""
    return row_major((1, *example.base_sizes))[0]


def one_example(placement: Placement) -> Placement | None:
    """Drops the first axis of a placement if that is a batch axis, and otherwise gives None."""
    descriptor, view = placement
    base = descriptor.base_sizes
    storage = descriptor.storage_sizes
    shares_first_axis = len(view.shape) > 0 and view.shape[:1] == base[:1] == storage[:1]
    if not shares_first_axis or not descriptor.stores_first_axis_whole:
        return None

    example = descriptor._replace(base_sizes=base[1:], storage_sizes=storage[1:])
    # A plain storage may be shaped otherwise than its base. Behind an empty axis, even the counts may differ.
    if not example.is_internal and math.prod(example.storage_sizes) != example.elements:
        return None

    rest = View(view.shape[1:], view.strides[1:], view.offset)
    if rest.size == 0:
        return Placement(example, rest)
    steps_over_examples = base[0] < 2 or view.strides[0] == batch_stride(example)
    stays_in_example = rest.offset + rest.span <= example.elements
    return Placement(example, rest) if steps_over_examples and stays_in_example else None


def batch_of(example: Placement, size: int, stride: int | None = None) -> Placement:
    """Places `size` examples one after another, along a new batch axis.

    That axis may have any stride if it never steps from one element to another. It then takes `stride`, so
    that a view comes back from `one_example` exactly as it was.
    """
    descriptor, view = example
    if stride is None or (size > 1 and view.size > 0):
        stride = batch_stride(descriptor)
    format, origin, base, storage = descriptor
    return Placement(
        Descriptor(format, origin, (size, *base), (size, *storage)),
        View((size, *view.shape), (stride, *view.strides), view.offset),
    )
