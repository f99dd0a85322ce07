"""PyTorch's checkpoints, through its loader for weights only."""

import functools
import pickle
import re
import warnings
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxnpu._src.base.arrays import is_torch, require, to_numpy
from jaxnpu._src.base.dtypes import parse_dtype
from jaxnpu._src.base.memory import from_bytes
from jaxnpu._src.base.spelling import check_shape
from jaxnpu._src.formats.executor import run
from jaxnpu._src.io.contents import (
    FROM_PYTORCH,
    Contents,
    StoredTensor,
    UnreadableError,
    check_expansion,
    reading,
)
from jaxnpu._src.io.description import Description
from jaxnpu._src.io.inputs import first_bytes
from jaxnpu._src.io.kinds.pickled_arrays import NUMPY_STAND_INS, PickledArray
from jaxnpu._src.io.kinds.torch_npu_labels import Label, Rebuilder, label_in, outline
from jaxnpu._src.placement.allocation import place_default
from jaxnpu._src.placement.descriptor import Descriptor, Placement
from jaxnpu._src.views.view import View

_ZIP_MAGIC = b"PK\x03\x04"
_OLD_MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)
_PAIRS_OF_FP4 = "torch.float4_e2m1fn_x2"
_REMAP_AFTER = 128 << 20  # bytes


def is_checkpoint(start: bytes) -> bool:
    return start.startswith(_OLD_MAGIC) or (start.startswith(_ZIP_MAGIC) and b"/data.pkl" in start)


def open_pytorch(path: Path, told: Description) -> Contents:
    contents = Contents({}, metadata=dict(FROM_PYTORCH))
    with reading(path, "PyTorch weights"):
        checkpoint = _Checkpoint(path)
        labels = checkpoint.labels()
        for name, item in checkpoint.items.items():
            values = item.values if isinstance(item, PickledArray) else item
            try:
                if is_torch(item):
                    contents.tensors[name] = _tensor(checkpoint, name, labels.get(name), contents.notes)
                elif isinstance(values, np.ndarray | np.generic):
                    if values.dtype.kind in "SU":
                        contents.others[name] = values.tolist()
                    else:
                        contents.tensors[name] = _array(np.asarray(values))
                elif isinstance(item, PickledArray):
                    raise UnreadableError("it is a NumPy array of objects, dates or records")
                elif hasattr(item, "untyped"):
                    raise UnreadableError("it is a bare storage, with no shape")
                else:
                    contents.others[name] = item
            except UnreadableError as error:
                contents.skipped[name] = str(error)
    return contents


def _array(values: np.ndarray) -> StoredTensor:
    dtype = _type(values.dtype)
    return StoredTensor(dtype, place_default(values.shape), lambda: np.array(values, dtype, order="C"))


def _type(dtype: object) -> np.dtype:
    try:
        return parse_dtype("float4_e2m1fn" if str(dtype) == _PAIRS_OF_FP4 else dtype)
    except TypeError:
        raise UnreadableError(f"its type, {dtype}, is not supported") from None


