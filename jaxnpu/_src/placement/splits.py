"""Splits a tensor into equal shards along its logical axes, each of which lies as a tensor of its own.

A cut is followed from an axis of the view to an axis of the base, and from there to an axis of the storage.
The rows of this transposed weight are the columns of its base, which the storage's first axis counts:

>>> from jaxnpu._src.placement.allocation import place_new
>>> descriptor, view = place_new((64, 128), "NZ", np.dtype("float16"))
>>> split = plan_split(Placement(descriptor, view.transpose(0, 1)), {0: 2}, "w")
>>> split.cuts
(Cut(axis=0, parts=2, storage_axis=0, runs=1),)
>>> split.shard.view.shape, descriptor.storage_sizes, split.shard.descriptor.storage_sizes
((64, 64), (8, 4, 16, 16), (4, 4, 16, 16))
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxnpu._src.base.shapes import Shape, ceil_div, row_major
from jaxnpu._src.formats.ids import NZ_FAMILY
from jaxnpu._src.formats.layout import axis_names
from jaxnpu._src.formats.table import FORMATS, TILE_ROWS
from jaxnpu._src.placement.allocation import can_hold, place_default
from jaxnpu._src.placement.descriptor import Descriptor, Placement, exact_descriptor
from jaxnpu._src.views.view import View


class Cut(NamedTuple):
    """How the split of one logical axis divides the storage.

    Attributes:
      axis: the axis of the view.
      parts: the number of shards along it.
      storage_axis: the axis of the storage that is divided.
      runs: how many separate stretches of that axis a shard has. It is 1 unless the format merges axes.
        FRACTAL_Z_3D merges D and C1, for example, so a share of the channels is a stretch for each depth.
    """

    axis: int
    parts: int
    storage_axis: int
    runs: int


class Split(NamedTuple):
    """A tensor, each of its shards, and the cuts. Of two cuts of one storage axis, the outer is first."""

    whole: Placement
    shard: Placement
    cuts: tuple[Cut, ...]


class _StoredAxis(NamedTuple):
    """Where an axis of a base lies in its storage.

    Attributes:
      storage_axis: the one that counts its blocks.
      block: how many of its elements share a tile, or 1.
      merged_before: the sizes of the axes that the same storage axis counts in front of it.
    """

    storage_axis: int
    block: int = 1
    merged_before: Shape = ()


def plan_split(whole: Placement, counts: Mapping[int, int], name: str) -> Split | None:
    """Plans `counts[axis]` shards along some axes, or gives None if the view must be copied first.

    Raises:
      ValueError: if the shards would differ in size, or end inside a tile. It calls the tensor `name`.
    """
    shard = whole
    base_axes = {}
    for axis, count in sorted(counts.items()):
        base_axis = _base_axis(shard, axis)
        if base_axis is None:
            return None
        size = shard.view.shape[axis]
        _check_size(shard, axis, base_axis, size=size, count=count, name=name)
        base_size = shard.descriptor.base_sizes[base_axis]
        if base_size % count:
            return None
        shard = _resized(shard, axis, base_axis, size=size // count, base_size=base_size // count)
        base_axes[axis] = base_axis
    return Split(whole, shard, _cuts(shard.descriptor, counts, base_axes))


def plan_join(
    shard: Placement, counts: Mapping[int, int], name: str, *, known: Sequence[Split] = ()
) -> Split | None:
    """Plans the tensor that has such shards. It is the inverse of `plan_split`, and refuses the same.

    Views of different bases can have the same shards. So a `known` split that fits is preferred, and an
    argument that is returned lies as it did.
    """
    for split in known:
        if split.shard == shard and {cut.axis: cut.parts for cut in split.cuts} == counts:
            return split

    whole = shard
    base_axes = {}
    for axis, count in sorted(counts.items(), reverse=True):
        base_axis = _base_axis(whole, axis)
        if base_axis is None:
            return None
        size = whole.view.shape[axis] * count
        _check_size(whole, axis, base_axis, size=size, count=count, name=name)
        base_size = whole.descriptor.base_sizes[base_axis] * count
        whole = _resized(whole, axis, base_axis, size=size, base_size=base_size)
        base_axes[axis] = base_axis
    return Split(whole, shard, _cuts(shard.descriptor, counts, base_axes))


def place_alone(placement: Placement, dtype: np.dtype) -> Placement:
    """A storage for just this view, which can always be cut. It keeps the format, if that holds the shape."""
    descriptor, view = placement
    if not can_hold(descriptor.format, view.shape):
        return place_default(view.shape)
    return Placement.whole(exact_descriptor(view.shape, descriptor.layout, dtype))


def _base_axis(placement: Placement, axis: int) -> int | None:
    """Finds the axis of the base whose equal parts hold the equal parts of this axis of the view, if any.

    The two must cover the same length of the flat base, their *period*. Each other axis of the view must step
    either over whole periods, or within one step of this axis.
    """
    descriptor, view = placement
    base = descriptor.base_sizes
    if not descriptor.is_internal and descriptor.storage_sizes != base:
        return None
    if placement.is_whole:
        return axis
    stride = view.strides[axis]
    if view.size == 0 or stride == 0:
        return None

    period = view.shape[axis] * stride
    reach = view.offset % period
    for other, other_stride in enumerate(view.strides):
        if other != axis and other_stride % period:
            reach += (view.shape[other] - 1) * other_stride
    if reach >= stride:
        return None

    # Axes of one element have the period of the axis after them, so several may match.
    matches = [other for other, step in enumerate(row_major(base)) if base[other] * step == period]
    singles = [other for other in matches if base[other] == 1]
    longer = next((other for other in matches if base[other] > 1), None)
    if view.shape[axis] > 1:
        return longer
    if singles:
        return min(singles, key=lambda other: abs(other - axis))
    # A device's one head, in [tokens, 1, size], grows along the base's columns. But the shards `t[None]` are
    # meant as a batch, and so are any that have padding there.
    if (
        longer is None
        or period == descriptor.elements
        or base[longer] % _stored_axis(descriptor, longer).block
    ):
        return None
    return longer


def _resized(placement: Placement, axis: int, base_axis: int, *, size: int, base_size: int) -> Placement:
    """Gives another size to an axis of the view, and to the axis of the base that it runs along."""
    descriptor, view = placement
    base = _with_entry(descriptor.base_sizes, base_axis, base_size)
    descriptor = descriptor._replace(base_sizes=base)
    storage = descriptor.recipe().sizes if descriptor.is_internal else base
    descriptor = descriptor._replace(storage_sizes=storage)
    if placement.is_whole:
        return Placement.whole(descriptor)

    # Steps over whole periods grow or shrink with the period. Those within one stay.
    old_period = view.shape[axis] * view.strides[axis]
    new_period = size * view.strides[axis]

    def rescaled(distance: int) -> int:
        periods, rest = divmod(distance, old_period)
        return periods * new_period + rest

    strides = _with_entry(tuple(map(rescaled, view.strides)), axis, view.strides[axis])
    return Placement(descriptor, View(_with_entry(view.shape, axis, size), strides, rescaled(view.offset)))


def _with_entry(sizes: Shape, axis: int, size: int) -> Shape:
    return (*sizes[:axis], size, *sizes[axis + 1 :])


def _check_size(placement: Placement, axis: int, base_axis: int, *, size: int, count: int, name: str) -> None:
    """Refuses to split an axis of `size` into `count` shards, unless they are equal and hold whole tiles."""
    if count == 1:
        return
    descriptor, view = placement
    unit = _stored_axis(descriptor, base_axis).block
    if unit > 1 and not placement.is_whole:  # a step of a reshaped view may be several of the base, or a part
        tile_step = unit * row_major(descriptor.base_sizes)[base_axis]
        unit = math.lcm(tile_step, view.strides[axis]) // view.strides[axis]

    multiple = unit * count
    if size % multiple == 0:
        return
    below = size - size % multiple
    nearest = " or ".join(str(fitting) for fitting in (below, below + multiple) if fitting)
    problem = f"axis {axis} of {name}, of size {size}, cannot be split over {count} devices"
    remedy = f"The size must be a multiple of {multiple}, such as {nearest}"
    if size % count:
        raise ValueError(f"{problem} in equal shards. {remedy}")
    raise ValueError(
        f"{problem}: a shard of {size // count} ends inside a tile of {descriptor.format.name}. {remedy}. "
        "Or split the plain values, from to_array(), and let each device tile its own"
    )


def _cuts(shard: Descriptor, counts: Mapping[int, int], base_axes: Mapping[int, int]) -> tuple[Cut, ...]:
    """Follows each split axis into the storage. `base_axes` has the base's axis for each of them."""
    stored = {axis: _stored_axis(shard, base_axis) for axis, base_axis in base_axes.items()}
    outermost_first = sorted(stored, key=lambda axis: (len(stored[axis].merged_before), axis))
    return tuple(
        Cut(axis, counts[axis], stored[axis].storage_axis, runs=math.prod(stored[axis].merged_before))
        for axis in outermost_first
    )


