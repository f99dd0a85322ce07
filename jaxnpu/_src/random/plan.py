"""The slice plan: how a device cuts a tensor into blocks that 32-bit indices can reach.

First the axes are *coalesced*: those of one element are dropped, and two become one where the slower starts
just as the faster ends. So a contiguous tensor becomes a vector. Then the tensor is *split*: while a block
spans too many bytes, the axis that reaches furthest in memory is halved.

Coalescing moves the cuts. Here at most six elements fit a block. The vector of twelve is halved once, but
the matrix can only be cut between its rows:

>>> [block.numel for block in slice_plan((3, 4), "int8", max_bytes=6)]
[6, 6]
>>> [block.numel for block in slice_plan((3, 4), "int8", max_bytes=6, coalesce=False)]
[4, 4, 4]

Each block is a kernel launch with Philox counters of its own, so the cuts decide the values.

The rules are those of ATen/TensorIterator.cpp and of ops-math's random_tiling_arch35.cpp.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, overload

import numpy as np

from jaxnpu._src.base.dtypes import DTypeLike, parse_dtype
from jaxnpu._src.base.shapes import ShapeLike, as_int, as_shape, ceil_div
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
    """The kernel launch that draws one block.

    Attributes:
      grid: its groups of 256 threads.
      threads: all its threads.
      counter_offset: where each thread starts, in 32-bit words past the generator's offset.
    """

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
          lanes: the values that one cipher call gives: 4, or 2 where a value takes 64 random bits.

        Returns:
          One `Launch` for each block.

        Raises:
          ValueError: if the device is unknown, or `lanes` is neither 2 nor 4.

        >>> npu.random.slice_plan((1000,), "float32").launch("A100")
        (Launch(grid=4, threads=1024, counter_offset=0),)
        """
        device = parse_device(device)
        offsets = self._counter_offsets(device, lanes)
        launches = []
        for block, offset in zip(self.blocks, offsets[:-1], strict=True):
            threads = thread_count(device, block.numel)
            launches.append(Launch(grid=threads // BLOCK_THREADS, threads=threads, counter_offset=offset))
        return tuple(launches)

    def advance(self, device: DeviceLike = ASCEND_950, *, lanes: int = 4) -> int:
        """How far these blocks take a generator's offset.

        Args:
          device: whose threads draw the blocks.
          lanes: the values that one cipher call gives: 4, or 2 where a value takes 64 random bits.

        Returns:
          The advance, in 32-bit words.

        Raises:
          ValueError: if the device is unknown, or `lanes` is neither 2 nor 4.

        >>> npu.random.slice_plan((5, 16384, 16384), "float32").advance()
        16820
        """
        return self._counter_offsets(device, lanes)[-1]

    def _counter_offsets(self, device: DeviceLike, lanes: int) -> list[int]:
        """Where each block starts past the generator's offset, and then where the last one ends."""
        if lanes not in (2, 4):
            raise ValueError(f"lanes must be 2 or 4, got {lanes!r}")
        device = parse_device(device)
        # PyTorch reserves counters for the whole tensor before it finds that it must split it, and never uses
        # them. The 950 copies that.
        unused = cost(device, math.prod(self.shape), lanes=lanes) if len(self) > 1 else 0
        offsets = [unused]
        for block in self.blocks:
            offsets.append(offsets[-1] + cost(device, block.numel, lanes=lanes))
        return offsets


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
    return _plan(view, parse_dtype(dtype), max_bytes, coalesce=bool(coalesce))


@functools.lru_cache(maxsize=256)
def _plan(view: View, dtype: np.dtype, max_bytes: int, *, coalesce: bool) -> SlicePlan:
    # Only the first byte of a block's last element must be within reach.
    max_span = ceil_div(max_bytes, dtype.itemsize)
    if view.size > _MAX_ELEMENTS:
        raise ValueError(
            f"a slice plan covers at most 2**44 elements, but shape {view.shape} has {view.size}"
        )
    if view.size > _MAX_BLOCKS * max_span:
        raise ValueError(f"shape {view.shape} needs over {_MAX_BLOCKS} blocks of max_bytes={max_bytes}")
    whole = _coalesced(view.permute(memory_order(view))) if coalesce else view
    blocks = tuple(SliceState(*block) for block in _split(whole, max_span, coalesce=coalesce))
    return SlicePlan(blocks, view.shape, view.strides, dtype)


def _coalesced(view: View) -> View:
    """Drops unit axes and merges neighbours. The view must list its axes fastest first."""
    if view.size < 2:
        return View((view.size,), (1,), view.offset)
    sizes: list[int] = []
    strides: list[int] = []
    for size, stride in zip(view.shape, view.strides, strict=True):
        continues_last_axis = sizes and sizes[-1] * strides[-1] == stride
        if continues_last_axis:
            sizes[-1] *= size
        elif size != 1:
            sizes.append(size)
            strides.append(stride)
    return View(tuple(sizes), tuple(strides), view.offset)


def _split(view: View, max_span: int, *, coalesce: bool) -> Iterator[View]:
    """Halves the view until each part spans at most `max_span` elements. The lower half comes first."""
    if view.size <= INT32_MAX and view.span <= max_span:
        yield view
        return
    axis = _widest_axis(view)
    half = view.shape[axis] // 2
    for part in (view.sliced(axis, slice(half)), view.sliced(axis, slice(half, None))):
        if coalesce and part.shape[axis] == 1:
            part = _coalesced(part)
        yield from _split(part, max_span, coalesce=coalesce)


def _widest_axis(view: View) -> int:
    """Finds the axis whose first and last element lie furthest apart in memory."""
    reaches = [((size - 1) * view.strides[axis], axis) for axis, size in enumerate(view.shape) if size > 1]
    # A tie goes to the last axis: PyTorch's outermost when coalesced, and CANN's innermost when not.
    _, axis = max(reaches)
    return axis
