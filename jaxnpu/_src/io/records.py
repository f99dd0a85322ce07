"""The stored form of an arrangement, which goes into a safetensors file's metadata."""

import math
from typing import Any

import numpy as np

from jaxnpu._src.layout.arrangement import Arrangement
from jaxnpu._src.layout.convert import Layout
from jaxnpu._src.layout.descriptor import Descriptor, Placement, check_known
from jaxnpu._src.layout.dtypes import parse_dtype
from jaxnpu._src.layout.formats import parse_format
from jaxnpu._src.layout.shapes import as_shape
from jaxnpu._src.layout.spelling import check_shape
from jaxnpu._src.layout.view import check_within, strided

VERSION = 1


def to_record(arrangement: Arrangement, dtype: np.dtype) -> dict[str, Any]:
    descriptor, view = arrangement.placement
    record = {"dtype": dtype.name, **descriptor._asdict(), **view._asdict()}
    record |= {"format": descriptor.format.name, "origin_format": descriptor.origin_format.name}
    if layout := arrangement.layout:
        record["layout"] = {"c0": layout.c0, "groups": layout.groups, "axes": layout.axes}
    return record


def from_record(record: dict[str, Any]) -> tuple[Arrangement, np.dtype]:
    """Trusts nothing: the sizes must be those that the format gives, and the view must lie inside them."""
    dtype, format = parse_dtype(record["dtype"]), parse_format(record["format"])
    base, storage, shape = (
        check_shape(as_shape(record[key])) for key in ("base_sizes", "storage_sizes", "shape")
    )
    if "layout" in record:
        arrangement = Arrangement.of_layout(Layout.parse(format, **record["layout"]), base, dtype)
    else:
        check_known(format)
        descriptor = Descriptor(format, parse_format(record["origin_format"]), base, storage)
        view = check_within(strided(shape, record["strides"], record["offset"]), descriptor.elements)
        if not descriptor.is_private and math.prod(storage) != descriptor.elements:
            raise ValueError(f"storage sizes {storage} cannot hold base sizes {base}")
        arrangement = Arrangement.of_tensor(Placement(descriptor, view))
    if arrangement.storage_sizes != storage:
        raise ValueError(f"{format.name} stores {base} as {arrangement.storage_sizes}, not {storage}")
    return arrangement, dtype
