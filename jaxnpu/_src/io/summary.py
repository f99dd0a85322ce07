"""The facts about a layout, and about the data in it, under the names of a tensor's attributes."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from jaxnpu._src.base.dtypes import ElementType, byte_count, element_type, is_float
from jaxnpu._src.io.contents import StoredTensor
from jaxnpu._src.placement.buffers import padded_shape
from jaxnpu._src.placement.descriptor import AnyPlacement, Placement
from jaxnpu._src.views.strides import without_broadcast

_CHUNK = 1 << 22  # elements


def layout_facts(placement: AnyPlacement, dtype: np.dtype | ElementType) -> dict[str, Any]:
    descriptor, view = placement
    stored = math.prod(descriptor.storage_sizes)
    return {
        "shape": view.shape,
        "dtype": dtype.name,
        "format": descriptor.format.name,
        "origin_format": descriptor.origin_format.name,
        "c0": descriptor.layout.c0,
        "storage_sizes": descriptor.storage_sizes,
        "base_sizes": descriptor.base_sizes,
        "strides": view.strides,
        "offset": view.offset,
        "size": view.size,
        "nbytes": byte_count(stored, dtype),
        "padding_share": 1 - descriptor.elements / stored if stored else 0.0,
        "aligned": stored == descriptor.elements,
        "padded_shape": padded_shape(descriptor),
    }


def data_facts(tensor: StoredTensor) -> dict[str, Any]:
    """The range is that of the finite values, or of their magnitudes if they are complex."""
    descriptor, view = tensor.placement
    # An expanded axis only repeats values, so each is looked at once and counted that often.
    once = replace(tensor, placement=Placement(descriptor, without_broadcast(view)))
    repeats = view.size // max(1, once.placement.view.size)
    once.check_expansion()
    buffer = once.read()
    values, nans, infinities, extremes = buffer.values().reshape(-1), 0, 0, []
    for start in range(0, values.size, _CHUNK):
        part = values[start : start + _CHUNK]
        with np.errstate(all="ignore"):
            if part.dtype.kind == "c":
                part = np.abs(part)
            elif element_type(part.dtype).carrier or part.dtype == np.float16:
                part = part.astype(np.float32 if is_float(part.dtype) else np.int8)
        nans, infinities = nans + int(np.isnan(part).sum()), infinities + int(np.isinf(part).sum())
        if (finite := part[np.isfinite(part)]).size:
            extremes += [finite.min().item(), finite.max().item()]
    return {
        "min": min(extremes, default=None),
        "max": max(extremes, default=None),
        "nan_count": nans * repeats,
        "inf_count": infinities * repeats,
        "padding_clean": buffer.padding_is_clean(),
    }
