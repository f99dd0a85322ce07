"""safetensors files.

    8 bytes   the length of the header, little-endian
    header    JSON: {name: {"dtype", "shape", "data_offsets"}, ..., "__metadata__": {text: text}}
    data      of each tensor, at its offsets from the end of the header

A tensor is written as its storage, and its placement as a record in the metadata: see io/records.py.

The library validates a file. Data is read and written here, a tensor at a time, since the library
maps whole files, writes only what is all in memory, and gives NumPy no eight-bit floats.
"""

import collections
import functools
import json
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

import safetensors

from jaxnpu._src.base.dtypes import ELEMENT_TYPES, element_type
from jaxnpu._src.base.spelling import check_shape
from jaxnpu._src.io.contents import FROM_PYTORCH, Contents, StoredTensor
from jaxnpu._src.io.description import Description
from jaxnpu._src.io.inputs import read_array, reading
from jaxnpu._src.io.kinds.raw import write_raw
from jaxnpu._src.io.records import VERSION, Record, from_record, to_record
from jaxnpu._src.placement.allocation import place_default

_Entry = dict[str, Any]  # what the header says of one tensor

_VERSION_KEY = "jaxnpu.format_version"
_RECORDS_KEY = "jaxnpu.tensors"
_LENGTH_BYTES = 8
_ALIGNMENT = 8  # bytes, of the start of the data
_MAX_HEADER = 100_000_000  # bytes, which is the library's limit
_WORTH_WRITING_BACK = 1 << 22  # bytes
_COMPACT = (",", ":")  # JSON's separators, without spaces
_TYPES = {row.safetensors: row for row in ELEMENT_TYPES if row.safetensors}
# With a record, version 1 stores these as flat bytes, like the types that the format lacks.
_RARE_CODES = ("F4", "F8_E4M3FNUZ", "F8_E5M2FNUZ")


def is_safetensors(start: bytes) -> bool:
    """Whether a length is followed by JSON. Raw small integers may begin so too, but have zero bytes."""
    length = int.from_bytes(start[:_LENGTH_BYTES], "little")
    header = start[_LENGTH_BYTES : _LENGTH_BYTES + length]
    return length <= _MAX_HEADER and header.startswith(b'{"') and b"\0" not in header


def open_safetensors(path: Path, told: Description) -> Contents:
    with reading(path, "safetensors"):
        with safetensors.safe_open(path, "numpy"), path.open("rb") as file:
            length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
            entries = json.loads(file.read(length))
            data_start = file.tell()
        # Model loaders take a file without metadata for PyTorch's, but want to be told once there is any.
        metadata = entries.pop("__metadata__", None) or dict(FROM_PYTORCH)
        records = _pop_records(metadata)
        unknown = records.keys() - entries.keys()
        if unknown:
            raise ValueError(f"its metadata describes {min(unknown)!r}, which it does not hold")

        contents = Contents({}, metadata=metadata)
        for name, entry in entries.items():
            if entry["dtype"] not in _TYPES:
                contents.skipped[name] = f"its type, {entry['dtype']}, is not supported"
                continue
            record = records.get(name)
            contents.tensors[name] = _tensor(path, data_start, entry, record)
            if record:
                _check_entry(name, entry, contents.tensors[name])
    return contents


def _pop_records(metadata: dict[str, str]) -> dict[str, Record]:
    """Takes the package's own keys out of the metadata, and gives the records that they hold."""
    if not any(key.startswith("jaxnpu.") for key in metadata):
        return {}
    version = metadata.pop(_VERSION_KEY, None)
    if version != str(VERSION):
        raise ValueError(
            f"it has jaxnpu format version {version}, and this release reads version {VERSION}; "
            "a newer file needs a newer jaxnpu"
        )
    return json.loads(metadata.pop(_RECORDS_KEY))


def _tensor(path: Path, data_start: int, entry: _Entry, record: Record | None) -> StoredTensor:
    shape = check_shape(tuple(entry["shape"]))
    if record:
        placement, dtype = from_record(record)
    else:
        placement = place_default(shape)
        dtype = _TYPES[entry["dtype"]].dtype
    start = data_start + entry["data_offsets"][0]
    fetch = functools.partial(read_array, path, start, dtype, placement.descriptor.storage_sizes)
    return StoredTensor(dtype, placement, fetch)


