"""Checkpoints that are split over several files."""

import functools
import json
import re
from pathlib import Path

from jaxnpu._src.io.contents import Contents, reading
from jaxnpu._src.io.description import Description
from jaxnpu._src.io.inputs import check_not_empty, first_bytes, open_watched
from jaxnpu._src.io.kinds.pytorch import is_checkpoint, open_pytorch
from jaxnpu._src.io.kinds.safetensors import open_safetensors

# What a folder is read by, in order of preference: the names of an index, and of shards without one.
_KINDS = (
    (r".*\.safetensors\.index\.json", r".*\.safetensors"),
    (r".*\.(bin|pt|pth)\.index\.json", r"pytorch_model(-\d+-of-\d+)?\.bin"),
)


def open_shards(path: Path, told: Description) -> Contents:
    """The shards that an index lists, or else those that a folder holds."""
    folder = path if path.is_dir() else path.parent
    files = {file.name: file for file in sorted(folder.iterdir()) if not file.name.startswith(".")}
    index, shards = _choose(folder, files) if path.is_dir() else (path, [])
    listed = _weight_map(index) if index else {}
    whole = Contents({})
    for shard in sorted(set(listed.values())) or shards:
        if shard not in files:  # looked up, never joined, so that an index cannot point outside its folder
            raise ValueError(f"the index lists the shard {shard!r}, which is not in {folder}")
        check_not_empty(file := files[shard])
        open = open_pytorch if is_checkpoint(first_bytes(file)) else open_safetensors
        part = open_watched(file, functools.partial(open, file, told))
        if twice := set(whole.names) & set(part.names):
            raise ValueError(f"{min(twice)!r} is in {file} and in another shard; pass one file")
        for field in ("tensors", "metadata", "skipped", "others", "notes"):
            getattr(whole, field).update(getattr(part, field))
    if missing := listed.keys() - {*whole.names, *whole.others}:
        raise ValueError(f"the index lists {min(missing)!r}, which no shard holds")
    return whole


def _choose(folder: Path, files: dict[str, Path]) -> tuple[Path | None, list[str]]:
    """A folder's index, or else its shards."""
    for patterns in _KINDS:
        indexes, shards = ([name for name in files if re.fullmatch(each, name, re.I)] for each in patterns)
        if len(indexes) > 1:
            raise ValueError(f"{folder} has several indexes; pass one of {', '.join(indexes)}")
        if indexes:
            return files[indexes[0]], []
        if shards:
            _check_complete(folder, shards)
            return None, shards
    raise ValueError(f"{folder} holds no .safetensors file, and no pytorch_model.bin")


def _check_complete(folder: Path, shards: list[str]) -> None:
    """Names such as model-00001-of-00002 tell how many shards there are."""
    numbers: dict[tuple[str, int], set[int]] = {}
    for match in filter(None, (re.fullmatch(r"(.*?)(\d+)-of-(\d+)\.\w+", shard) for shard in shards)):
        numbers.setdefault((match[1], int(match[3])), set()).add(int(match[2]))
    for (stem, count), found in numbers.items():
        if len(found) < count:
            missing = next(number for number in range(1, count + 1) if number not in found)
            raise ValueError(
                f"{folder} has {len(found)} of {count} shards {stem}*: shard {missing} is missing"
            )


def _weight_map(index: Path) -> dict[str, str]:
    check_not_empty(index)
    with reading(index, "an index of shards"):
        whole = json.loads(index.read_bytes())
        listed = whole.get("weight_map") if isinstance(whole, dict) else None
        if not (isinstance(listed, dict) and listed and all(isinstance(v, str) for v in listed.values())):
            raise ValueError('it has no "weight_map" from the names of tensors to the names of files')
    return listed
