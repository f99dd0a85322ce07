"""The tensor files of the Ascend Transformer Boost library: lines of `key=value`, then device memory.

    $Version=1.0
    format=29              CANN's id of the format, with any group count packed into it
    dtype=1                ACL's id of the type
    dims=1,2,16,16         the sizes of the storage. The logical shape is not recorded
    $Object.data=0,1024    the offset of the data from the end of the header, and its bytes
    $End=1
    <the data>

Other keys are ignored. In place of its data, a file may name another that has the same, as in
`data=0/intensor1.bin`. This follows the writers in hicann/ascend-transformer-boost (store_util.cpp) and
Ascend/msprobe (atb_probe).
"""

import functools
import math
from pathlib import Path
from typing import NamedTuple

from jaxnpu._src.base.dtypes import ELEMENT_TYPES, byte_count
from jaxnpu._src.base.spelling import parse_numbers, parse_shape
from jaxnpu._src.formats.ids import unpack_format
from jaxnpu._src.io.contents import Contents, DeviceHeader, StoredTensor
from jaxnpu._src.io.description import Description
from jaxnpu._src.io.inputs import read_array, reading
from jaxnpu._src.placement.allocation import place_default

_MAX_HEADER = 1 << 16  # bytes
_DATA_KEY = "$Object.data"
_TYPES = {str(row.acl_id): row for row in ELEMENT_TYPES if row.acl_id is not None}


class _Header(NamedTuple):
    """The values of a header by their keys, and the position in the file at which it ends."""

    fields: dict[str, str]
    end: int


def is_atb(start: bytes) -> bool:
    return start.startswith(b"$Version=")


def open_atb(path: Path, told: Description) -> Contents:
    with reading(path, "an ATB tensor file"):
        return Contents.single(path, _tensor(path, _read_header(path)))


def _read_header(path: Path) -> _Header:
    fields: dict[str, str] = {}
    with path.open("rb") as file:
        while True:
            line = file.readline(_MAX_HEADER)
            if not line.endswith(b"\n") or file.tell() > _MAX_HEADER:
                raise ValueError("its header has no line $End")
            key, _, value = line.decode().strip().partition("=")
            if key == "$End":
                return _Header(fields, end=file.tell())
            fields[key] = value


def _tensor(path: Path, header: _Header) -> StoredTensor:
    fields = header.fields
    missing = {"format", "dtype", "dims"} - fields.keys()
    if missing:
        raise ValueError(f"its header has no {min(missing)}")
    if fields["dtype"] not in _TYPES:
        raise ValueError(f"its type, number {fields['dtype']}, is not supported")
    dtype = _TYPES[fields["dtype"]].dtype
    sizes = parse_shape(fields["dims"])
    needed = byte_count(math.prod(sizes), dtype)

    if needed and _DATA_KEY not in fields:
        remedy = "dump it again with its data"
        if "data" in fields:
            remedy = f"it is a duplicate of {fields['data']!r}, so read that"
        raise ValueError(f"it has a header and no data; {remedy}")
    offset, length = parse_numbers(fields.get(_DATA_KEY, "0,0"), _DATA_KEY)
    start = header.end + offset
    if offset < 0 or start + length > path.stat().st_size:
        raise ValueError(f"its header places {length} bytes at {offset}, which the file does not hold")
    if needed > length:
        raise ValueError(f"{dtype} of sizes {sizes} needs {needed} bytes, but it has {length}")

    format, _, groups = unpack_format(int(fields["format"]))
    fetch = functools.partial(read_array, path, start, dtype, sizes)
    return StoredTensor(dtype, place_default(sizes), fetch, DeviceHeader(format, groups))
