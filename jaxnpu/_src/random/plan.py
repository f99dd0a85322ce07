"""The slice plan: how a device cuts a tensor into blocks that 32-bit indices can reach.

The rules are those of ATen/TensorIterator.cpp and of ops-math's random_tiling_arch35.cpp.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, overload

import numpy as np

from jaxnpu._src.base.dtypes import DTypeLike, parse_dtype
from jaxnpu._src.base.shapes import ShapeLike, as_int, as_shape
from jaxnpu._src.random.devices import ASCEND_950, BLOCK_THREADS, DeviceLike, cost, parse_device, thread_count
from jaxnpu._src.views.strides import memory_order
from jaxnpu._src.views.view import View, strided

INT32_MAX = 2**31 - 1
_MAX_BLOCKS = 2**20
_MAX_ELEMENTS = 2**44  # a plan lists its blocks, and these take about a second


@dataclass(frozen=True)
class SliceState:
    """One block of a plan, in elements. Coalesced axes are listed fastest first, as PyTorch lists them."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @property
    def numel(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)


class Launch(NamedTuple):
    """A block's kernel launch. `counter_offset` counts 32-bit words past the generator's offset."""

    grid: int
    threads: int
    counter_offset: int


@dataclass(frozen=True)
class SlicePlan(Sequence[SliceState]):
    """The blocks of a tensor, in the order in which they are drawn. `slice_plan` makes one."""

    blocks: tuple[SliceState, ...]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype

    def __len__(self) -> int:
        return len(self.blocks)

    @overload
    def __getitem__(self, index: int) -> SliceState: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[SliceState, ...]: ...
    def __getitem__(self, index: int | slice) -> SliceState | tuple[SliceState, ...]:
        return self.blocks[index]

    def launch(self, device: DeviceLike = ASCEND_950, *, lanes: int = 4) -> tuple[Launch, ...]:
        """Each block's grid, threads and counter offset.

        Args:
          device: whose threads draw the blocks.
          lanes: 4, or 2 where a value takes 64 random bits.

        Returns:
          One `Launch` for each block.

        Raises:
          ValueError: if the device is unknown, or `lanes` is neither 2 nor 4.

        >>> npu.random.slice_plan((1000,), "float32").launch("A100")
        (Launch(grid=4, threads=1024, counter_offset=0),)
        """
        device, offsets = parse_device(device), self._counter_offsets(device, lanes)
        threads = [thread_count(device, block.numel) for block in self.blocks]
        return tuple(Launch(t // BLOCK_THREADS, t, k) for t, k in zip(threads, offsets, strict=False))

    def advance(self, device: DeviceLike = ASCEND_950, *, lanes: int = 4) -> int:
        """How far these blocks take a generator's offset.

        Args:
          device: whose threads draw the blocks.
          lanes: 4, or 2 where a value takes 64 random bits.

        Returns:
          The advance, in 32-bit words.

        Raises:
          ValueError: if the device is unknown, or `lanes` is neither 2 nor 4.

        >>> npu.random.slice_plan((5, 16384, 16384), "float32").advance()
        16820
        """
        return self._counter_offsets(device, lanes)[-1]

    def _counter_offsets(self, device: DeviceLike, lanes: int) -> list[int]:
        """A tensor that is split first reserves its whole cost, and never uses it."""
        if lanes not in (2, 4):
            raise ValueError(f"lanes must be 2 or 4, got {lanes!r}")
        device = parse_device(device)
        unused = cost(device, math.prod(self.shape), lanes) if len(self) > 1 else 0
        return list(itertools.accumulate((cost(device, b.numel, lanes) for b in self.blocks), initial=unused))


def slice_plan(
    shape: ShapeLike,
    dtype: DTypeLike,
    *,
    strides: ShapeLike | None = None,
    coalesce: bool = True,
    max_bytes: int = INT32_MAX,
) -> SlicePlan:
    """Drops unit axes, merges neighbours, and halves until each block spans at most `max_bytes`.

    Args:
      shape: the shape of the whole tensor.
      dtype: the element type.
      strides: by default row-major. Others are ordered and merged as PyTorch does on CUDA.
      coalesce: False halves the axes as they are, as CANN did before ops-math merge request 3980.
      max_bytes: the largest byte offset in a block, plus one. Lower it to see splits in a small tensor.

    Returns:
      The plan.

    Raises:
      ValueError: if `max_bytes` is out of range, or there are over 2^44 elements or 2^20 blocks.

    >>> shape = (81989, 7, 76, 1, 1, 2, 1, 7)
    >>> [npu.random.slice_plan(shape, "float32", coalesce=c)[1].offset for c in (True, False)]
    [305327036, 305323312]
    """
    view = View.whole(as_shape(shape)) if strides is None else strided(shape, strides)
    max_bytes = as_int(max_bytes, "max_bytes", at_least=1)
    if max_bytes > INT32_MAX:
        raise ValueError(f"max_bytes must be at most 2**31 - 1, the reach of a 32-bit index, got {max_bytes}")
    return _plan(view, parse_dtype(dtype), bool(coalesce), max_bytes)


@functools.lru_cache(maxsize=256)
def _plan(view: View, dtype: np.dtype, coalesce: bool, max_bytes: int) -> SlicePlan:
    max_span = (max_bytes - 1) // dtype.itemsize + 1
    if view.size > _MAX_ELEMENTS:
        raise ValueError(
            f"a slice plan covers at most 2**44 elements, but shape {view.shape} has {view.size}"
        )
    if view.size > _MAX_BLOCKS * max_span:
        raise ValueError(f"shape {view.shape} needs over {_MAX_BLOCKS} blocks of max_bytes={max_bytes}")
    whole = _merged(view.permute(memory_order(view))) if coalesce else view
    blocks = tuple(SliceState(*block) for block in _split(whole, max_span, coalesce))
    return SlicePlan(blocks, view.shape, view.strides, dtype)


def _merged(view: View) -> View:
    """Drops unit axes and merges neighbours, of axes that are listed fastest first."""
    axes: list[tuple[int, int]] = []
    for size, stride in zip(view.shape, view.strides, strict=True):
        if axes and math.prod(axes[-1]) == stride:
            axes[-1] = (axes[-1][0] * size, axes[-1][1])
        elif size != 1:
            axes.append((size, stride))
    if view.size < 2:
        return View((view.size,), (1,), view.offset)
    return View(tuple(size for size, _ in axes), tuple(stride for _, stride in axes), view.offset)


def _split(view: View, max_span: int, coalesce: bool) -> Iterator[View]:
    if view.size <= INT32_MAX and view.span <= max_span:
        yield view
        return
    # A tie goes to the last axis: PyTorch's outermost when coalesced, and CANN's innermost when not.
    _, axis = max(((n - 1) * view.strides[axis], axis) for axis, n in enumerate(view.shape) if n > 1)
    half = view.shape[axis] // 2
    for part in (view.sliced(axis, slice(half)), view.sliced(axis, slice(half, None))):
        yield from _split(_merged(part) if coalesce and part.shape[axis] == 1 else part, max_span, coalesce)
