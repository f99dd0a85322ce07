"""PyTorch's checkpoints, through its loader for weights only."""

import functools
import pickle
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxnpu._src.base.arrays import is_torch, require, to_numpy
from jaxnpu._src.base.dtypes import ELEMENT_TYPES, parse_dtype
from jaxnpu._src.base.spelling import check_shape
from jaxnpu._src.io.contents import Contents, StoredTensor, reading
from jaxnpu._src.io.description import Description
from jaxnpu._src.placement.allocation import place_default

_OLD_MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)
_REMAP_AFTER = 128 << 20  # bytes
_MOST_BROADCAST = 1 << 30  # bytes by which an expanded tensor may exceed its storage


def is_checkpoint(path: Path) -> bool:
    """Whether a file is what `torch.save` writes, as `pytorch_model.bin` is."""
    with path.open("rb") as file:
        start = file.read(512)
    return start.startswith(_OLD_MAGIC) or (start.startswith(b"PK\x03\x04") and b"/data.pkl" in start)


class _Checkpoint:
    """The items of a mapped file. It is mapped anew now and then, to let go of the pages that were read."""

    def __init__(self, path: Path) -> None:
        self.path, self.is_mapped, self.bytes_read = path, zipfile.is_zipfile(path), 0
        self.items = self._load()

    def _load(self) -> dict[str, Any]:
        torch = require("torch", "torch")
        with reading(self.path, "PyTorch weights"), warnings.catch_warnings(action="ignore"):
            try:
                loaded = torch.load(self.path, "cpu", weights_only=True, mmap=self.is_mapped)
            except pickle.UnpicklingError as error:
                named = re.search(r"GLOBAL (\S+)", str(error))
                raise ValueError(
                    f"it is damaged, or holds more than weights{f' ({named[1]})' if named else ''}. Other "
                    "objects are never unpickled: save a state_dict of CPU tensors instead"
                ) from None
            pairs = list(_flattened(loaded, "")) if not is_torch(loaded) else [(self.path.stem, loaded)]
            if len(items := dict(pairs)) < len(pairs):
                raise ValueError("two of its nested keys give one name when joined with dots")
            return items

    def fetch(self, name: str) -> np.ndarray:
        if self.is_mapped and self.bytes_read > _REMAP_AFTER:
            self.items, self.bytes_read = self._load(), 0
        data = np.array(to_numpy(self.items[name]), order="C")
        self.bytes_read += data.nbytes
        return data


def _flattened(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, Mapping | list | tuple):
        yield name, value
        return
    for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from _flattened(inner, f"{name}.{key}" if name else str(key))


def open_pytorch(path: Path, told: Description) -> Contents:
    checkpoint, tensors, skipped = _Checkpoint(path), {}, {}
    for name, item in checkpoint.items.items():
        if not is_torch(item):
            skipped[name] = f"it is a {type(item).__name__}, not a tensor"
            continue
        if (
            str(item.layout) != "torch.strided"
            or item.is_meta
            or str(item.dtype).removeprefix("torch.") not in [row.name for row in ELEMENT_TYPES]
        ):
            skipped[name] = f"it is sparse, has no data, or has an unsupported type ({item.dtype})"
            continue
        with reading(path, "PyTorch weights"):
            if item.nbytes > item.untyped_storage().nbytes() + _MOST_BROADCAST:
                raise ValueError(f"{name!r} claims {item.nbytes} bytes, far more than the file holds for it")
            placement = place_default(check_shape(tuple(item.shape)))
            tensors[name] = StoredTensor(
                parse_dtype(item.dtype), placement, functools.partial(checkpoint.fetch, name)
            )
    return Contents(tensors, skipped=skipped)
