"""The static part of a tensor's pytree: its placement without the batch axes.

`vmap` and `scan` add and drop leading axes of a leaf, and leave the static part as it is. So that part must
not hold their sizes. It keeps the placement of one example, and the batch axes are read off the data's shape.

A float16 tensor of shape (8, 20, 40) in FRACTAL_NZ, for example, has data of shape (8, 3, 2, 16, 16). Its
static part describes one (20, 40) matrix, in a storage of (3, 2, 16, 16). Inside `vmap` the data has just
that shape, so the tensor there is that matrix. With data of shape (5, 3, 2, 16, 16), it is a batch of five.
"""

import functools
import json
from typing import NamedTuple

from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.placement.batches import batch_of, batch_stride, one_example
from jaxnpu._src.placement.descriptor import Descriptor, Placement, default_format
from jaxnpu._src.views.view import View


class Static(NamedTuple):
    """A placement without its batch axes, whose sizes the data itself tells.

    Attributes:
      example: the placement of one example. Of a whole tensor in a plain format, that is a scalar.
      follows_rank: whether the format is the default for the base's rank, such as NCHW for four axes. It then
        changes with the rank, and `example` is labelled ND.
      idle_strides: a stride for each batch axis, innermost first, up to the last unusual one; None is the
        usual one. Only an axis that never steps, such as one of size 1, can have an unusual stride.
    """

    example: Placement
    follows_rank: bool
    idle_strides: tuple[int | None, ...]

    def to_bytes(self) -> bytes:
        """Encodes this value for `jax.export`. Saved programs hold the result, so it must stay readable."""
        return json.dumps(self).encode()

    @staticmethod
    def from_bytes(text: bytes) -> "Static":
        (descriptor_fields, view_fields), follows_rank, idle_strides = json.loads(text)
        format, origin, base_sizes, storage_sizes = descriptor_fields
        descriptor = Descriptor(Format(format), Format(origin), tuple(base_sizes), tuple(storage_sizes))
        shape, strides, offset = view_fields
        view = View(tuple(shape), tuple(strides), offset)
        return Static(Placement(descriptor, view), follows_rank, tuple(idle_strides))


@functools.lru_cache(maxsize=4096)
def static_part(placement: Placement) -> Static:
    """Takes all batch axes off a placement, from the outermost in."""
    descriptor = placement.descriptor
    rank = len(descriptor.base_sizes)
    follows_rank = descriptor.format == descriptor.origin_format == default_format(rank)

    idle_strides: tuple[int | None, ...] = ()
    while (example := one_example(placement)) is not None:
        stride = placement.view.strides[0]
        if stride != batch_stride(example.descriptor):
            idle_strides = (stride, *idle_strides)
        elif idle_strides:  # usual outer axes are left out, so that adding one does not change the result
            idle_strides = (None, *idle_strides)
        placement = example

    if follows_rank:
        placement = _labelled(placement, Format.ND)
    return Static(placement, follows_rank, idle_strides)


@functools.lru_cache(maxsize=4096)
def restored_placement(static: Static, data_shape: Shape) -> Placement:
    """Puts back as many batch axes as the data now has, which a transformation may have changed."""
    placement = static.example
    example_shape = placement.descriptor.storage_sizes
    batch_rank = max(0, len(data_shape) - len(example_shape))
    if data_shape[batch_rank:] != example_shape:
        raise ValueError(
            f"the data of this {placement.descriptor.format.name} tensor has shape {data_shape}, but it "
            f"must end in {example_shape}. vmap, scan or jax.tree.map has changed an axis that is tiled, or "
            "that the view does not keep whole and outermost. Pass t.to_array() or npu.tensor(t) across "
            "instead, or use npu.tree"
        )

    idle_strides = iter(static.idle_strides)
    for size in reversed(data_shape[:batch_rank]):
        placement = batch_of(placement, size, next(idle_strides, None))
    if not static.follows_rank:
        return placement
    rank = len(placement.descriptor.base_sizes)
    return _labelled(placement, default_format(rank))


def _labelled(placement: Placement, format: Format) -> Placement:
    """Gives a placement another plain format, which moves nothing."""
    descriptor = placement.descriptor._replace(format=format, origin_format=format)
    return Placement(descriptor, placement.view)


# The static part of a whole, row-major tensor of any shape, in the format of its rank.
PLAIN = static_part(Placement.whole(Descriptor(Format.ND, Format.ND, (), ())))
