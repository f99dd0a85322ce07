"""The static part of the pytree: one example's placement, so that `vmap` and `scan` can add and drop axes."""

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
      example: what is left. Of a whole tensor in a plain format, that is a scalar.
      follows_rank: whether the formats are those of the base's rank, whatever that becomes.
      idle_strides: innermost first, the strides of batch axes that never step and have an unusual one.
    """

    example: Placement
    follows_rank: bool
    idle_strides: tuple[int | None, ...]

    def to_bytes(self) -> bytes:
        return json.dumps(self).encode()

    @staticmethod
    def from_bytes(text: bytes) -> "Static":
        ((format, origin, base, storage), (shape, strides, offset)), follows_rank, idle = json.loads(text)
        descriptor = Descriptor(Format(format), Format(origin), tuple(base), tuple(storage))
        return Static(
            Placement(descriptor, View(tuple(shape), tuple(strides), offset)), follows_rank, tuple(idle)
        )


@functools.lru_cache(maxsize=4096)
def static_part(placement: Placement) -> Static:
    format, origin, base, _ = placement.descriptor
    idle: tuple[int | None, ...] = ()
    while example := one_example(placement):
        stride, placement = placement.view.strides[0], example
        if stride != batch_stride(example.descriptor):
            idle = (stride, *idle)
        elif idle:
            idle = (None, *idle)
    follows_rank = format == origin == default_format(len(base))
    return Static(_labelled(placement, Format.ND) if follows_rank else placement, follows_rank, idle)


def _labelled(placement: Placement, format: Format) -> Placement:
    return Placement(placement.descriptor._replace(format=format, origin_format=format), placement.view)


@functools.lru_cache(maxsize=4096)
def restored_placement(static: Static, leaf: Shape) -> Placement:
    """The placement of a tensor whose data has the shape `leaf`, which a transformation may have changed."""
    placement, idle = static.example, iter(static.idle_strides)
    needed = placement.descriptor.storage_sizes
    batch = leaf[: max(0, len(leaf) - len(needed))]
    if leaf != batch + needed:
        raise ValueError(
            f"the data of this {placement.descriptor.format.name} tensor has shape {leaf}, but it "
            f"must end in {needed}. vmap, scan or jax.tree.map has changed an axis that is tiled, or "
            "that the view does not keep whole and outermost. Pass t.to_array() or npu.tensor(t) across "
            "instead, or use npu.tree"
        )
    for size in reversed(batch):
        placement = batch_of(placement, size, next(idle, None))
    rank = len(placement.descriptor.base_sizes)
    return _labelled(placement, default_format(rank)) if static.follows_rank else placement


PLAIN = static_part(Placement.whole(Descriptor(Format.ND, Format.ND, (), ())))
