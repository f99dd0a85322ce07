"""safetensors files and sharded folders of them.

The library validates a file. Data is read and written here, a tensor at a time, since the library
maps whole files, writes only what is all in memory, and gives NumPy no eight-bit floats.
"""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import safetensors

from jaxnpu._src.io.entry import Contents, Entry, read_array, reading
from jaxnpu._src.io.raw import write_raw
from jaxnpu._src.io.records import VERSION, from_record, to_record
from jaxnpu._src.layout.arrangement import Arrangement
from jaxnpu._src.layout.dtypes import parse_dtype
from jaxnpu._src.layout.spelling import check_shape

VERSION_KEY, TENSORS_KEY = "jaxnpu.format_version", "jaxnpu.tensors"
_MAX_HEADER = 100_000_000  # the library's limit
_WRITTEN = {
    **{f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{"BOOL": "bool", "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64"},
    **{"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu", "C64": "complex64"},
}
# Few readers know these, so they are written, like the types that the format lacks, as flat bytes.
_READ = _WRITTEN | {"F4": "float4_e2m1fn", "F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2FNUZ": "float8_e5m2fnuz"}
_CODES = {name: code for code, name in _WRITTEN.items()}


def open_safetensors(path: Path) -> Contents:
    with reading(path, "safetensors"):
        with safetensors.safe_open(path, "numpy"), path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            start = file.tell()
        metadata = header.pop("__metadata__", None) or {}
        records = _records(metadata)
        if unknown := records.keys() - header.keys():
            raise ValueError(f"its metadata describes {min(unknown)!r}, which it does not hold")
        entries = {name: _entry(path, start, name, info, records.get(name)) for name, info in header.items()}
    return Contents(entries, metadata=metadata)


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


def _entry(path: Path, start: int, name: str, info: dict[str, Any], record: dict[str, Any] | None) -> Entry:
    if info["dtype"] not in _READ:
        raise ValueError(f"{name!r} has the unsupported type {info['dtype']}")
    shape = check_shape(tuple(info["shape"]))
    arrangement, dtype = (
        from_record(record) if record else (Arrangement.plain(shape), parse_dtype(_READ[info["dtype"]]))
    )
    fetch = functools.partial(
        read_array, path, start + info["data_offsets"][0], dtype, arrangement.storage_sizes
    )
    entry = Entry(dtype, arrangement, fetch)
    if record and _declared(entry) != {"dtype": info["dtype"], "shape": shape}:
        raise ValueError(
            f"{name!r} is {info['dtype']} {shape}, but the metadata describes {_declared(entry)}"
        )
    return entry


def _declared(entry: Entry) -> dict[str, Any]:
    if entry.dtype.name in _CODES:
        return {"dtype": _CODES[entry.dtype.name], "shape": entry.arrangement.storage_sizes}
    return {"dtype": "U8", "shape": (entry.nbytes,)}


def open_folder(path: Path) -> Contents:
    """The shards that an index lists, or else every safetensors file in the folder."""
    folder = path if path.is_dir() else path.parent
    files = {file.name: file for file in sorted(folder.iterdir()) if not file.name.startswith(".")}
    indexes = [file for name, file in files.items() if name.lower().endswith(".safetensors.index.json")]
    indexes = indexes if path.is_dir() else [path]
    if len(indexes) > 1:
        raise ValueError(f"{folder} has several indexes; pass one of {', '.join(i.name for i in indexes)}")
    listed: dict[str, str] = {}
    shards = [name for name in files if name.lower().endswith(".safetensors")]
    if indexes:
        with reading(indexes[0], "an index of shards"):
            listed = json.loads(indexes[0].read_bytes())["weight_map"]
            shards = sorted(set(listed.values()))
    if not shards:
        raise ValueError(f"{folder} holds no .safetensors file")
    entries: dict[str, Entry] = {}
    metadata: dict[str, str] = {}
    for shard in shards:
        if shard not in files:  # looked up, never joined, so that an index cannot point outside its folder
            raise ValueError(f"the index lists the shard {shard!r}, which is not in {folder}")
        contents = open_safetensors(files[shard])
        if twice := entries.keys() & contents.entries.keys():
            raise ValueError(f"{min(twice)!r} is in {files[shard]} and in another shard; pass one file")
        entries |= contents.entries
        metadata |= contents.metadata
    if missing := listed.keys() - entries.keys():
        raise ValueError(f"the index lists {min(missing)!r}, which no shard holds")
    return Contents(entries, metadata=metadata)


def write_safetensors(file: BinaryIO, contents: Contents, progress: Callable[[int], None]) -> None:
    """Wider types go first, so that every tensor is aligned. `progress` is told each one's bytes."""
    entries = dict(sorted(contents.entries.items(), key=lambda item: -item[1].dtype.itemsize))
    if "__metadata__" in entries:
        raise ValueError("safetensors keeps the name '__metadata__' for itself; rename that tensor")
    records = {name: to_record(entry.arrangement, entry.dtype) for name, entry in entries.items()}
    own = {VERSION_KEY: str(VERSION), TENSORS_KEY: json.dumps(records, separators=(",", ":"))}
    header: dict[str, Any] = {"__metadata__": contents.metadata | own}
    end = 0
    for name, entry in entries.items():
        header[name] = _declared(entry) | {"data_offsets": (end, end + entry.nbytes)}
        end += entry.nbytes
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _MAX_HEADER:
        raise ValueError(
            f"{len(entries)} tensors need a header of over {_MAX_HEADER} bytes; use several files"
        )
    file.write(len(text).to_bytes(8, "little") + text)
    for entry in entries.values():
        write_raw(file, entry.fetch())
        progress(entry.nbytes)
