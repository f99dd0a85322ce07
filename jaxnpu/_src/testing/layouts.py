"""The same values laid out in other ways.

Memory that holds no value may be made *dirty*: filled with NaN or the largest integer, so that code which
reads it gives a wrong result.
"""

from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

import jax
import numpy as np

from jaxnpu._src.base.dtypes import uninitialised
from jaxnpu._src.base.shapes import row_major
from jaxnpu._src.core import storage
from jaxnpu._src.core.interface import from_storage
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.formats.ids import FormatLike
from jaxnpu._src.formats.table import ORIGIN_OF
from jaxnpu._src.placement.allocation import can_hold, place_default, place_new, place_strided
from jaxnpu._src.placement.buffers import HostBuffer
from jaxnpu._src.placement.descriptor import Placement, default_descriptor, default_format
from jaxnpu._src.rnn.packed import PackedSequence, packed_shape
from jaxnpu._src.views.view import View

_T_co = TypeVar("_T_co", covariant=True)


class Variant(NamedTuple, Generic[_T_co]):
    """An input in another layout, with words that complete "the input is ..."."""

    description: str
    value: _T_co


def _placed(x: np.ndarray, placement: Placement, *, dirty: bool = False) -> NpuTensor:
    """Makes a tensor of `x` that lies as `placement` says, on the host, so that nothing is compiled."""
    data = storage.store(x, placement)
    if dirty:
        data = HostBuffer(data, placement).with_padding(uninitialised(x.dtype)).data
    return from_storage(jax.device_put(data), placement)


def in_format(x: np.ndarray, format: FormatLike, *, dirty: bool = False) -> NpuTensor:
    """Makes a whole tensor of `x`, with clean or dirty padding."""
    return _placed(x, place_new(x.shape, format, x.dtype), dirty=dirty)


def with_dirty_rows(packed: PackedSequence) -> PackedSequence:
    """Dirties the rows that hold no token. The result has a NumPy array as its data."""
    rows = packed_shape(packed)
    batch_sizes = np.asarray(packed.batch_sizes)
    data = np.array(packed.data)
    if rows.layout == "npu":  # every step has a row for each sequence, also for those that have ended
        has_ended = np.arange(rows.batch) >= batch_sizes[:, None]  # [steps, batch]
        data[has_ended.ravel()] = uninitialised(data.dtype)
    else:
        data[batch_sizes.sum() :] = uninitialised(data.dtype)
    return packed.replace(data=data)


def other_layouts(x: NpuTensor | PackedSequence[NpuTensor]) -> Iterator[Variant[object]]:
    """Yields a plain tensor, or a packed sequence of one, in each other layout that holds its values."""
    if isinstance(x, PackedSequence):
        return _other_layouts_of_packed(x)
    return _other_layouts_of_tensor(x)


def _other_layouts_of_packed(packed: PackedSequence[NpuTensor]) -> Iterator[Variant[PackedSequence]]:
    dirty = np.asarray(with_dirty_rows(packed).data)
    has_spare_rows = dirty.tobytes() != np.asarray(packed.data).tobytes()
    if has_spare_rows:
        data = _placed(dirty, place_default(dirty.shape))
        yield Variant("packed with dirty spare rows", packed.replace(data=data))
    for variant in _other_layouts_of_tensor(packed.data):
        yield Variant(f"packed, with data {variant.description}", packed.replace(data=variant.value))


def _other_layouts_of_tensor(t: NpuTensor) -> Iterator[Variant[NpuTensor]]:
    values = np.asarray(t)
    shape = t.shape
    for format in ORIGIN_OF:
        if format == default_format(t.ndim) or not can_hold(format, shape):
            continue
        clean = in_format(values, format)
        yield Variant(f"in {format.name}", clean)
        if clean.data.size > clean.size:
            yield Variant(f"in {format.name} with dirty padding", in_format(values, format, dirty=True))

    column_major = View(shape, strides=row_major(shape[::-1])[::-1])
    yield Variant("column-major", _placed(values, place_strided(column_major)))

    odd_elements = View(shape, strides=tuple(2 * stride for stride in row_major(shape)), offset=1)
    base = default_descriptor((2 * t.size + 1,))
    yield Variant("a view with gaps and an offset", _placed(values, Placement(base, odd_elements)))
