"""The tensor that a Philox draw fills: how a device numbers its elements, and the place of the result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from jaxnpu._src.base.shapes import ShapeLike, as_shape
from jaxnpu._src.core.interface import from_values
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.formats.ids import FormatLike
from jaxnpu._src.placement.allocation import place_strided
from jaxnpu._src.random.coverage import Coverage, cover
from jaxnpu._src.random.devices import Device
from jaxnpu._src.random.draws import Sharding, as_result, named_sharding, on_mesh
from jaxnpu._src.random.philox.mappings import FlatMapping, GridMapping, Mapping, State, Transform, sample
from jaxnpu._src.random.plan import SlicePlan, slice_plan
from jaxnpu._src.random.window import Window, WindowLike, parse_window
from jaxnpu._src.views.strides import overlaps_itself
from jaxnpu._src.views.view import View, strided

FIXED_ADVANCE = 12  # of a kernel that has a mapping of its own, whatever the size of the draw


class Request(NamedTuple):
    """The arguments of a draw, as the caller gave them."""

    device: Device
    shape: ShapeLike
    dtype: np.dtype
    format: FormatLike | None = None
    strides: ShapeLike | None = None
    window: WindowLike = None
    plan: SlicePlan | None = None
    sharding: Sharding = None

    def view(self) -> View:
        shape = as_shape(self.shape)
        view = View.whole(shape) if self.strides is None else strided(shape, self.strides)
        if overlaps_itself(view):
            raise ValueError(
                f"strides {view.strides} overlap for shape {shape}, so no device would fill them"
            )
        if self.strides is not None and self.window is None and self.format is not None:
            raise ValueError("pass format or strides, not both: a strided tensor has the format of its rank")
        return view


class PlannedDraw(NamedTuple):
    """A draw that lacks only the generator's state.

    Attributes:
      request: the tensor to fill.
      transform: from each element's words, and the `parameters`, to its value.
      mapping: from the elements to their words.
      parameters: such as the bounds. They are traced, so that draws share a program.
      advance: how far the draw takes the generator, in 32-bit words.
    """

    request: Request
    transform: Transform
    mapping: Mapping
    parameters: tuple[jax.Array | np.float32, ...]
    advance: int

    def values(self, state: State) -> jax.Array:
        sharding = named_sharding(self.request.sharding)
        return sample(self.transform, sharding, on_mesh(state, sharding), self.mapping, *self.parameters)

    def tensor(self, state: State) -> NpuTensor:
        """The values, in the format or with the strides that were asked for."""
        request = self.request
        if request.strides is None or request.window is not None:
            return as_result(self.values(state), request.format)
        return from_values(self.values(state), place_strided(request.view()))


@dataclass(frozen=True)
class Target:
    """A checked request. Both functions take the number of elements that one cipher call serves.

    Attributes:
      window: the part to draw.
      mapping: from its elements to their words.
      advance: how far the whole draw takes the generator.
    """

    request: Request
    window: Window
    mapping: Callable[[int], Mapping]
    advance: Callable[[int], int]

    def plan(self, transform: Transform, *parameters: jax.Array, lanes: int = 4) -> PlannedDraw:
        return PlannedDraw(self.request, transform, self.mapping(lanes), parameters, self.advance(lanes))


def in_memory_order(request: Request) -> Target:
    """CUDA's grid fills a tensor where it lies."""
    coverage = _covered(request, request.view())
    return _on_a_grid(request, coverage, coverage.plan)


def through_a_copy(request: Request) -> Target:
    """The 950's grid fills a row-major temporary.

    torch_npu reserves counters for the axes as they are, since the coalescing fix reached only the kernel.
    """
    view = request.view()
    coverage = _covered(request, View.whole(view.shape))
    if request.plan is not None:
        return _on_a_grid(request, coverage, coverage.plan)
    reserved = slice_plan(view.shape, request.dtype, strides=view.strides, coalesce=False)
    return _on_a_grid(request, coverage, reserved)


def row_major_whole(request: Request, mapping: Callable[[View], Mapping] = FlatMapping.of) -> Target:
    """A kernel that numbers the elements in row-major order, and is never split."""
    if request.plan is not None:
        raise ValueError(f"the {request.device} draws a tensor whole, with no slice plan; leave plan out")
    shape = request.view().shape
    window = parse_window(request.window, shape)
    return Target(request, window, lambda _: mapping(window.view), lambda _: FIXED_ADVANCE)


def _covered(request: Request, filled: View) -> Coverage:
    shape, plan = filled.shape, request.plan
    plan = slice_plan(shape, request.dtype, strides=filled.strides) if plan is None else plan
    coverage = cover(plan, shape, request.dtype)
    axes = zip(shape, coverage.plan.strides, filled.strides, strict=True)
    if any(size > 1 and planned != actual for size, planned, actual in axes):
        raise ValueError(
            f"plan is for strides {coverage.plan.strides}, but {request.device} fills {filled.strides}"
        )
    return coverage


def _on_a_grid(request: Request, coverage: Coverage, reserved: SlicePlan) -> Target:
    """The blocks of `coverage` decide the values, and those of `reserved` how far the generator advances."""
    window = parse_window(
        request.window, coverage.plan.shape, numbering=coverage.numbering, coverage=coverage
    )
    return Target(
        request,
        window,
        lambda lanes: GridMapping.of(window, coverage, request.device, lanes),
        lambda lanes: reserved.advance(request.device, lanes=lanes),
    )
