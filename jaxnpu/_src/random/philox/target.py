"""The tensor that a Philox draw fills: its plan on a device, its window, and the place of the result."""

from dataclasses import dataclass

import jax
import numpy as np
from jax.sharding import NamedSharding

from jaxnpu._src.base.shapes import ShapeLike, as_shape
from jaxnpu._src.core.interface import from_values
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.formats.ids import FormatLike
from jaxnpu._src.placement.allocation import place_strided
from jaxnpu._src.random.coverage import Coverage, cover
from jaxnpu._src.random.devices import ASCEND_950, Device
from jaxnpu._src.random.draws import Sharding, as_result, named_sharding
from jaxnpu._src.random.philox.stream import GridMapping
from jaxnpu._src.random.plan import SlicePlan, slice_plan
from jaxnpu._src.random.window import Window, WindowLike, parse_window
from jaxnpu._src.views.strides import overlaps_itself
from jaxnpu._src.views.view import View, strided


@dataclass(frozen=True)
class Target:
    """The checked arguments of a draw.

    Attributes:
      device: whose stream is drawn.
      coverage: the blocks in which the kernel draws the tensor. They decide the values.
      reserved: the blocks for which the host reserves counters. They decide how far the generator
        advances. On the NPU they can differ from the kernel's.
      window: the part to draw.
      destination: the strides of the result, if the caller gave some.
      format, sharding: those of the result.
    """

    device: Device
    coverage: Coverage
    reserved: SlicePlan
    window: Window
    destination: View | None
    format: FormatLike | None
    sharding: NamedSharding | None

    @staticmethod
    def parse(
        device: Device,
        shape: ShapeLike,
        dtype: np.dtype,
        format: FormatLike | None = None,
        strides: ShapeLike | None = None,
        window: WindowLike = None,
        plan: SlicePlan | None = None,
        sharding: Sharding = None,
    ) -> "Target":
        shape, ascend = as_shape(shape), device == ASCEND_950
        view = View.whole(shape) if strides is None else strided(shape, strides)
        if overlaps_itself(view):
            raise ValueError(
                f"strides {view.strides} overlap for shape {shape}, so no device would fill them"
            )
        destination = view if strides is not None and window is None else None
        if destination and format is not None:
            raise ValueError("pass format or strides, not both: a strided tensor has the format of its rank")
        filled = View.whole(shape) if ascend else view  # the NPU fills a contiguous temporary
        coverage = cover(
            slice_plan(shape, dtype, strides=filled.strides) if plan is None else plan, shape, dtype
        )
        axes = zip(shape, coverage.plan.strides, filled.strides, strict=True)
        if any(size > 1 and planned != actual for size, planned, actual in axes):
            raise ValueError(
                f"plan is for strides {coverage.plan.strides}, but {device} fills {filled.strides}"
            )
        # torch_npu reserves counters for the axes as they are: the coalescing fix reached only the kernel.
        own = ascend and plan is None
        reserved = slice_plan(shape, dtype, strides=view.strides, coalesce=False) if own else coverage.plan
        part = parse_window(window, shape, coverage.numbering, coverage)
        return Target(device, coverage, reserved, part, destination, format, named_sharding(sharding))

    def mapping(self, lanes: int) -> GridMapping:
        return GridMapping.of(self.window, self.coverage, self.device, lanes)

    def advance(self, lanes: int) -> int:
        return self.reserved.advance(self.device, lanes=lanes)

    def result(self, values: jax.Array) -> NpuTensor:
        if self.destination is None:
            return as_result(values, self.format)
        return from_values(values, place_strided(self.destination))
