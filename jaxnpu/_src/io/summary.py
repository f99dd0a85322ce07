"""The facts about a layout, and about the data in it, under the names of a tensor's attributes."""

import math
from typing import Any

import numpy as np

from jaxnpu._src.io.entry import Entry
from jaxnpu._src.layout.arrangement import Arrangement
from jaxnpu._src.layout.dtypes import Element, byte_count, is_float

_CHUNK = 1 << 22  # elements


def layout_facts(arrangement: Arrangement, dtype: Element) -> dict[str, Any]:
    descriptor, view = arrangement.placement
    stored = math.prod(descriptor.storage_sizes)
    return {
        "shape": view.shape,
        "dtype": dtype.name,
        "format": descriptor.format.name,
        "origin_format": descriptor.origin_format.name,
        "c0": descriptor.c0,
        "storage_sizes": descriptor.storage_sizes,
        "base_sizes": descriptor.base_sizes,
        "strides": view.strides,
        "offset": view.offset,
        "size": view.size,
        "nbytes": byte_count(stored, dtype),
        "padding_share": 1 - descriptor.elements / stored if stored else 0.0,
        "aligned": stored == descriptor.elements,
        "padded_shape": arrangement.padded_shape(),
    }


def data_facts(entry: Entry) -> dict[str, Any]:
    """The range is that of the finite values, or of their magnitudes if they are complex."""
    data = entry.fetch()
    values, nans, infinities, extremes = entry.arrangement.read(data).reshape(-1), 0, 0, []
    for start in range(0, values.size, _CHUNK):
        part = values[start : start + _CHUNK]
        with np.errstate(all="ignore"):
            if part.dtype.kind == "c":
                part = np.abs(part)
            elif part.dtype.isbuiltin != 1 or part.dtype == np.float16:
                part = part.astype(np.float32 if is_float(part.dtype) else np.int8)
        nans, infinities = nans + int(np.isnan(part).sum()), infinities + int(np.isinf(part).sum())
        if (finite := part[np.isfinite(part)]).size:
            extremes += [finite.min().item(), finite.max().item()]
    return {
        "min": min(extremes, default=None),
        "max": max(extremes, default=None),
        "nan_count": nans,
        "inf_count": infinities,
        "padding_clean": bool(entry.arrangement.padding_is_clean(data)),
    }
