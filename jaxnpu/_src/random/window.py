"""The part of a tensor that a draw produces, and the number of each of its elements in the whole.

An element's random bits follow from its number alone (see `coverage.py`), so a part can be drawn without the
rest. Picture the numbers as a tensor. A window is a view of that tensor, which is never built: each number
is the view's offset, plus the element's index times the view's strides.

>>> window = parse_window(np.s_[1:3, ::2], (4, 5))
>>> window.view
View(shape=(2, 3), strides=(5, 2), offset=5)
>>> element_numbers(window.start, window.steps).lo.tolist()
[[5, 7, 9], [10, 12, 14]]
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxnpu._src.base.shapes import Shape, as_int, row_major
from jaxnpu._src.random.coverage import Coverage
from jaxnpu._src.random.plan import SliceState
from jaxnpu._src.random.uint64 import U64
from jaxnpu._src.views.view import View

WindowLike = SliceState | slice | int | tuple[slice | int, ...] | None


class WindowError(ValueError, IndexError):
    """A window leaves its tensor."""


@dataclass(frozen=True)
class Window:
    """A checked window.

    Attributes:
      whole: the shape of the whole tensor.
      view: the window, as a view of the whole tensor's numbers.
      index: what picks the window from the whole. It is None for a block of a plan, which is a flat stretch.
    """

    whole: Shape
    view: View
    index: tuple[slice | int, ...] | None

    @property
    def start(self) -> U64:
        """The number of the first element. A draw traces it, so that windows of one shape share a program."""
        return U64.of(self.view.offset)

    @property
    def steps(self) -> View:
        """The distance of each element's number from `start`. A draw is compiled for these."""
        return self.view._replace(offset=0)

    def cut(self, parameter: jax.Array, name: str) -> jax.Array:
        """This window's part of a parameter that broadcasts to the whole. It broadcasts to the window."""
        sizes = (1,) * (len(self.whole) - parameter.ndim) + parameter.shape
        axes_fit = all(size in (1, wanted) for size, wanted in zip(sizes, self.whole, strict=False))
        if len(sizes) != len(self.whole) or not axes_fit:
            raise ValueError(f"{name} has shape {parameter.shape}, which does not broadcast to {self.whole}")
        if parameter.size == 1:
            return parameter.reshape(())
        if self.index is None:
            flat = jnp.broadcast_to(parameter, self.whole).reshape(-1)
            return flat[self.view.offset : self.view.offset + self.view.size].reshape(self.view.shape)

        # The whole may be huge, so an axis that broadcasts keeps its one element.
        index = []
        for entry, size in zip(self.index, sizes, strict=False):
            if size == 1:
                entry = 0 if isinstance(entry, int) else slice(None)
            index.append(entry)
        return parameter.reshape(sizes)[tuple(index)]


def parse_window(
    window: WindowLike, shape: Shape, *, numbering: Shape | None = None, coverage: Coverage | None = None
) -> Window:
    """Checks a caller's `window=` against a tensor of `shape`.

    Args:
      window: what the caller gave.
      shape: the shape of the whole tensor.
      numbering: the strides that give an element's number. By default they are row-major.
      coverage: the draw's plan, if it has one. A window that is a block must then be one of its blocks.
    """
    whole = View.whole(shape) if numbering is None else View(shape, numbering)
    if whole.size >= 2**63:
        raise ValueError(f"shape {shape} has more elements than a 64-bit counter can number")
    if isinstance(window, SliceState):
        return Window(shape, _view_of_block(window, whole, coverage), index=None)

    entries = _entries(window)
    if len(entries) > len(shape):
        raise IndexError(f"window has {len(entries)} entries, but shape {shape} has {len(shape)} axes")
    index = tuple(_checked_entry(entry, size, shape) for entry, size in zip(entries, shape, strict=False))
    view, _ = whole.indexed(index)
    if max(view.shape, default=0) >= 2**32:
        raise ValueError(
            f"cannot draw an axis of 2**32 elements or more at once, got {view.shape}; pass window="
        )
    return Window(shape, view, index)


def _view_of_block(block: SliceState, whole: View, coverage: Coverage | None) -> View:
    """A block is drawn as consecutive numbers, in an array that has the block's axes slowest first."""
    slowest_first = sorted(zip(block.shape, block.strides, strict=True), key=lambda axis: -axis[1])
    shape = tuple(size for size, _ in slowest_first)
    strides = tuple(stride for _, stride in slowest_first)
    if coverage is None:
        # The tensor is row-major, so the block's offset is the number of its first element.
        start = block.offset
        is_inside = 0 <= start <= whole.size - block.numel
        if not (is_inside and View(shape, strides).is_contiguous()):
            raise ValueError(f"window {block} is no block of a row-major tensor of shape {whole.shape}")
    elif block in coverage.plan.blocks:
        start = coverage.starts[coverage.plan.blocks.index(block)]
    else:
        raise ValueError(f"window {block} is no block of this draw's plan; pass its plan as plan=")
    return View(shape, row_major(shape), start)


def _entries(window: object) -> tuple[object, ...]:
    if window is None:
        return ()
    return tuple(window) if isinstance(window, tuple | list) else (window,)


def _checked_entry(entry: object, size: int, shape: Shape) -> slice | int:
    """Refuses an entry that leaves an axis of `size`. Unlike an index, a window is not clipped to fit."""
    if isinstance(entry, slice):
        given = [bound for bound in (entry.start, entry.stop) if bound is not None]
        bounds = [as_int(bound, "a bound of window") for bound in given]
        start, stop, _ = slice(entry.start, entry.stop).indices(size)
        is_inside = all(-size <= bound <= size for bound in bounds) and start <= stop
    else:
        entry = as_int(entry, "each entry of window, if not a slice,")
        is_inside = -size <= entry < size
    if not is_inside:
        raise WindowError(f"window {entry} does not lie inside an axis of size {size} of shape {shape}")
    return entry


def element_numbers(start: U64, steps: View) -> U64:
    """The number of each element of a window, in arrays of `steps.shape`."""
    # The other axes add nothing, and their strides may be too large for a word.
    moving_axes = [axis for axis, size in enumerate(steps.shape) if size > 1 and steps.size > 0]
    indices = {axis: lax.broadcasted_iota(np.uint32, steps.shape, axis) for axis in moving_axes}

    if steps.span <= 2**32:  # every distance fits a word, so only the last addition needs 64 bits
        distance = jnp.zeros(steps.shape, np.uint32)
        for axis, index in indices.items():
            distance += index * np.uint32(steps.strides[axis])
        return start.plus(U64.widened(distance))

    number = start
    for axis, index in indices.items():
        number = number.plus(U64.widened(index).times(U64.of(steps.strides[axis])))
    return number
