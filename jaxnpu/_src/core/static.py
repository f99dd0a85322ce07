"""The static part of the pytree: as little as possible, so that `vmap` and `scan` can add and drop axes."""

import functools
from typing import NamedTuple

from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.formats.ids import NZ_FAMILY, Format
from jaxnpu._src.formats.layout import Layout, recipe_for
from jaxnpu._src.placement.descriptor import Descriptor, Placement, default_descriptor


class Labels(NamedTuple):
    """A whole tensor stored as it is, whose formats do not follow from its rank."""

    format: Format
    origin_format: Format


class Matrices(NamedTuple):
    """A whole batch of matrices in the FRACTAL_NZ family."""

    format: Format
    c0: int
    matrix: Shape


Static = Labels | Matrices | Placement | None


def static_part(placement: Placement) -> Static:
    format, origin, base, storage = descriptor = placement.descriptor
    if placement.is_whole and not descriptor.is_internal and storage == base:
        return None if descriptor == default_descriptor(base) else Labels(format, origin)
    if placement.is_whole and format in NZ_FAMILY and len(base) >= 2:
        return Matrices(format, storage[-1], base[-2:])
    return placement


@functools.lru_cache(maxsize=4096)
def restored_placement(static: Static, leaf: Shape) -> Placement:
    """The placement of a tensor whose data has the shape `leaf`, which a transformation may have changed."""
    if static is None:
        return Placement.whole(default_descriptor(leaf))
    if isinstance(static, Labels):
        return Placement.whole(Descriptor(*static, leaf, leaf))
    if isinstance(static, Matrices):
        tiles = recipe_for(Layout(static.format, static.c0), static.matrix).sizes
        if leaf[-4:] == tiles:
            return Placement.whole(Descriptor(static.format, Format.ND, leaf[:-4] + static.matrix, leaf))
        format, expected = static.format, f"a shape that ends in {tiles}"
    elif leaf == static.descriptor.storage_sizes:
        return static
    else:
        format, expected = static.descriptor.format, f"shape {static.descriptor.storage_sizes}"
    raise ValueError(
        f"the data of this {format.name} tensor has shape {leaf}, but its descriptor needs {expected}. "
        "vmap, scan or tree.map has changed the axes of its storage, which works only for whole tensors in a "
        "plain format and for the batch axes of FRACTAL_NZ. Pass t.to_array() or npu.tensor(t) across instead"
    )