def _check_entry(name: str, entry: _Entry, recorded: StoredTensor) -> None:
    """Raises unless the header's entry is the one that would be written for the tensor in the record."""
    shape = tuple(entry["shape"])
    expected = _type_and_shape(recorded, has_record=True)
    if expected != {"dtype": entry["dtype"], "shape": shape}:
        raise ValueError(f"{name!r} is {entry['dtype']} {shape}, but the metadata describes {expected}")


def _needs_record(tensor: StoredTensor) -> bool:
    """Whether to write a record. A plain array of a rare type has none, so that others see what it is."""
    row = element_type(tensor.dtype)
    fills_whole_bytes = math.prod(tensor.shape) * row.bits % 8 == 0
    return not (row.safetensors in _RARE_CODES and tensor.is_plain_array and fills_whole_bytes)


def _type_and_shape(tensor: StoredTensor, *, has_record: bool) -> _Entry:
    """Gives the entry of a tensor, but for its offsets."""
    code = element_type(tensor.dtype).safetensors
    if not code or (has_record and code in _RARE_CODES):
        return {"dtype": "U8", "shape": (tensor.nbytes,)}
    return {"dtype": code, "shape": tensor.placement.descriptor.storage_sizes}


def write_safetensors(file: BinaryIO, contents: Contents, progress: Callable[[int], None]) -> None:
    """Writes the tensors and the metadata. `progress` is told the bytes of each tensor written."""
    if "__metadata__" in contents.tensors:
        raise ValueError("safetensors keeps the name '__metadata__' for itself; rename that tensor")
    # Wider types go first, so that every tensor is aligned.
    names = sorted(contents.tensors, key=lambda name: -contents.tensors[name].dtype.itemsize)
    tensors = {name: contents.tensors[name] for name in names}
    header = _encode_header(tensors, contents.metadata)
    file.write(len(header).to_bytes(_LENGTH_BYTES, "little") + header)
    _write_data(file, list(tensors.values()), progress)


def _encode_header(tensors: dict[str, StoredTensor], metadata: dict[str, str]) -> bytes:
    records: dict[str, Record] = {}
    entries: dict[str, _Entry] = {}
    offset = 0
    for name, tensor in tensors.items():
        if _needs_record(tensor):
            records[name] = to_record(tensor.placement, tensor.dtype)
        entries[name] = _type_and_shape(tensor, has_record=name in records)
        entries[name]["data_offsets"] = (offset, offset + tensor.nbytes)
        offset += tensor.nbytes

    own_metadata = {_VERSION_KEY: str(VERSION), _RECORDS_KEY: json.dumps(records, separators=_COMPACT)}
    header = {"__metadata__": metadata | own_metadata, **entries}
    encoded = json.dumps(header, separators=_COMPACT, ensure_ascii=False).encode()
    encoded += b" " * (-len(encoded) % _ALIGNMENT)
    if len(encoded) > _MAX_HEADER:
        raise ValueError(
            f"{len(tensors)} tensors need a header of over {_MAX_HEADER} bytes; use several files"
        )
    return encoded


def _write_data(file: BinaryIO, tensors: list[StoredTensor], progress: Callable[[int], None]) -> None:
    """Writes each tensor while a thread reads and converts the next. No more than those two are in memory."""
    if not tensors:
        return
    with ThreadPoolExecutor(1) as reader:
        fetches = collections.deque([reader.submit(tensors[0].fetch)])
        for at, tensor in enumerate(tensors):
            if at + 1 < len(tensors):
                fetches.append(reader.submit(tensors[at + 1].fetch))
            write_raw(file, fetches.popleft().result())
            _start_writing_back(file, tensor.nbytes)
            progress(tensor.nbytes)


def _start_writing_back(file: BinaryIO, written: int) -> None:
    """Lets the disk work meanwhile, and frees the pages that it took, so the last sync has little to do."""
    if written >= _WORTH_WRITING_BACK and hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
