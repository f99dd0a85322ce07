"""A storage on the host with its placement: what files, comparisons and pictures work on."""

import bisect
import functools
import math
import reprlib
from typing import Any, NamedTuple

import numpy as np

from jaxnpu._src.base.arrays import is_tensor, to_numpy
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.formats.executor import run
from jaxnpu._src.placement.allocation import place_default
from jaxnpu._src.placement.descriptor import AnyPlacement, CannDescriptor, Descriptor, Placement


class HostBuffer(NamedTuple):
    """`data` is shaped as the storage."""

    data: np.ndarray
    placement: AnyPlacement

    def values(self) -> np.ndarray:
        """The logical values of the view. They may share the storage's memory."""
        descriptor, view = self.placement
        recipe = descriptor.recipe()
        if recipe.keeps_order:
            return view.over(self.data)
        if 0 < view.size < descriptor.elements // 64:  # a small part is not worth untiling the whole
            places = self.placement.locate(np.indices(view.shape, sparse=True))
            return np.asarray(self.data.reshape(-1)[places])
        return view.over(run(recipe.inverse(), self.data))

    def padding_is_clean(self) -> bool:
        """Whether the padding is all zero bits."""
        recipe = self.placement.descriptor.recipe()
        if not recipe.pads:
            return True
        stored, base = (
            np.count_nonzero(np.ascontiguousarray(x).reshape(-1).view(np.uint8))
            for x in (self.data, run(recipe.inverse(), self.data))
        )
        return bool(stored == base)


@functools.singledispatch
def placement_of(x: object) -> Placement:
    """Where an array's elements lie. `core` adds the case of a tensor."""
    return place_default(tuple(np.shape(x)))  # type: ignore[call-overload]


def on_host(x: Any, name: str = "t") -> HostBuffer:
    """The storage of a tensor or of any array. `name` is what an error calls it."""
    if is_tensor(x):
        return HostBuffer(np.asarray(x.data), placement_of(x))
    values = to_numpy(x)
    if values.dtype.kind in "OSU":
        raise TypeError(f"{name} must be a tensor or an array of numbers, got {reprlib.repr(x)}")
    return HostBuffer(values.astype(values.dtype.newbyteorder("="), copy=False), placement_of(values))


def padded_shape(descriptor: Descriptor | CannDescriptor) -> Shape:
    """The base with each axis as long as it could be in the same storage."""
    base = descriptor.base_sizes
    if not descriptor.recipe().pads or descriptor.layout.groups > 1 or not descriptor.elements:
        return base

    def fits(axis: int, size: int) -> bool:
        try:
            longer = descriptor._replace(base_sizes=(*base[:axis], size, *base[axis + 1 :]))
            return longer.recipe().sizes == descriptor.storage_sizes
        except ValueError:
            return False

    def longest(axis: int) -> int:
        sizes = range(base[axis], math.prod(descriptor.storage_sizes) + 1)
        return base[axis] + max(0, bisect.bisect(sizes, False, key=lambda size: not fits(axis, size)) - 1)

    return tuple(map(longest, range(len(base))))
