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

Record = dict[str, Any]  # as JSON has it


def to_record(placement: AnyPlacement, dtype: np.dtype) -> Record:
    descriptor, view = placement
    record: Record = {
        "dtype": dtype.name,
        "format": descriptor.format.name,
        "origin_format": descriptor.origin_format.name,
        "base_sizes": descriptor.base_sizes,
        "storage_sizes": descriptor.storage_sizes,
        "shape": view.shape,
        "strides": view.strides,
        "offset": view.offset,
    }
    if isinstance(descriptor, CannDescriptor):
        layout = descriptor.layout
        record["layout"] = {"c0": layout.c0, "groups": layout.groups, "axes": layout.axes}
    return record


def from_record(record: Record) -> tuple[AnyPlacement, np.dtype]:
    """Reads a record, and checks that its sizes are those that its format gives, and hold its view."""
    dtype = parse_dtype(record["dtype"])
    format = parse_format(record["format"])
    base = check_shape(as_shape(record["base_sizes"]))
    storage = check_shape(as_shape(record["storage_sizes"]))
    shape = check_shape(as_shape(record["shape"]))

    if "layout" in record:  # of a storage that only CANN can hold, which is never written with a view
        placement = place_in_layout(base, Layout.parse(format, **record["layout"]), dtype)
    else:
        check_tensor_layout(Layout(format))
        descriptor = Descriptor(format, parse_format(record["origin_format"]), base, storage)
        view = check_within(strided(shape, record["strides"], record["offset"]), descriptor.elements)
        if not descriptor.is_internal and math.prod(storage) != descriptor.elements:
            raise ValueError(f"storage sizes {storage} cannot hold base sizes {base}")
        placement = Placement(descriptor, view)

    needed = placement.descriptor.recipe().sizes
    if needed != storage:
        raise ValueError(f"{format.name} stores {base} as {needed}, not {storage}")
    return placement, dtype
