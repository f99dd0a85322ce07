"""How a buffer on the host holds its values: as a tensor would, or in any other layout of the table."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxnpu._src.layout.convert import Layout
from jaxnpu._src.layout.descriptor import Descriptor, Placement, holds, plain
from jaxnpu._src.layout.dtypes import Element
from jaxnpu._src.layout.executor import run
from jaxnpu._src.layout.formats import BASE_OF, NZ_FAMILY, Format, by_rank
from jaxnpu._src.layout.namespaces import is_tensor, to_numpy
from jaxnpu._src.layout.recipe import Recipe
from jaxnpu._src.layout.shapes import Shape, unravel
from jaxnpu._src.layout.table import row_of


@dataclass(frozen=True)
class Arrangement:
    """A placement, and the recipe from its base to its storage. `layout` is set where no tensor can be so."""

    placement: Placement
    recipe: Recipe
    layout: Layout | None = None

    @staticmethod
    def of_tensor(placement: Placement) -> "Arrangement":
        return Arrangement(placement, placement.descriptor.recipe())

    @staticmethod
    def plain(shape: Shape) -> "Arrangement":
        return Arrangement.of_tensor(Placement.whole(plain(shape)))

    @staticmethod
    def of_layout(layout: Layout, shape: Shape, dtype: Element) -> "Arrangement":
        format, recipe = layout.format, layout.recipe(shape, dtype)
        if format in (Format.ND, Format.NCHW, Format.NCDHW) and not recipe.steps:
            return Arrangement.plain(shape)
        descriptor = Descriptor(format, BASE_OF.get(format, by_rank(len(shape))), shape, recipe.sizes)
        as_tensor = format in BASE_OF and holds(format, shape) and descriptor.recipe() == recipe
        as_tensor &= format != Format.NHWC  # a tensor's NHWC is a label, but here it tells the axes
        return Arrangement(
            Placement.whole(descriptor), recipe, None if as_tensor else layout.with_c0(descriptor.c0)
        )

    @property
    def format(self) -> Format:
        return self.placement.descriptor.format

    @property
    def shape(self) -> Shape:
        return self.placement.view.shape

    @property
    def storage_sizes(self) -> Shape:
        return self.recipe.sizes

    def __str__(self) -> str:
        c0, layout = self.placement.descriptor.c0, self.layout or Layout(self.format)
        details = [f"C0 = {c0}"] * (c0 is not None and not row_of(self.format).c0)
        details += [f"axes {layout.axes}"] * bool(layout.axes) + [f"{layout.groups} groups"] * (
            layout.groups > 1
        )
        return self.format.name + (f" with {' and '.join(details)}" if details else "")

    def read(self, data: np.ndarray) -> np.ndarray:
        return run(self.recipe.inverse(), data) if self.layout else self.placement.read(data)

    def locate(self, index: Any) -> tuple[int, Shape]:
        """An element's flat position in the storage, and its index there."""
        index = self.placement.view.element(index)
        position = self.recipe.locate(index) if self.layout else self.placement.locate(index)
        return position, unravel(position, self.storage_sizes)

    def padding_is_clean(self, data: np.ndarray) -> bool:
        """Whether the padding is all zero bits."""
        if not self.recipe.pads:
            return True
        octets = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        return np.count_nonzero(octets) == np.count_nonzero(
            run(self.recipe.inverse(), data).reshape(-1).view(np.uint8)
        )

    def padded_shape(self) -> Shape:
        """The base with each axis as long as it could be in the same storage."""
        descriptor = self.placement.descriptor
        base, layout = descriptor.base_sizes, self.layout or Layout(self.format, descriptor.c0)
        column = self.format in NZ_FAMILY and len(base) == 1 and not self.layout
        if not self.recipe.pads or layout.groups > 1 or column or not math.prod(base):
            return base

        def fits(axis: int, size: int) -> bool:
            try:
                return (
                    layout.recipe((*base[:axis], size, *base[axis + 1 :]), np.dtype(np.int8)).sizes
                    == self.recipe.sizes
                )
            except ValueError:
                return False

        sizes = list(base)
        for axis in range(len(base)):
            while fits(axis, sizes[axis] + 1):
                sizes[axis] += 1
        return tuple(sizes)


def on_host(x: Any) -> tuple[np.ndarray, Arrangement]:
    """The buffer of a tensor or of any array, and how it is arranged."""
    if is_tensor(x):
        return np.asarray(x.data), Arrangement.of_tensor(x._placement)
    values = to_numpy(x)
    return values.astype(values.dtype.newbyteorder("="), copy=False), Arrangement.plain(values.shape)