def _tensor(checkpoint: "_Checkpoint", name: str, label: Label | None, notes: dict[str, str]) -> StoredTensor:
    item = checkpoint.items[name]
    if str(item.layout) != "torch.strided" or item.is_nested:
        raise UnreadableError("it is sparse or nested; save it as a dense tensor")
    if item.is_meta:
        raise UnreadableError("it is on the meta device, and has no data")
    dtype, stored = _type(item.dtype), item.untyped_storage().nbytes()
    check_expansion(item.nbytes, stored)
    view = View(check_shape(tuple(item.shape)), item.stride(), item.storage_offset())
    shape = _values_shape(item)
    if label is not None:
        try:
            if shape != view.shape or item.is_conj() or item.is_neg():
                raise ValueError("its values are not its storage's elements")
            placement = _labelled(label, view, dtype, stored // dtype.itemsize)
        except ValueError as error:
            notes[name] = f"its values are read, but not its format {label.format}, since {error}"
        else:
            if placement.view == view:
                fetch = functools.partial(checkpoint.fetch_storage, name, placement.descriptor)
                return StoredTensor(dtype, placement, fetch, is_label=True)
            recipe = placement.descriptor.recipe()
            return StoredTensor(dtype, placement, lambda: run(recipe, checkpoint.fetch(name)), is_label=True)
    return StoredTensor(dtype, place_default(shape), functools.partial(checkpoint.fetch, name))


def _labelled(label: Label, view: View, dtype: np.dtype, stored: int) -> Placement:
    """Where no base is recorded, a view that is only a part of its storage becomes a whole tensor."""
    if label.base is None and (view.offset or view.span != view.size):
        return label.placement(View.whole(view.shape), dtype, view.size)
    return label.placement(view, dtype, stored)


def _values_shape(item: Any) -> tuple[int, ...]:
    """PyTorch counts pairs of four-bit values."""
    shape = tuple(item.shape)
    return (*shape[:-1], 2 * (shape or (1,))[-1]) if str(item.dtype) == _PAIRS_OF_FP4 else shape


class _Checkpoint:
    """The items of a mapped file. It is mapped anew now and then, to let go of the pages that were read."""

    def __init__(self, path: Path) -> None:
        self.path, self.is_zipped, self.bytes_read = path, first_bytes(path).startswith(_ZIP_MAGIC), 0
        self.rebuilder = Rebuilder()
        self.items = self._load(self.rebuilder)
        self.storage_ids = {
            name: item.untyped_storage().data_ptr() for name, item in self.items.items() if _is_dense(item)
        }
        self.storages = weakref.WeakValueDictionary[tuple[int, Descriptor, object], np.ndarray]()

    def _load(self, rebuilder: Rebuilder) -> dict[str, Any]:
        torch = require("torch", "torch")
        stand_ins = torch.serialization.safe_globals([*NUMPY_STAND_INS, *rebuilder.stand_ins])
        with stand_ins, warnings.catch_warnings(action="ignore"):
            try:
                return self._named(torch.load(self.path, "cpu", weights_only=True, mmap=self.is_zipped))
            except pickle.UnpicklingError as error:
                named = re.search(r"GLOBAL (\S+)", str(error))
                raise ValueError(
                    f"it is damaged, or holds more than weights{f' ({named[1]})' if named else ''}. Other "
                    "objects are never unpickled: save a state_dict instead"
                ) from None

    def _named(self, loaded: object) -> dict[str, Any]:
        is_nested = isinstance(loaded, Mapping | list | tuple)
        pairs = list(_flattened(loaded, "")) if is_nested else [(self.path.stem, loaded)]
        if len(items := dict(pairs)) < len(pairs):
            raise ValueError("two of its nested keys give one name when joined with dots")
        return items

    def labels(self) -> dict[str, Label | None]:
        """What torch_npu noted of each tensor."""
        calls = outline(self.path) if self.is_zipped else None
        found = {name: label_in(call) for name, call in self._named(calls).items()}
        return {
            name: found.get(name) or self.rebuilder.labels.get(Rebuilder.key(self.items[name]))
            for name in self.storage_ids
        }

    def _item(self, name: str, nbytes: int) -> Any:
        if self.is_zipped and self.bytes_read > _REMAP_AFTER:
            with reading(self.path, "PyTorch weights"):
                self.items, self.bytes_read = self._load(Rebuilder()), 0
        self.bytes_read += nbytes
        return self.items[name]

    def fetch(self, name: str) -> np.ndarray:
        """The values of a tensor."""
        item = self._item(name, self.items[name].nbytes)
        if str(item.dtype) != _PAIRS_OF_FP4:
            return np.array(to_numpy(item), order="C")
        pairs = to_numpy(item.view(require("torch", "torch").uint8))
        return from_bytes(pairs.ravel(), _type(item.dtype), _values_shape(item))

    def fetch_storage(self, name: str, descriptor: Descriptor) -> np.ndarray:
        """The whole storage as a device would hold it. Views of one storage share it."""
        key = self.storage_ids[name], descriptor, self.items[name].dtype
        if (data := self.storages.get(key)) is None:
            item = self._item(name, descriptor.elements * self.items[name].itemsize)
            base = np.array(to_numpy(item.detach().as_strided((descriptor.elements,), (1,), 0)))
            data = self.storages[key] = run(descriptor.recipe(), base.reshape(descriptor.base_sizes))
        return data


def _is_dense(item: Any) -> bool:
    return is_torch(item) and str(item.layout) == "torch.strided" and not item.is_nested


def _flattened(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, Mapping | list | tuple):
        yield name, value
        return
    for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from _flattened(inner, f"{name}.{key}" if name else str(key))
