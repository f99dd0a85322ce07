"""The tensor that a Philox draw fills: how a device numbers its elements, and the place of the result."""

import abc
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
from jaxnpu._src.random.philox.mappings import (
    BernoulliMapping,
    FlatMapping,
    GridMapping,
    Mapping,
    State,
    Transform,
    sample,
)
from jaxnpu._src.random.plan import SlicePlan, slice_plan
from jaxnpu._src.random.window import Window, WindowLike, parse_window
from jaxnpu._src.views.strides import overlaps_itself
from jaxnpu._src.views.view import View, strided

FIXED_ADVANCE = 12  # of a kernel that has a mapping of its own, whatever the size of the draw


class Request(NamedTuple):
    """The tensor to fill, as the caller of a method of `Philox` described it. It is not checked yet."""

    device: Device
    shape: ShapeLike
    dtype: np.dtype
    format: FormatLike | None = None
    strides: ShapeLike | None = None
    window: WindowLike = None
    plan: SlicePlan | None = None
    sharding: Sharding = None

    def view(self) -> View:
        """The shape and the strides of the whole tensor, checked."""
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
        values = self.values(state)
        # The strides are those of the whole tensor. With a window, they only decide the values.
        if request.strides is None or request.window is not None:
            return as_result(values, request.format)
        return from_values(values, place_strided(request.view()))


@dataclass(frozen=True)
class Target(abc.ABC):
    """A checked request, and how a device's kernel goes through its elements.

    What is still open is the transform. That decides `lanes`, the elements that one cipher call serves.
    """

    request: Request
    window: Window

    @abc.abstractmethod
    def mapping(self, *, lanes: int) -> Mapping:
        """From the window's elements to their words."""

    @abc.abstractmethod
    def advance(self, *, lanes: int) -> int:
        """How far a draw of the whole tensor takes the generator."""

    def plan_draw(self, transform: Transform, *parameters: jax.Array, lanes: int = 4) -> PlannedDraw:
        mapping = self.mapping(lanes=lanes)
        return PlannedDraw(self.request, transform, mapping, parameters, advance=self.advance(lanes=lanes))


@dataclass(frozen=True)
class _GridTarget(Target):
    """A tensor that a grid of threads fills block by block.

    Attributes:
      coverage: the blocks that are drawn, which decide the values.
      reserved: the blocks for which the host reserves counters, which decide the advance.
    """

    coverage: Coverage
    reserved: SlicePlan

    @staticmethod
    def of(request: Request, coverage: Coverage, *, reserved: SlicePlan) -> "_GridTarget":
        shape = coverage.plan.shape
        window = parse_window(request.window, shape, numbering=coverage.numbering, coverage=coverage)
        return _GridTarget(request, window, coverage, reserved)

    def mapping(self, *, lanes: int) -> Mapping:
        return GridMapping.of(self.window, self.coverage, self.request.device, lanes=lanes)

    def advance(self, *, lanes: int) -> int:
        return self.reserved.advance(self.request.device, lanes=lanes)


@dataclass(frozen=True)
class _UnsplitTarget(Target):
    """A tensor that one launch fills, by a mapping that always has four lanes."""

    kind: type[FlatMapping | BernoulliMapping]

    def mapping(self, *, lanes: int) -> Mapping:
        return self.kind.of(self.window)

    def advance(self, *, lanes: int) -> int:
        return FIXED_ADVANCE


def in_memory_order(request: Request) -> Target:
    """CUDA's grid fills a tensor where it lies."""
    coverage = _coverage_of(request, request.view())
    return _GridTarget.of(request, coverage, reserved=coverage.plan)


def through_a_copy(request: Request) -> Target:
    """The 950's grid fills a row-major temporary, which is then copied into the tensor."""
    view = request.view()
    coverage = _coverage_of(request, View.whole(view.shape))
    if request.plan is not None:
        return _GridTarget.of(request, coverage, reserved=coverage.plan)
    # torch_npu reserves counters for the axes as they are, since the coalescing fix reached only the kernel.
    uncoalesced = slice_plan(view.shape, request.dtype, strides=view.strides, coalesce=False)
    return _GridTarget.of(request, coverage, reserved=uncoalesced)


def unsplit(request: Request, kind: type[FlatMapping | BernoulliMapping] = FlatMapping) -> Target:
    """These kernels number the elements in row-major order, and have no slice plan."""
    if request.plan is not None:
        raise ValueError(f"the {request.device} draws a tensor whole, with no slice plan; leave plan out")
    window = parse_window(request.window, request.view().shape)
    return _UnsplitTarget(request, window, kind)


def _coverage_of(request: Request, filled: View) -> Coverage:
    """Checks the caller's plan, or else the device's own, against the view that the kernel fills."""
    plan = request.plan
    if plan is None:
        plan = slice_plan(filled.shape, request.dtype, strides=filled.strides)
    coverage = cover(plan, filled.shape, request.dtype)
    axes = zip(filled.shape, coverage.plan.strides, filled.strides, strict=True)
    if any(size > 1 and planned != actual for size, planned, actual in axes):
        raise ValueError(
            f"plan is for strides {coverage.plan.strides}, but {request.device} fills {filled.strides}"
        )
    return coverage
