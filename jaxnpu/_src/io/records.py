"""The stored form of a placement, which goes into a safetensors file's metadata."""

import math
from typing import Any

import numpy as np

from jaxnpu._src.base.dtypes import parse_dtype
from jaxnpu._src.base.shapes import as_shape
from jaxnpu._src.base.spelling import check_shape
from jaxnpu._src.formats.ids import parse_format
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.placement.allocation import check_tensor_layout, place_in_layout
from jaxnpu._src.placement.descriptor import AnyPlacement, CannDescriptor, Descriptor, Placement
from jaxnpu._src.views.view import check_within, strided

VERSION = 1


def to_record(placement: AnyPlacement, dtype: np.dtype) -> dict[str, Any]:
    descriptor, view = placement
    record = {
        "dtype": dtype.name,
        "format": descriptor.format.name,
        "origin_format": descriptor.origin_format.name,
        "base_sizes": descriptor.base_sizes,
        "storage_sizes": descriptor.storage_sizes,
        **view._asdict(),
    }
    if isinstance(descriptor, CannDescriptor):
        layout = descriptor.layout
        record["layout"] = {"c0": layout.c0, "groups": layout.groups, "axes": layout.axes}
    return record


def from_record(record: dict[str, Any]) -> tuple[AnyPlacement, np.dtype]:
    """Trusts nothing: the sizes must be those that the format gives, and the view must lie inside them."""
    dtype, format = parse_dtype(record["dtype"]), parse_format(record["format"])
    base, storage, shape = (
        check_shape(as_shape(record[key])) for key in ("base_sizes", "storage_sizes", "shape")
    )
    if "layout" in record:
        placement = place_in_layout(base, Layout.parse(format, **record["layout"]), dtype)
    else:
        check_tensor_layout(Layout(format))
        descriptor = Descriptor(format, parse_format(record["origin_format"]), base, storage)
        view = check_within(strided(shape, record["strides"], record["offset"]), descriptor.elements)
        if not descriptor.is_internal and math.prod(storage) != descriptor.elements:
            raise ValueError(f"storage sizes {storage} cannot hold base sizes {base}")
        placement = Placement(descriptor, view)
    if (needed := placement.descriptor.recipe().sizes) != storage:
        raise ValueError(f"{format.name} stores {base} as {needed}, not {storage}")
    return placement, dtype
