"""PyTorch's checkpoints, through its loader for weights only.

A checkpoint is a zip archive, which is mapped into memory:

    {name}/data.pkl    a pickle of the nested dicts and lists. A tensor is a call that rebuilds it from the
                       key of a storage, an offset, a shape and strides
    {name}/data/{key}  the bytes of one storage, which several tensors may share

An old one is a row of pickles followed by the storages, and is read whole. torch_npu writes the same files,
and notes each tensor's format in its call: see torch_npu_labels.py.
"""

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
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.base.spelling import check_shape
from jaxnpu._src.formats.executor import run
from jaxnpu._src.io.contents import FROM_PYTORCH, Contents, StoredTensor, UnreadableError, check_expansion
from jaxnpu._src.io.description import Description
from jaxnpu._src.io.inputs import ZIP_MAGIC, first_bytes, reading
from jaxnpu._src.io.kinds.pickled_arrays import NUMPY_STAND_INS, PickledArray
from jaxnpu._src.io.kinds.torch_npu_labels import Label, Rebuilder, label_in, outline
from jaxnpu._src.placement.allocation import place_default
from jaxnpu._src.placement.descriptor import Descriptor
from jaxnpu._src.views.view import View

_TorchTensor = Any  # PyTorch is optional, and is imported only once a checkpoint is opened

_KIND = "PyTorch weights"
_OLD_MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)  # the first pickle of an unzipped checkpoint
_PAIRS_OF_FP4 = "torch.float4_e2m1fn_x2"
_REMAP_AFTER = 128 << 20  # bytes


class _Checkpoint:
    """The items of a mapped file. It is mapped anew now and then, to let go of the pages that were read.

    Attributes:
      items: each leaf of the file's nesting, by its keys joined with dots.
      labels: what torch_npu noted of each dense tensor, if anything.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._is_zipped = first_bytes(path).startswith(ZIP_MAGIC)
        self._bytes_read = 0  # since the file was last mapped

        rebuilder = Rebuilder()
        self.items = self._load(rebuilder)
        # An address in the first mapping identifies a storage, even after the file is mapped anew.
        self._storage_ids = {
            name: item.untyped_storage().data_ptr() for name, item in self.items.items() if _is_dense(item)
        }
        self.labels = self._find_labels(rebuilder)
        # The storages that were fetched and are still in use, by their id, descriptor and type.
        self._storages = weakref.WeakValueDictionary[tuple[int, Descriptor, object], np.ndarray]()

    def _load(self, rebuilder: Rebuilder) -> dict[str, Any]:
        torch = require("torch", "torch")
        stand_ins = torch.serialization.safe_globals([*NUMPY_STAND_INS, *rebuilder.stand_ins])
        with stand_ins, warnings.catch_warnings(action="ignore"):
            try:
                loaded = torch.load(self._path, "cpu", weights_only=True, mmap=self._is_zipped)
            except pickle.UnpicklingError as error:
                refused = re.search(r"GLOBAL (\S+)", str(error))
                which = f" ({refused[1]})" if refused else ""
                raise ValueError(
                    f"it is damaged, or holds more than weights{which}. Other objects are never unpickled: "
                    "save a state_dict instead"
                ) from None
        return _leaves_by_name(loaded, root=self._path.stem)

    def _find_labels(self, rebuilder: Rebuilder) -> dict[str, Label | None]:
        """Looks for each dense tensor's label: in the keys of its call, or else with the rebuilder."""
        calls = outline(self._path) if self._is_zipped else None
        calls_by_name = _leaves_by_name(calls, root=self._path.stem)
        return {
            name: label_in(calls_by_name.get(name)) or rebuilder.label_of(self.items[name])
            for name in self._storage_ids
        }

    def _tensor_to_read(self, name: str, nbytes: int) -> _TorchTensor:
        """Gives a tensor of which `nbytes` are about to be read, from a new mapping if it is time for one."""
        if self._is_zipped and self._bytes_read > _REMAP_AFTER:
            with reading(self._path, _KIND):
                self.items = self._load(Rebuilder())
            self._bytes_read = 0
        self._bytes_read += nbytes
        return self.items[name]

    def fetch_values(self, name: str) -> np.ndarray:
        """Copies the values of a tensor out of the file."""
        tensor = self._tensor_to_read(name, self.items[name].nbytes)
        if not _holds_pairs(tensor):
            return np.array(to_numpy(tensor), order="C")
        pairs = to_numpy(tensor.view(require("torch", "torch").uint8))
        return from_bytes(pairs.ravel(), _parse_type(tensor.dtype), _values_shape(tensor))

    def fetch_storage(self, name: str, descriptor: Descriptor) -> np.ndarray:
        """Gives a tensor's whole storage as a device would hold it. Views of one storage share the array."""
        key = (self._storage_ids[name], descriptor, self.items[name].dtype)
        storage = self._storages.get(key)
        if storage is None:
            tensor = self._tensor_to_read(name, descriptor.elements * self.items[name].itemsize)
            flat = tensor.detach().as_strided((descriptor.elements,), (1,), 0)
            base = np.array(to_numpy(flat)).reshape(descriptor.base_sizes)
            storage = run(descriptor.recipe(), base)
            self._storages[key] = storage
        return storage


def is_checkpoint(start: bytes) -> bool:
    return start.startswith(_OLD_MAGIC) or (start.startswith(ZIP_MAGIC) and b"/data.pkl" in start)


