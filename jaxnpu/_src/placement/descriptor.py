"""What torch_npu records of a tensor: the descriptor of its storage, and its view of that storage.

The *base* is the logical array that a whole storage holds. A view's strides count elements of the base,
never of the tiles. The record is that of torch_npu/csrc/framework/StorageDescHelper.cpp.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple

import numpy as np
from typing_extensions import TypeVar

from jaxnpu._src.base.shapes import Shape, unravel
from jaxnpu._src.formats.ids import NZ_FAMILY, Format
from jaxnpu._src.formats.layout import Layout, recipe_for
from jaxnpu._src.formats.recipe import Recipe
from jaxnpu._src.formats.table import FORMATS, ORIGIN_OF, PLAIN_FORMATS
from jaxnpu._src.views.strides import first_index_at
from jaxnpu._src.views.view import View


class Descriptor(NamedTuple):
    """How a tensor's storage holds its base.

    Attributes:
      format: the arrangement of the storage.
      origin_format: the plain format that names the axes of the base.
      base_sizes: the shape of the base, such as (15, 17).
      storage_sizes: the shape of the storage with its padding, such as (2, 1, 16, 16) in FRACTAL_NZ.
    """

    format: Format
    origin_format: Format
    base_sizes: Shape
    storage_sizes: Shape

    @property
    def c0(self) -> int | None:
        return self.storage_sizes[-1] if FORMATS[self.format].tiled else None

    @property
    def layout(self) -> Layout:
        return Layout(self.format, self.c0)

    @property
    def is_internal(self) -> bool:
        """Whether the storage is rearranged. A plain format is only a label."""
        return self.format not in PLAIN_FORMATS

    @property
    def elements(self) -> int:
        """How many elements views can address. Padding is not among them."""
        return math.prod(self.base_sizes)

    @property
    def holds_matrices(self) -> bool:
        """Whether the base is a matrix, or a batch of them, in FRACTAL_NZ. A vector is tiled otherwise."""
        return self.format in NZ_FAMILY and len(self.storage_sizes) == len(self.base_sizes) + 2

    @property
    def extra_axes(self) -> int:
        """How many batch axes `vmap` or `scan` put before a format that has none of its own.

        A batch of tensors in NC1HWC0 has six storage axes where the format has five, so this is 1. It is -1
        inside a map over such a tensor's own axis N, which leaves four.
        """
        if not self.is_internal or self.holds_matrices:
            return 0
        return len(self.storage_sizes) - len(FORMATS[self.format].storage_axes)

    @property
    def stores_first_axis_whole(self) -> bool:
        """Whether the format lets the base's first axis be the storage's first axis too."""
        spec = FORMATS[self.format]
        if not self.is_internal:
            return True
        if len(self.storage_sizes) > len(spec.storage_axes):  # batch axes come first
            return True
        # A base with fewer axes than the format is lifted, and its first axis is then C.
        return spec.storage_axes[0] == "N" and len(self.base_sizes) == len(spec.logical)

    def recipe(self) -> Recipe:
        """The steps from the base to the storage."""
        return _recipe_of(self)


class CannDescriptor(NamedTuple):
    """A storage that CANN can hold and no torch_npu tensor can, such as a grouped weight. Files have them."""

    layout: Layout
    base_sizes: Shape

    @property
    def format(self) -> Format:
        return self.layout.format

    @property
    def origin_format(self) -> Format:
        return ORIGIN_OF.get(self.format, default_format(len(self.base_sizes)))

    @property
    def storage_sizes(self) -> Shape:
        return self.recipe().sizes

    @property
    def elements(self) -> int:
        return math.prod(self.base_sizes)

    def recipe(self) -> Recipe:
        return recipe_for(self.layout, self.base_sizes)


# A bare `Placement` is a tensor's. `AnyPlacement` may also be that of a storage in a file.
_D = TypeVar("_D", bound=Descriptor | CannDescriptor, default=Descriptor, covariant=True)
_E = TypeVar("_E", bound=Descriptor | CannDescriptor)


class Placement(NamedTuple, Generic[_D]):
    """Everything about a tensor but its data."""

    descriptor: _D
    view: View

    @staticmethod
    def whole(descriptor: _E) -> "Placement[_E]":
        return Placement(descriptor, View.whole(descriptor.base_sizes))

    @property
    def is_whole(self) -> bool:
        return self.view == View.whole(self.descriptor.base_sizes)

    def locate(self, index: Sequence[Any]) -> Any:
        """The flat position in the storage of an element of the view. Takes integers or NumPy arrays."""
        position = self.view.offset + sum(i * s for i, s in zip(index, self.view.strides, strict=True))
        return self.descriptor.recipe().locate(unravel(position, self.descriptor.base_sizes))

    def index_at(self, position: int) -> Shape | None:
        """Undoes `locate`: the view's first index whose element lies at a flat position, or None."""
        if self.view.size == 0:
            return None
        in_base, is_element = self.descriptor.recipe().source_of(position)
        return first_index_at(self.view, in_base) if is_element else None


AnyPlacement = Placement[Descriptor | CannDescriptor]


@functools.lru_cache(maxsize=4096)
def _recipe_of(descriptor: Descriptor) -> Recipe:
    base = descriptor.base_sizes
    if not descriptor.is_internal:
        return Recipe(base).then("reshape", descriptor.storage_sizes)
    extra_axes = descriptor.extra_axes
    if extra_axes < 0 and FORMATS[descriptor.format].storage_axes[0] == "N":
        # A map took axis N. What is left is tiled as a batch of one, from which that axis is dropped again.
        batch_of_one = Recipe(base).then("reshape", (1, *base))
        tiled = batch_of_one.followed_by(recipe_for(descriptor.layout, batch_of_one.sizes))
        return tiled.then("reshape", tiled.sizes[1:])
    batch_rank = max(extra_axes, 0)
    return _internal_recipe(descriptor.layout, base[batch_rank:]).batched(base[:batch_rank])


def _internal_recipe(layout: Layout, sizes: Shape) -> Recipe:
    if layout.format in NZ_FAMILY and len(sizes) == 1:  # torch_npu tiles a vector as a column, CANN as a row
        column = Recipe(sizes).then("reshape", (*sizes, 1))
        return column.followed_by(recipe_for(layout, column.sizes))
    return recipe_for(layout, sizes)


def default_format(rank: int) -> Format:
    """The format of a tensor for which none was asked."""
    if rank == 4:
        return Format.NCHW
    if rank == 5:
        return Format.NCDHW
    return Format.ND


def default_descriptor(sizes: Shape) -> Descriptor:
    """The descriptor of `empty(sizes)`."""
    format = default_format(len(sizes))
    return Descriptor(format, format, sizes, sizes)


def exact_descriptor(sizes: Shape, layout: Layout, dtype: np.dtype) -> Descriptor:
    """The descriptor for exactly this format, whether or not torch_npu would choose it."""
    if layout.format in PLAIN_FORMATS:
        return Descriptor(layout.format, layout.format, sizes, sizes)
    storage = _internal_recipe(layout.for_type(dtype), sizes).sizes
    return Descriptor(layout.format, ORIGIN_OF[layout.format], sizes, storage)