def _stored_axis(descriptor: Descriptor, base_axis: int) -> _StoredAxis:
    """Looks an axis of the base up in its format's row of the table."""
    letters = _letters(descriptor)
    batch_rank = len(descriptor.base_sizes) - len(letters)
    if base_axis < batch_rank:
        return _StoredAxis(base_axis)

    # Each axis is counted by one name in the row: its letter, or C1 for the blocks of C.
    spec = FORMATS[descriptor.format]
    names = []
    blocks = {}
    sizes = {}
    for letter, size in zip(letters, descriptor.base_sizes[batch_rank:], strict=True):
        name = letter
        block = 1
        if f"{letter}1" in spec.physical:
            name = f"{letter}1"
            block = TILE_ROWS if letter in spec.sixteen else descriptor.storage_sizes[-1]
        names.append(name)
        blocks[name] = block
        sizes[name] = ceil_div(size, block)

    name = names[base_axis - batch_rank]
    brackets = [re.findall(r"\w+", bracket) for bracket in spec.storage_axes]
    bracket = next(bracket for bracket in brackets if name in bracket)
    # The row is matched with the storage's last axes, since a map may have added or taken the first.
    storage_axis = len(descriptor.storage_sizes) - len(brackets) + brackets.index(bracket)
    merged_before = tuple(sizes.get(other, 1) for other in bracket[: bracket.index(name)])
    return _StoredAxis(storage_axis, blocks[name], merged_before)


def _letters(descriptor: Descriptor) -> str:
    """Names the last axes of the base as its format's row does. Those in front of them are batch axes."""
    if not descriptor.is_internal:
        return ""
    if descriptor.format in NZ_FAMILY:
        return "RS" if descriptor.holds_matrices else "R"  # a vector is tiled as a column
    if descriptor.extra_axes < 0:  # a map took axis N
        return FORMATS[descriptor.format].logical[1:]
    return axis_names(descriptor.layout, descriptor.base_sizes[descriptor.extra_axes :])
