"""Checkpoints that are split over several files, as on the Hugging Face Hub.

    model.safetensors.index.json        {"weight_map": {the name of a tensor: the name of its shard}}
    model-00001-of-00002.safetensors
    model-00002-of-00002.safetensors

The shards may be PyTorch's checkpoints instead, and the index may be missing.
"""

import functools
import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from jaxnpu._src.io.contents import Contents
from jaxnpu._src.io.description import Description
from jaxnpu._src.io.inputs import check_not_empty, first_bytes, open_watched, reading
from jaxnpu._src.io.kinds.pytorch import is_checkpoint, open_pytorch
from jaxnpu._src.io.kinds.safetensors import open_safetensors


class _Naming(NamedTuple):
    """Patterns for the name of an index, and for the names of the shards where there is no index."""

    index_file: str
    shard_file: str


_NAMINGS = (  # in order of preference
    _Naming(r".*\.safetensors\.index\.json", r".*\.safetensors"),
    _Naming(r".*\.(bin|pt|pth)\.index\.json", r"pytorch_model(-\d+-of-\d+)?\.bin"),
)
_NUMBERED_SHARD = re.compile(r"(?P<stem>.*?)(?P<number>\d+)-of-(?P<count>\d+)\.\w+")


class _Listing(NamedTuple):
    """The names of the shards to read, and of the tensors that an index says they hold."""

    shards: list[str]
    tensors: set[str]


def open_shards(path: Path, told: Description) -> Contents:
    """Opens the shards that an index lists, or those of a folder."""
    folder = path if path.is_dir() else path.parent
    files = {file.name: file for file in sorted(folder.iterdir()) if not file.name.startswith(".")}
    listing = _list_folder(folder, files) if path.is_dir() else _read_index(path)

    whole = Contents({})
    for shard in listing.shards:
        if shard not in files:  # looked up, never joined, so that an index cannot point outside its folder
            raise ValueError(f"the index lists the shard {shard!r}, which is not in {folder}")
        part = _open_shard(files[shard], told)
        twice = set(whole.names) & set(part.names)
        if twice:
            raise ValueError(f"{min(twice)!r} is in {files[shard]} and in another shard; pass one file")
        whole.tensors.update(part.tensors)
        whole.metadata.update(part.metadata)
        whole.skipped.update(part.skipped)
        whole.others.update(part.others)
        whole.notes.update(part.notes)

    missing = listing.tensors - {*whole.names, *whole.others}
    if missing:
        raise ValueError(f"the index lists {min(missing)!r}, which no shard holds")
    return whole


def _open_shard(path: Path, told: Description) -> Contents:
    check_not_empty(path)
    open_kind = open_pytorch if is_checkpoint(first_bytes(path)) else open_safetensors
    return open_watched(path, functools.partial(open_kind, path, told))


def _list_folder(folder: Path, file_names: Collection[str]) -> _Listing:
    """Reads a folder's index, or else finds its shards by their names."""
    for naming in _NAMINGS:
        indexes = [name for name in file_names if re.fullmatch(naming.index_file, name, re.IGNORECASE)]
        if len(indexes) > 1:
            raise ValueError(f"{folder} has several indexes; pass one of {', '.join(indexes)}")
        if indexes:
            return _read_index(folder / indexes[0])
        shards = [name for name in file_names if re.fullmatch(naming.shard_file, name, re.IGNORECASE)]
        if shards:
            _check_complete(folder, shards)
            return _Listing(shards, tensors=set())
    raise ValueError(f"{folder} holds no .safetensors file, and no pytorch_model.bin")


def _check_complete(folder: Path, shards: list[str]) -> None:
    """Raises if names such as model-00001-of-00002 show that a shard is missing."""
    numbers_by_series: dict[tuple[str, int], set[int]] = {}
    for shard in shards:
        match = _NUMBERED_SHARD.fullmatch(shard)
        if match:
            series = (match["stem"], int(match["count"]))
            numbers_by_series.setdefault(series, set()).add(int(match["number"]))
    for (stem, count), numbers in numbers_by_series.items():
        if len(numbers) < count:
            missing = next(number for number in range(1, count + 1) if number not in numbers)
            raise ValueError(
                f"{folder} has {len(numbers)} of {count} shards {stem}*: shard {missing} is missing"
            )


def _read_index(path: Path) -> _Listing:
    check_not_empty(path)
    with reading(path, "an index of shards"):
        index = json.loads(path.read_bytes())
        weight_map = index.get("weight_map") if isinstance(index, dict) else None
        if not isinstance(weight_map, dict):
            weight_map = {}
        if not weight_map or not all(isinstance(shard, str) for shard in weight_map.values()):
            raise ValueError('it has no "weight_map" from the names of tensors to the names of files')
    return _Listing(shards=sorted(set(weight_map.values())), tensors=set(weight_map))
