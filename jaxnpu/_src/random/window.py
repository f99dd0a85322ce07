"""The part of a tensor that a draw produces, and the number of each of its elements in the whole."""

import functools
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


@dataclass(frozen=True)
class Window:
    """A view of the whole tensor's numbering. `index` is None for a block, which is a flat stretch."""

    whole: Shape
    view: View
    index: tuple[slice | int, ...] | None

    @property
    def start(self) -> U64:
        """Traced in a draw, so that windows of one shape share a program."""
        return U64.of(self.view.offset)

    @property
    def steps(self) -> View:
        return self.view._replace(offset=0)

    def cut(self, parameter: jax.Array, name: str) -> jax.Array:
        """This window's part of a parameter that broadcasts to the whole tensor."""
        sizes = (1,) * (len(self.whole) - parameter.ndim) + parameter.shape
        if len(sizes) != len(self.whole) or any(
            n not in (1, m) for n, m in zip(sizes, self.whole, strict=True)
        ):
            raise ValueError(f"{name} has shape {parameter.shape}, which does not broadcast to {self.whole}")
        if parameter.size == 1:
            return parameter.reshape(())
        if self.index is None:
            flat = jnp.broadcast_to(parameter, self.whole).reshape(-1)
            return flat[self.view.offset : self.view.offset + self.view.size].reshape(self.view.shape)
        spread = (0 if isinstance(part, int) else slice(None) for part in self.index)
        index = tuple(b if n == 1 else a for a, b, n in zip(self.index, spread, sizes, strict=False))
        return parameter.reshape(sizes)[index]


def parse_window(window: WindowLike, shape: Shape, numbering: Shape, coverage: Coverage | None) -> Window:
    whole = View(shape, numbering)
    if whole.size >= 2**63:
        raise ValueError(f"shape {shape} has more elements than a 64-bit counter can number")
    if isinstance(window, SliceState):
        return Window(shape, _block(window, whole, coverage), None)
    parts = () if window is None else tuple(window) if isinstance(window, tuple | list) else (window,)
    if len(parts) > len(shape):
        raise IndexError(f"window has {len(parts)} entries, but shape {shape} has {len(shape)} axes")
    index = tuple(_inside(part, size, shape) for part, size in zip(parts, shape, strict=False))
    view = whole.indexed(index)[0]
    if max(view.shape, default=0) >= 2**32:
        raise ValueError(
            f"cannot draw an axis of 2**32 elements or more at once, got {view.shape}; pass window="
        )
    return Window(shape, view, index)


def _block(block: SliceState, whole: View, coverage: Coverage | None) -> View:
    slowest_first = sorted(zip(block.shape, block.strides, strict=True), key=lambda axis: -axis[1])
    shape = tuple(size for size, _ in slowest_first)
    if coverage is None:
        stretch = View(shape, tuple(stride for _, stride in slowest_first)).is_contiguous()
        if not stretch or not 0 <= block.offset <= whole.size - block.numel:
            raise ValueError(f"window {block} is no block of a row-major tensor of shape {whole.shape}")
        return View(shape, row_major(shape), block.offset)
    if block not in coverage.plan.blocks:
        raise ValueError(f"window {block} is no block of this draw's plan; pass its plan as plan=")
    return View(shape, row_major(shape), coverage.starts[coverage.plan.blocks.index(block)])


class WindowError(ValueError, IndexError):
    """A window that leaves its tensor."""


def _inside(part: object, size: int, shape: Shape) -> slice | int:
    """Unlike an index, a window is not clipped to fit."""
    if not isinstance(part, slice):
        part = as_int(part, "each entry of window, if not a slice,")
        inside = -size <= part < size
    else:
        bounds = [
            as_int(bound, "a bound of window") for bound in (part.start, part.stop) if bound is not None
        ]
        start, stop, _ = slice(part.start, part.stop).indices(size)
        inside = all(-size <= bound <= size for bound in bounds) and start <= stop
    if not inside:
        raise WindowError(f"window {part} does not lie inside an axis of size {size} of shape {shape}")
    return part


def numbers(start: U64, steps: View) -> U64:
    """The number of each element: a 64-bit start, plus a 32-bit distance wherever that is enough."""
    terms = [
        (lax.broadcasted_iota(np.uint32, steps.shape, axis), stride)
        for axis, stride in enumerate(steps.strides)
        if steps.shape[axis] > 1 and steps.size
    ]
    zero = jnp.zeros(steps.shape, np.uint32)
    if steps.span <= 2**32:
        return start.plus(U64.widened(sum((index * np.uint32(stride) for index, stride in terms), zero)))
    distances = (U64.widened(index).times(U64.of(stride)) for index, stride in terms)
    return functools.reduce(U64.plus, distances, start)
