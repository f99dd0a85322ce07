"""CANN's raw operator dumps, which hold the device memory of one operator.

    8 bytes           the length of the header, little-endian
    header            protobuf (see dump_schema.py): the type, format, sizes and bytes of each part below
    inputs, outputs   one after the other, with no gaps. Each may have spare bytes at its end
    scratch memory    which is not read
    bare arguments    only in the dump of an exception, whose header lists them as its last inputs

In the oldest variant the whole file is the header, with the data inside it and no length before. msprobe,
when it turns an array into a dump, writes the header as JSON.

This follows the writers in hicann/runtime (dump_task.cpp, and dump_file.cpp for exceptions).
"""

import math
import re
from pathlib import Path

import numpy as np

from jaxnpu._src.base.dtypes import ELEMENT_TYPES, bit_width, byte_count
from jaxnpu._src.base.memory import from_bytes
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.base.spelling import check_shape
from jaxnpu._src.formats.ids import Format, unpack_format
from jaxnpu._src.io.contents import Contents, DeviceHeader, StoredTensor
from jaxnpu._src.io.description import Description
from jaxnpu._src.io.device_headers import AXIS_ORDERS
from jaxnpu._src.io.inputs import read_array, reading
from jaxnpu._src.io.kinds.dump_schema import Message, parse_header
from jaxnpu._src.placement.allocation import place_default

_LENGTH_BYTES = 8
# How a header begins: with the tag of its first field, a length, and a version such as "2.0".
_PROTOBUF_START = re.compile(rb"\x0a[\x03-\x08]\d+\.\d")
_JSON_START = b'{"version": "'

_TYPES = {row.dump_id: row for row in ELEMENT_TYPES if row.dump_id}
_HIFLOAT8 = 33  # one byte wide, so its bytes can keep their shape and format
_NAMES_OF_OTHER_TYPES = {0: "not recorded", _HIFLOAT8: "hifloat8"}
_BARE_ARGUMENT = 1  # an `input_type`


def is_dump(start: bytes) -> bool:
    if _PROTOBUF_START.match(start):  # the oldest variant
        return True
    header = start[_LENGTH_BYTES:]
    has_header = bool(_PROTOBUF_START.match(header)) or header.startswith(_JSON_START)
    return _begins_with_length(start) and has_header


def _begins_with_length(start: bytes) -> bool:
    """Whether the first bytes can be the length of a header, whose upper half is always zero."""
    return start[4:_LENGTH_BYTES] == bytes(4)


def open_dump(path: Path, told: Description) -> Contents:
    tensors: dict[str, StoredTensor] = {}
    notes: dict[str, str] = {}
    with reading(path, "a CANN operator dump (if it is sound, msprobe's msaccucmp.py convert may read it)"):
        header, starts = _read_header(path)
        for name, entry in _entries(header).items():
            tensors[name] = _tensor(path, name, entry, starts.get(name))
            if entry.data_type not in _TYPES:
                type_name = _NAMES_OF_OTHER_TYPES.get(entry.data_type, f"number {entry.data_type}")
                notes[name] = f"its type is {type_name}, so it is read as bytes"
        if not tensors:
            raise ValueError("it lists no input and no output")
    return Contents(tensors, notes=notes)


def _entries(header: Message) -> dict[str, Message]:
    """Gives the header's entry for each tensor, under the tensor's name."""
    inputs = {f"input.{at}": entry for at, entry in enumerate(header.input)}
    outputs = {f"output.{at}": entry for at, entry in enumerate(header.output)}
    return inputs | outputs


def _read_header(path: Path) -> tuple[Message, dict[str, int]]:
    """Reads the header, and finds where each tensor's data starts, unless that is inside the header."""
    file_bytes = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(_LENGTH_BYTES)
        if _PROTOBUF_START.match(start) and not _begins_with_length(start):
            return parse_header(start + file.read()), {}
        length = int.from_bytes(start, "little")
        header_end = _LENGTH_BYTES + length
        if header_end > file_bytes:
            raise ValueError(f"it claims a header of {length} bytes, but has only {file_bytes}")
        header = parse_header(file.read(length))

    is_one_output = len(header.output) == 1 and not header.input
    if is_one_output and not header.output[0].size:  # msprobe leaves it out
        header.output[0].size = file_bytes - header_end
    starts = {}
    position = header_end
    for name, entry in _in_file_order(header):
        if name is not None:
            starts[name] = position
        position += entry.size
    if position > file_bytes:
        raise ValueError(f"its header describes {position} bytes, but it has only {file_bytes}")
    return header, starts


def _in_file_order(header: Message) -> list[tuple[str | None, Message]]:
    """Lists the parts that follow the header, each with its name, or with None if it is scratch memory."""
    entries = list(_entries(header).items())
    inputs = entries[: len(header.input)]
    outputs = entries[len(header.input) :]
    scratch = [(None, entry) for entry in (*header.buffer, *header.space)]
    first_bare = len(inputs)
    while first_bare > 0 and _is_bare_argument(header.input[first_bare - 1]):
        first_bare -= 1
    return [*inputs[:first_bare], *outputs, *scratch, *inputs[first_bare:]]


def _is_bare_argument(entry: Message) -> bool:
    """Whether an input is a kernel's argument that is dumped as bytes, with no type and no shape."""
    return entry.input_type == _BARE_ARGUMENT and not entry.data_type and not entry.shape.dim


def _tensor(path: Path, name: str, entry: Message, start: int | None) -> StoredTensor:
    """Gives the bare storage of an entry. Its data is at `start`, or inside the entry if that is None."""
    held_bytes = len(entry.data) if start is None else entry.size
    dtype = _TYPES[entry.data_type].dtype if entry.data_type in _TYPES else np.dtype(np.uint8)
    if entry.data_type in _TYPES or entry.data_type == _HIFLOAT8:
        header = _device_header(entry)
        sizes = _storage_sizes(entry, held_elements=8 * held_bytes // bit_width(dtype))
    else:  # without the width of an element, the sizes and the format are of no use
        header = DeviceHeader(Format.ND)
        sizes = (held_bytes,)
    needed = byte_count(math.prod(sizes), dtype)
    if needed > held_bytes:
        raise ValueError(
            f"{name} is {dtype} of sizes {sizes}, which needs {needed} bytes, but has {held_bytes}"
        )

    def fetch() -> np.ndarray:
        if start is None:
            return from_bytes(np.frombuffer(entry.data, np.uint8, needed), dtype, sizes)
        return read_array(path, start, dtype, sizes)

    return StoredTensor(dtype, place_default(sizes), fetch, header)


def _storage_sizes(entry: Message, *, held_elements: int) -> Shape:
    """Reads an entry's sizes. One that has none is a scalar if it holds one element, and otherwise flat."""
    if entry.HasField("shape") or held_elements == 1:
        return check_shape(tuple(entry.shape.dim))
    return (held_elements,)


def _device_header(entry: Message) -> DeviceHeader:
    format, _, packed_groups = unpack_format(entry.format)
    groups = max(packed_groups, entry.sub_format)  # either field may have them
    logical_shape = check_shape(tuple(entry.original_shape.dim)) or None
    axes = None
    if hasattr(entry, "original_op") and entry.HasField("original_op"):  # an input has no such field
        original_format, _, _ = unpack_format(entry.original_op.format)
        axes = AXIS_ORDERS.get(original_format)
    return DeviceHeader(format, groups, logical_shape, axes)
