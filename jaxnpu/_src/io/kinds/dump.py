"""CANN's raw operator dumps: a length, a protobuf header, then the inputs, outputs and scratch memory.

This follows the writers in hicann/runtime (dump_task.cpp, and dump_file.cpp for exceptions).
"""

import itertools
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from jaxnpu._src.base.dtypes import ELEMENT_TYPES, bit_width, byte_count
from jaxnpu._src.base.memory import from_bytes
from jaxnpu._src.base.spelling import check_shape
from jaxnpu._src.formats.ids import Format, unpack_format
from jaxnpu._src.io.contents import Contents, DeviceHeader, StoredTensor, read_array, reading
from jaxnpu._src.io.description import Description
from jaxnpu._src.io.device_headers import AXIS_ORDERS
from jaxnpu._src.io.kinds.dump_schema import parse_header
from jaxnpu._src.placement.allocation import place_default

_VERSION = re.compile(rb"\x0a[\x03-\x08]\d+\.\d")  # the first field of the header
_TYPES = {row.dump_id: row for row in ELEMENT_TYPES if row.dump_id}
_HIFLOAT8 = 33
_BARE_ARGUMENT = 1  # a kind of input


def is_dump(start: bytes) -> bool:
    """In the oldest variant the whole file is the header, with the data inside it and no length before."""
    has_header = _VERSION.match(start, 8) or start.startswith(b'{"version": "', 8)
    return bool(_VERSION.match(start) or (start[4:8] == bytes(4) and has_header))


def open_dump(path: Path, told: Description) -> Contents:
    with reading(path, "a CANN operator dump (if it is sound, msprobe's msaccucmp.py convert may read it)"):
        header, starts = _header_and_starts(path)
        tensors, notes = {}, {}
        for side, entries in (("input", header.input), ("output", header.output)):
            for at, entry in enumerate(entries):
                name = f"{side}.{at}"
                tensors[name] = _tensor(path, name, entry, starts.get(name))
                if entry.data_type not in _TYPES:
                    kind = {0: "not recorded", _HIFLOAT8: "hifloat8"}.get(
                        entry.data_type, f"number {entry.data_type}"
                    )
                    notes[name] = f"its type is {kind}, so it is read as bytes"
        if not tensors:
            raise ValueError("it lists no input and no output")
    return Contents(tensors, notes=notes)


def _header_and_starts(path: Path) -> tuple[Any, dict[str, int]]:
    """The header, and where the data of each tensor begins unless it is inside the header."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(8)
        if _VERSION.match(start) and start[4:] != bytes(4):
            return parse_header(start + file.read()), {}
        if (length := int.from_bytes(start, "little")) > size - 8:
            raise ValueError(f"it claims a header of {length} bytes, but has only {size}")
        header = parse_header(file.read(length))
    if len(header.output) == 1 and not (header.input or header.output[0].size):  # msprobe leaves it out
        header.output[0].size = size - 8 - length
    inputs = [(f"input.{at}", entry.size) for at, entry in enumerate(header.input)]
    outputs = [(f"output.{at}", entry.size) for at, entry in enumerate(header.output)]
    scratch = [("", entry.size) for entry in (*header.buffer, *header.space)]
    proper = len(inputs) - len(list(itertools.takewhile(_is_bare_argument, reversed(header.input))))
    starts, end = {}, 8 + length
    for name, count in (*inputs[:proper], *outputs, *scratch, *inputs[proper:]):
        starts[name], end = end, end + count
    if end > size:
        raise ValueError(f"its header describes {end} bytes, but it has only {size}")
    return header, starts


def _is_bare_argument(entry: Any) -> bool:
    """An exception dump lists these as its last inputs, and writes them after everything else."""
    return entry.input_type == _BARE_ARGUMENT and not entry.data_type and not entry.shape.dim


def _tensor(path: Path, name: str, entry: Any, start: int | None) -> StoredTensor:
    size = len(entry.data) if start is None else entry.size
    dtype = _TYPES[entry.data_type].dtype if entry.data_type in _TYPES else np.dtype(np.uint8)
    if entry.data_type in (*_TYPES, _HIFLOAT8):
        header, held = _header(entry), 8 * size // bit_width(dtype)
        known = entry.HasField("shape") or held == 1
        sizes = check_shape(tuple(entry.shape.dim)) if known else (held,)
    else:
        header, sizes = DeviceHeader(Format.ND), (size,)
    count = byte_count(math.prod(sizes), dtype)

    def fetch() -> np.ndarray:
        if start is None:
            return from_bytes(np.frombuffer(entry.data, np.uint8, count), dtype, sizes)
        return read_array(path, start, dtype, sizes)

    if count > size:
        raise ValueError(f"{name} is {dtype} of sizes {sizes}, which needs {count} bytes, but has {size}")
    return StoredTensor(dtype, place_default(sizes), fetch, header)


def _header(entry: Any) -> DeviceHeader:
    format, _, groups = unpack_format(entry.format)
    has_origin = hasattr(entry, "original_op") and entry.HasField("original_op")
    return DeviceHeader(
        format,
        max(groups, entry.sub_format),
        check_shape(tuple(entry.original_shape.dim)) or None,
        AXIS_ORDERS.get(unpack_format(entry.original_op.format)[0]) if has_origin else None,
    )
