"""Moves elements between a tiled buffer and its base, which is the row-major array that views address.

A CPU kernel can only work on the base. No copy of that is kept between calls, since it would miss writes
through `data_ptr`. So a call untiles what it needs: the whole base, or for small views just their own
elements, into the stretch of the base that they span. The gaps in that stretch hold garbage. They cost
nothing, since the system provides memory only once it is touched.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from jaxnpu._src.base.shapes import Shape, unravel
from jaxnpu._src.formats.executor import run, run_into
from jaxnpu._src.placement.descriptor import Descriptor
from jaxnpu._src.torch_device.internals import WORDS, as_vector, on_cpu, view_of
from jaxnpu._src.views.strides import without_broadcast
from jaxnpu._src.views.view import View

_SHARE = 32  # past one element in so many, moving all tiles is faster than moving elements one by one
_WIDEST = max(WORDS)  # bytes of an element


class Stretch(NamedTuple):
    """CPU memory that holds the base from its byte `start` on."""

    memory: torch.UntypedStorage
    start: int = 0


class Part(NamedTuple):
    """What a tensor touches of the base, in units of `unit` bytes.

    A tensor's type may be wider or narrower than its storage's, as after `t.view(torch.int8)`. The unit is
    the narrower of the two, and the view has one more axis, for the units of one of the tensor's elements.
    """

    view: View
    unit: int


class Tiles(NamedTuple):
    """A tiled storage on the CPU, whose descriptor counts in elements of `width` bytes."""

    host: torch.UntypedStorage
    descriptor: Descriptor
    width: int

    def untile(self, base: torch.UntypedStorage) -> None:
        """Fills `base`, which is as long as the storage. What lies past the base's elements is zero."""
        tiles = self._words(self.host, self.descriptor.storage_sizes)
        values = self._words(base, self.descriptor.base_sizes)
        run_into(self.descriptor.recipe().inverse(), tiles, values)
        if base.nbytes() > values.nbytes:
            base[values.nbytes :].fill_(0)

    def tile(self, base: torch.UntypedStorage) -> None:
        """Fills the whole storage from `base`, and its padding with zeros."""
        tiles = run(self.descriptor.recipe(), self._words(base, self.descriptor.base_sizes))
        self._words(self.host, self.descriptor.storage_sizes).copy_(tiles)

    def part_of(self, t: torch.Tensor) -> Part:
        """What a tensor over this storage touches."""
        shape, strides, offset = without_broadcast(view_of(t))
        unit = min(t.element_size(), self.width)
        units = t.element_size() // unit
        return Part(View((*shape, units), (*(stride * units for stride in strides), 1), offset * units), unit)

    def is_small(self, part: Part) -> bool:
        """Whether a part can be moved element by element, and faster than the whole."""
        base_units = self.descriptor.elements * self.width // part.unit
        # PyTorch lets `as_strided` reach as far as the padded storage is long. No element lies there, so
        # such a view reads zeros, and its writes go nowhere.
        lies_in_base = part.view.offset + part.view.span <= base_units
        return lies_in_base and part.view.size <= base_units // _SHARE

    def untiled_parts(self, parts: Sequence[Part]) -> Stretch:
        """The stretch of the base that some small parts span, in which only they are filled."""
        start = min(view.offset * unit for view, unit in parts)
        start -= start % _WIDEST  # so that a view in any type begins at a whole element
        stop = max((view.offset + view.span) * unit for view, unit in parts)
        memory = torch.UntypedStorage(stop - start)
        for part in parts:
            values = _words_of(self.host, part.unit)[self._places(part)]
            _in_stretch(part, Stretch(memory, start))[...] = values
        return Stretch(memory, start)

    def store_part(self, part: Part, stretch: Stretch) -> None:
        """Tiles a part again, writing no other element and no padding.

        A large part needs a stretch that `untile` filled, which is the only kind that its alias can have.
        """
        if self.is_small(part):
            _words_of(self.host, part.unit)[self._places(part)] = _in_stretch(part, stretch)
            return
        recipe = self.descriptor.recipe()
        touched = self._touched(part)
        if touched.all() and not recipe.pads:
            self.tile(stretch.memory)
            return
        values = _words_of(stretch.memory, self.width)[: touched.size].reshape(touched.shape)
        new = run(recipe, values).ravel()
        np.copyto(_words_of(self.host, self.width)[: new.size], new, where=run(recipe, touched).ravel())

    def _places(self, part: Part) -> np.ndarray:
        """Where in the storage each unit of a part lies."""
        shape, strides, offset = part.view
        steps = zip(np.indices(shape, sparse=True), strides, strict=True)
        positions = offset + sum(index * stride for index, stride in steps)
        units = self.width // part.unit
        elements, within = np.divmod(positions, units)
        return self.descriptor.recipe().locate(unravel(elements, self.descriptor.base_sizes)) * units + within

    def _touched(self, part: Part) -> np.ndarray:
        """Booleans shaped as the base: which of its elements the part has a byte of."""
        flags = np.zeros(self.host.nbytes() // part.unit, np.bool_)
        part.view.over(flags)[...] = True
        by_element = flags.reshape(-1, self.width // part.unit)[: self.descriptor.elements]
        touched = by_element if part.unit == self.width else by_element.any(axis=1)
        return np.reshape(touched, self.descriptor.base_sizes)

    def _words(self, memory: torch.UntypedStorage, shape: Shape) -> torch.Tensor:
        return on_cpu(memory, WORDS[self.width], View.whole(shape))


def _in_stretch(part: Part, stretch: Stretch) -> np.ndarray:
    """A part as an array over the memory of a stretch."""
    view = part.view._replace(offset=part.view.offset - stretch.start // part.unit)
    return view.over(_words_of(stretch.memory, part.unit))


def _words_of(memory: torch.UntypedStorage, width: int) -> np.ndarray:
    """A storage as a vector whose elements have `width` bytes, and move with every bit kept."""
    return as_vector(memory, np.dtype(f"u{width}" if width < _WIDEST else f"V{width}"))
