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

_SHARE_OF_ELEMENTS = 64  # past one element in so many, untiling everything is faster than locating each


class HostBuffer(NamedTuple):
    """A NumPy array that is shaped as the storage, and the placement that says what it holds."""

    data: np.ndarray
    placement: AnyPlacement

    def values(self) -> np.ndarray:
        """The logical values of the view. They may share the storage's memory."""
        descriptor, view = self.placement
        recipe = descriptor.recipe()
        if recipe.keeps_order:
            return view.over(self.data)
        if 0 < view.size < descriptor.elements // _SHARE_OF_ELEMENTS:
            places = self.placement.locate(np.indices(view.shape, sparse=True))
            return np.asarray(self.data.reshape(-1)[places])
        return view.over(run(recipe.inverse(), self.data))

    def padding_is_clean(self) -> bool:
        """Whether the padding is all zero bits."""
        recipe = self.placement.descriptor.recipe()
        if not recipe.pads:
            return True
        # Untiling drops the padding and nothing else, so it loses a nonzero byte only if the padding has one.
        base = run(recipe.inverse(), self.data)
        return _nonzero_bytes(self.data) == _nonzero_bytes(base)

    def with_padding(self, value: np.ndarray) -> "HostBuffer":
        """Makes a copy whose padding holds `value`, which has the data's type and broadcasts to its shape."""
        data = np.array(self.data, order="C")
        np.copyto(data, value, where=padding_mask(self.placement.descriptor))
        return HostBuffer(data, self.placement)


def padding_mask(descriptor: Descriptor | CannDescriptor) -> np.ndarray:
    """Marks the places of a storage that hold no element of its base."""
    is_element = run(descriptor.recipe(), np.ones(descriptor.base_sizes, np.bool_))
    return np.logical_not(is_element, out=is_element)


def _nonzero_bytes(x: np.ndarray) -> int:
    return int(np.count_nonzero(np.ascontiguousarray(x).reshape(-1).view(np.uint8)))


@functools.singledispatch
def placement_of(x: object) -> Placement:
    """Says where an array's elements lie. `core` registers the case of an `NpuTensor`."""
    return place_default(tuple(np.shape(x)))  # type: ignore[call-overload]


def on_host(x: Any, name: str = "t") -> HostBuffer:
    """The storage of a tensor or of any array. `name` is what an error calls it."""
    if is_tensor(x):
        return HostBuffer(np.asarray(x.data), placement_of(x))
    values = to_numpy(x)
    if values.dtype.kind in "OSU":  # objects, bytes and text
        raise TypeError(f"{name} must be a tensor or an array of numbers, got {reprlib.repr(x)}")
    native = values.astype(values.dtype.newbyteorder("="), copy=False)
    return HostBuffer(native, placement_of(values))


def padded_shape(descriptor: Descriptor | CannDescriptor) -> Shape:
    """The base with each axis as long as it could be in the same storage.

    For float16 [15, 17] in FRACTAL_NZ that is [16, 32]. Each length is found by bisection, which needs to
    know nothing of the format.
    """
    base = descriptor.base_sizes
    if not descriptor.recipe().pads or descriptor.layout.groups > 1 or not descriptor.elements:
        return base

    def outgrows(axis: int, size: int) -> bool:
        longer = descriptor._replace(base_sizes=(*base[:axis], size, *base[axis + 1 :]))
        try:
            return longer.recipe().sizes != descriptor.storage_sizes
        except ValueError:  # the format takes no such shape
            return True

    def longest(axis: int) -> int:
        sizes = range(base[axis] + 1, math.prod(descriptor.storage_sizes) + 1)
        room = bisect.bisect_left(sizes, True, key=lambda size: outgrows(axis, size))
        return base[axis] + room

    return tuple(longest(axis) for axis in range(len(base)))