def open_pytorch(path: Path, told: Description) -> Contents:
    contents = Contents({}, metadata=dict(FROM_PYTORCH))
    with reading(path, _KIND):
        checkpoint = _Checkpoint(path)
        for name, item in checkpoint.items.items():
            try:
                if is_torch(item):
                    _add_tensor(contents, checkpoint, name)
                elif isinstance(item, PickledArray):
                    _add_array(contents, name, item.values)
                elif isinstance(item, np.ndarray | np.generic):
                    _add_array(contents, name, item)
                elif hasattr(item, "untyped"):
                    raise UnreadableError("it is a bare storage, with no shape")
                else:
                    contents.others[name] = item
            except UnreadableError as error:
                contents.skipped[name] = str(error)
    return contents


def _add_array(contents: Contents, name: str, values: np.ndarray | np.generic | None) -> None:
    """Adds one of NumPy's arrays or scalars. `values` is None for one that its stand-in did not rebuild."""
    if values is None:
        raise UnreadableError("it is a NumPy array of objects, dates or records")
    if values.dtype.kind in "SU":
        contents.others[name] = values.tolist()
        return
    array = np.asarray(values)
    dtype = _parse_type(array.dtype)
    fetch = functools.partial(np.array, array, dtype, order="C")
    contents.tensors[name] = StoredTensor(dtype, place_default(array.shape), fetch)


def _add_tensor(contents: Contents, checkpoint: _Checkpoint, name: str) -> None:
    """Adds one of PyTorch's tensors, in the format of its label if it has one that fits."""
    tensor = checkpoint.items[name]
    if not _is_dense(tensor):
        raise UnreadableError("it is sparse or nested; save it as a dense tensor")
    if tensor.is_meta:
        raise UnreadableError("it is on the meta device, and has no data")
    dtype = _parse_type(tensor.dtype)
    check_expansion(tensor.nbytes, tensor.untyped_storage().nbytes())
    check_shape(tuple(tensor.shape))

    label = checkpoint.labels.get(name)
    if label is not None:
        try:
            contents.tensors[name] = _as_labelled(checkpoint, name, label, dtype)
            return
        except ValueError as error:
            contents.notes[name] = f"its values are read, but not its format {label.format}, since {error}"
    fetch = functools.partial(checkpoint.fetch_values, name)
    contents.tensors[name] = StoredTensor(dtype, place_default(_values_shape(tensor)), fetch)


def _as_labelled(checkpoint: _Checkpoint, name: str, label: Label, dtype: np.dtype) -> StoredTensor:
    """Gives a tensor as the device had it. Raises ValueError if its label does not fit."""
    tensor = checkpoint.items[name]
    view = View(tuple(tensor.shape), tensor.stride(), tensor.storage_offset())
    if _values_shape(tensor) != view.shape or tensor.is_conj() or tensor.is_neg():
        raise ValueError("its values are not its storage's elements")

    is_part_of_storage = view.offset != 0 or view.span != view.size
    if label.base is None and is_part_of_storage:
        # The shape of the rest of the storage is not recorded, so this part becomes a whole tensor.
        placement = label.placement(View.whole(view.shape), dtype, view.size)
    else:
        placement = label.placement(view, dtype, tensor.untyped_storage().nbytes() // dtype.itemsize)

    def fetch() -> np.ndarray:
        if placement.view == view:
            return checkpoint.fetch_storage(name, placement.descriptor)
        return run(placement.descriptor.recipe(), checkpoint.fetch_values(name))

    return StoredTensor(dtype, placement, fetch, is_label=True)


def _parse_type(dtype: object) -> np.dtype:
    """Reads a type of PyTorch's or of NumPy's."""
    try:
        return parse_dtype("float4_e2m1fn" if str(dtype) == _PAIRS_OF_FP4 else dtype)
    except TypeError:
        raise UnreadableError(f"its type, {dtype}, is not supported") from None


def _holds_pairs(tensor: _TorchTensor) -> bool:
    """Whether each of what PyTorch counts as an element is two four-bit values."""
    return str(tensor.dtype) == _PAIRS_OF_FP4


def _values_shape(tensor: _TorchTensor) -> Shape:
    """Gives a tensor's shape, counted in single values even if it holds pairs."""
    shape = tuple(tensor.shape)
    if not _holds_pairs(tensor):
        return shape
    *leading, pairs = shape or (1,)
    return (*leading, 2 * pairs)


def _is_dense(item: Any) -> bool:
    return is_torch(item) and str(item.layout) == "torch.strided" and not item.is_nested


def _leaves_by_name(nesting: object, *, root: str) -> dict[str, Any]:
    """Names each leaf by its keys, joined with dots. A nesting that is itself a leaf is named `root`."""
    if not isinstance(nesting, Mapping | list | tuple):
        return {root: nesting}
    leaves = list(_leaves(nesting, ""))
    by_name = dict(leaves)
    if len(by_name) < len(leaves):
        raise ValueError("two of its nested keys give one name when joined with dots")
    return by_name


def _leaves(value: object, name: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, Mapping | list | tuple):
        yield name, value
        return
    children = value.items() if isinstance(value, Mapping) else enumerate(value)
    for key, child in children:
        yield from _leaves(child, f"{name}.{key}" if name else str(key))
