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

Facts = dict[str, Any]  # in the order in which they are printed

_CHUNK = 1 << 22  # elements that are looked at in one go, which bounds the temporary arrays


def layout_facts(placement: AnyPlacement, dtype: np.dtype | ElementType) -> Facts:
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


def data_facts(tensor: StoredTensor) -> Facts:
    """Reads a tensor and sums it up. The range is of the finite values, in magnitude if they are complex."""
    descriptor, view = tensor.placement
    # An expanded axis only repeats values, so each is looked at once and counted that often.
    distinct_view = without_broadcast(view)
    repeats = view.size // max(1, distinct_view.size)
    distinct = replace(tensor, placement=Placement(descriptor, distinct_view))
    distinct.check_expansion()
    buffer = distinct.read()
    values = buffer.values().reshape(-1)

    nan_count = 0
    inf_count = 0
    extremes = []
    for start in range(0, values.size, _CHUNK):
        chunk = _as_native_reals(values[start : start + _CHUNK])
        nan_count += int(np.isnan(chunk).sum())
        inf_count += int(np.isinf(chunk).sum())
        finite = chunk[np.isfinite(chunk)]
        if finite.size:
            extremes += [finite.min().item(), finite.max().item()]
    return {
        "min": min(extremes, default=None),
        "max": max(extremes, default=None),
        "nan_count": nan_count * repeats,
        "inf_count": inf_count * repeats,
        "padding_clean": buffer.padding_is_clean(),
    }


def _as_native_reals(values: np.ndarray) -> np.ndarray:
    """Gives the magnitudes of complex values, and widens the types that NumPy lacks or only emulates."""
    with np.errstate(all="ignore"):
        if values.dtype.kind == "c":
            return np.abs(values)
        if element_type(values.dtype).carrier or values.dtype == np.float16:
            return values.astype(np.float32 if is_float(values.dtype) else np.int8)
    return values
