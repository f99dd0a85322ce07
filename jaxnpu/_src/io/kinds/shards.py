"""Checkpoints that are split over several files."""

import json
from pathlib import Path

from jaxnpu._src.io.contents import Contents, StoredTensor, reading
from jaxnpu._src.io.description import Description
from jaxnpu._src.io.kinds.safetensors import open_safetensors


def open_shards(path: Path, told: Description) -> Contents:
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
    tensors: dict[str, StoredTensor] = {}
    metadata: dict[str, str] = {}
    for shard in shards:
        if shard not in files:  # looked up, never joined, so that an index cannot point outside its folder
            raise ValueError(f"the index lists the shard {shard!r}, which is not in {folder}")
        contents = open_safetensors(files[shard], told)
        if twice := tensors.keys() & contents.tensors.keys():
            raise ValueError(f"{min(twice)!r} is in {files[shard]} and in another shard; pass one file")
        tensors |= contents.tensors
        metadata |= contents.metadata
    if missing := listed.keys() - tensors.keys():
        raise ValueError(f"the index lists {min(missing)!r}, which no shard holds")
    return Contents(tensors, metadata=metadata)
