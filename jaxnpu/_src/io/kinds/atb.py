"""The tensor files of the Ascend Transformer Boost library: lines of `key=value`, then device memory.

This follows the writers in hicann/ascend-transformer-boost (store_util.cpp) and Ascend/msprobe (atb_probe).
"""

import math
from pathlib import Path

from jaxnpu._src.base.dtypes import ELEMENT_TYPES, byte_count
from jaxnpu._src.base.spelling import parse_numbers, parse_shape
from jaxnpu._src.formats.ids import unpack_format
from jaxnpu._src.io.contents import Contents, DeviceHeader, StoredTensor, read_array, reading
from jaxnpu._src.io.description import Description
from jaxnpu._src.placement.allocation import place_default

_MAX_HEADER = 1 << 16
_TYPES = {str(row.acl_id): row for row in ELEMENT_TYPES if row.acl_id is not None}


def is_atb(start: bytes) -> bool:
    return start.startswith(b"$Version=")


def open_atb(path: Path, told: Description) -> Contents:
    with reading(path, "an ATB tensor file"):
        fields, start = _fields(path)
        if missing := {"format", "dtype", "dims"} - fields.keys():
            raise ValueError(f"its header has no {min(missing)}")
        if fields["dtype"] not in _TYPES:
            raise ValueError(f"its type, number {fields['dtype']}, is not supported")
        dtype, sizes = _TYPES[fields["dtype"]].dtype, parse_shape(fields["dims"])
        count = byte_count(math.prod(sizes), dtype)
        if count and "$Object.data" not in fields:
            twin = f"it is a duplicate of {fields['data']!r}, so read that" if "data" in fields else None
            raise ValueError(f"it has a header and no data; {twin or 'dump it again with its data'}")
        offset, length = parse_numbers(fields.get("$Object.data", "0,0"), "$Object.data")
        if offset < 0 or start + offset + length > path.stat().st_size:
            raise ValueError(f"its header places {length} bytes at {offset}, which the file does not hold")
        if count > length:
            raise ValueError(f"{dtype} of sizes {sizes} needs {count} bytes, but it has {length}")
        format, _, groups = unpack_format(int(fields["format"]))
    return Contents.single(
        path,
        StoredTensor(
            dtype,
            place_default(sizes),
            lambda: read_array(path, start + offset, dtype, sizes),
            DeviceHeader(format, groups),
        ),
    )


def _fields(path: Path) -> tuple[dict[str, str], int]:
    """The header, and its length."""
    fields: dict[str, str] = {}
    with path.open("rb") as file:
        while (line := file.readline(_MAX_HEADER)).endswith(b"\n") and file.tell() <= _MAX_HEADER:
            key, _, value = line.decode().strip().partition("=")
            if key == "$End":
                return fields, file.tell()
            fields[key] = value
    raise ValueError("its header has no line $End")
