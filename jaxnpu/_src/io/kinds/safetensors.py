"""safetensors files.

The library validates a file. Data is read and written here, a tensor at a time, since the library
maps whole files, writes only what is all in memory, and gives NumPy no eight-bit floats.
"""

import functools
import json
import math
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
import safetensors

from jaxnpu._src.base.dtypes import ELEMENT_TYPES, element_type
from jaxnpu._src.base.spelling import check_shape
from jaxnpu._src.io.contents import FROM_PYTORCH, Contents, StoredTensor, read_array, reading
from jaxnpu._src.io.description import Description
from jaxnpu._src.io.kinds.raw import write_raw
from jaxnpu._src.io.records import VERSION, from_record, to_record
from jaxnpu._src.placement.allocation import place_default

VERSION_KEY, TENSORS_KEY = "jaxnpu.format_version", "jaxnpu.tensors"
_MAX_HEADER = 100_000_000  # the library's limit
_WORTH_WRITING_BACK = 1 << 22  # bytes
_BY_CODE = {row.safetensors: row for row in ELEMENT_TYPES if row.safetensors}
# With a record, version 1 stores these as flat bytes, like the types that the format lacks.
_RARE_CODES = ("F4", "F8_E4M3FNUZ", "F8_E5M2FNUZ")


def is_safetensors(start: bytes) -> bool:
    """Whether a length is followed by JSON. That has no zero byte, as small integers do."""
    length = int.from_bytes(start[:8], "little")
    header = start[8 : 8 + length]
    return length <= _MAX_HEADER and header.startswith(b'{"') and b"\0" not in header


def open_safetensors(path: Path, told: Description) -> Contents:
    with reading(path, "safetensors"):
        with safetensors.safe_open(path, "numpy"), path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            start = file.tell()
        # transformers takes a file without metadata for PyTorch's, but wants to be told once there is any.
        metadata = header.pop("__metadata__", None) or dict(FROM_PYTORCH)
        records = _records(metadata)
        if unknown := records.keys() - header.keys():
            raise ValueError(f"its metadata describes {min(unknown)!r}, which it does not hold")
        skipped = {
            name: f"its type, {info['dtype']}, is not supported"
            for name, info in header.items()
            if info["dtype"] not in _BY_CODE
        }
        tensors = {
            name: _tensor(path, start, name, info, records.get(name))
            for name, info in header.items()
            if name not in skipped
        }
    return Contents(tensors, metadata=metadata, skipped=skipped)


def _records(metadata: dict[str, str]) -> dict[str, Any]:
    """Takes the package's own keys out of the metadata."""
    if not any(key.startswith("jaxnpu.") for key in metadata):
        return {}
    if (version := metadata.pop(VERSION_KEY, None)) != str(VERSION):
        raise ValueError(
            f"it has jaxnpu format version {version}, and this release reads version {VERSION}; "
            "a newer file needs a newer jaxnpu"
        )
    return json.loads(metadata.pop(TENSORS_KEY))


def _tensor(
    path: Path, start: int, name: str, info: dict[str, Any], record: dict[str, Any] | None
) -> StoredTensor:
    shape = check_shape(tuple(info["shape"]))
    placement, dtype = (
        from_record(record) if record else (place_default(shape), _BY_CODE[info["dtype"]].dtype)
    )
    fetch = functools.partial(
        read_array, path, start + info["data_offsets"][0], dtype, placement.descriptor.storage_sizes
    )
    tensor = StoredTensor(dtype, placement, fetch)
    if record and _declared(tensor) != {"dtype": info["dtype"], "shape": shape}:
        raise ValueError(
            f"{name!r} is {info['dtype']} {shape}, but the metadata describes {_declared(tensor)}"
        )
    return tensor


def _needs_record(tensor: StoredTensor) -> bool:
    """A plain tensor of a rare type goes without, so that other readers see its true type and shape."""
    row = element_type(tensor.dtype)
    is_plain = tensor.placement == place_default(tensor.shape)
    return not (row.safetensors in _RARE_CODES and is_plain and math.prod(tensor.shape) * row.bits % 8 == 0)


def _declared(tensor: StoredTensor, has_record: bool = True) -> dict[str, Any]:
    if (code := element_type(tensor.dtype).safetensors) and not (has_record and code in _RARE_CODES):
        return {"dtype": code, "shape": tensor.placement.descriptor.storage_sizes}
    return {"dtype": "U8", "shape": (tensor.nbytes,)}


def write_safetensors(file: BinaryIO, contents: Contents, progress: Callable[[int], None]) -> None:
    """Wider types go first, so that every tensor is aligned. `progress` is told each one's bytes."""
    tensors = dict(sorted(contents.tensors.items(), key=lambda item: -item[1].dtype.itemsize))
    if "__metadata__" in tensors:
        raise ValueError("safetensors keeps the name '__metadata__' for itself; rename that tensor")
    records = {
        name: to_record(tensor.placement, tensor.dtype)
        for name, tensor in tensors.items()
        if _needs_record(tensor)
    }
    own = {VERSION_KEY: str(VERSION), TENSORS_KEY: json.dumps(records, separators=(",", ":"))}
    header: dict[str, Any] = {"__metadata__": contents.metadata | own}
    end = 0
    for name, tensor in tensors.items():
        header[name] = _declared(tensor, name in records) | {"data_offsets": (end, end + tensor.nbytes)}
        end += tensor.nbytes
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _MAX_HEADER:
        raise ValueError(
            f"{len(tensors)} tensors need a header of over {_MAX_HEADER} bytes; use several files"
        )
    file.write(len(text).to_bytes(8, "little") + text)
    with ThreadPoolExecutor(1) as reader:  # the next tensor is read and converted while this one is written
        fetches = (reader.submit(tensor.fetch) for tensor in tensors.values())
        following = next(fetches, None)
        for tensor in tensors.values():
            current, following = following, next(fetches, None)
            write_raw(file, cast(Future[np.ndarray], current).result())
            del current
            _start_writing_back(file, tensor.nbytes)
            progress(tensor.nbytes)


def _start_writing_back(file: BinaryIO, written: int) -> None:
    """Lets the disk work meanwhile, and frees the pages that it took, so the last sync has little to do."""
    if written >= _WORTH_WRITING_BACK and hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
