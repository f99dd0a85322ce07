"""The same values laid out in other ways, with NaN or the largest integer wherever no value lies."""

from collections.abc import Iterator
from typing import Any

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
from jaxnpu._src.placement.descriptor import Placement, default_descriptor, default_format
from jaxnpu._src.rnn.packed import PackedSequence, packed_shape
from jaxnpu._src.views.view import View


def placed(x: np.ndarray, placement: Placement, *, dirty: bool = False) -> NpuTensor:
    """Laid out on the host, so that a strategy compiles nothing."""
    data = storage.store(x, placement)
    if dirty:
        real = storage.tile(np.ones(placement.descriptor.base_sizes, np.bool_), placement.descriptor)
        data = np.where(real, data, uninitialised(x.dtype))
    return from_storage(jax.device_put(data), placement)


def in_format(x: np.ndarray, format: FormatLike, *, dirty: bool = False) -> NpuTensor:
    return placed(x, place_new(x.shape, format, x.dtype), dirty=dirty)


def with_dirty_rows(packed: PackedSequence) -> PackedSequence:
    """The batch with an array as its data, and the rows that hold no token dirtied."""
    rows, sizes, data = packed_shape(packed), np.asarray(packed.batch_sizes), np.array(packed.data)
    spare = (
        (np.arange(rows.batch) >= sizes[:, None]).ravel()
        if rows.layout == "npu"
        else slice(sizes.sum(), None)
    )
    data[spare] = uninitialised(data.dtype)
    return packed.replace(data=data)


def other_layouts(x: NpuTensor | PackedSequence[NpuTensor]) -> Iterator[tuple[str, Any]]:
    """Each with words that say how it lies."""
    if isinstance(x, PackedSequence):
        dirty = np.asarray(with_dirty_rows(x).data)
        if dirty.tobytes() != np.asarray(x.data).tobytes():
            yield "packed with dirty spare rows", x.replace(data=placed(dirty, place_default(dirty.shape)))
        yield from ((f"packed, with data {how}", x.replace(data=data)) for how, data in other_layouts(x.data))
        return
    values, shape = np.asarray(x), x.shape
    for format in ORIGIN_OF:
        if format != default_format(x.ndim) and can_hold(format, shape):
            yield f"in {format.name}", (t := in_format(values, format))
            if t.data.size > t.size:
                yield f"in {format.name} with dirty padding", in_format(values, format, dirty=True)
    yield "column-major", placed(values, place_strided(View(shape, row_major(shape[::-1])[::-1])))
    gaps = View(shape, tuple(2 * stride for stride in row_major(shape)), 1)
    yield (
        "a view with gaps and an offset",
        placed(values, Placement(default_descriptor((2 * x.size + 1,)), gaps)),
    )
