"""Where a tensor lay on the NPU, as torch_npu notes it in a checkpoint. The saved data is never tiled.

The note is in the pickled call that rebuilds the tensor, in one of two forms (torch_npu/utils/storage.py,
and csrc/framework/StorageDescHelper.cpp). For a [15, 17] matrix in FRACTAL_NZ, they are:

    torch_npu.utils.storage._rebuild_npu_tensor(storage, offset, shape, strides, requires_grad, hooks, 29)

    torch._utils._rebuild_tensor_v2(storage, offset, shape, strides, requires_grad, hooks, {
        "base_sizes_/15/17/": True, "base_strides_/17/1/": True, "storage_sizes_/15/17/": True,
        "origin_format_/ND": True, "npu_format_/FRACTAL_NZ": True})

In the first, a `Rebuilder` takes the place of torch_npu's function, and keeps the format. In the second,
PyTorch's own function drops the keys. So `outline` reads the pickle once more, and only records its calls.
"""

import io
import math
import pickle
import pickletools
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxnpu._src.base.arrays import require
from jaxnpu._src.base.shapes import Shape, row_major
from jaxnpu._src.base.spelling import check_shape
from jaxnpu._src.formats.ids import FormatLike, parse_format
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.formats.table import PLAIN_FORMATS
from jaxnpu._src.placement.allocation import check_tensor_layout
from jaxnpu._src.placement.descriptor import Descriptor, Placement, exact_descriptor
from jaxnpu._src.views.view import View, check_within

_MAX_DEPTH = 4  # of the keys within a call, which nests others where a parameter wraps a tensor


class Label(NamedTuple):
    """torch_npu's note on one tensor.

    Attributes:
      format: the format that the tensor had. The first form records only this.
      origin: its origin format.
      base: its base sizes, with a slash after each.
    """

    format: FormatLike
    origin: str | None = None
    base: str | None = None

    @staticmethod
    def among(keys: Iterable[object]) -> "Label | None":
        """Reads the second form from the keys of a dict, or gives None if they are no label."""
        fields = {}
        for key in keys:
            name, _, value = str(key).partition("/")
            fields[name] = value
        if "npu_format_" not in fields:
            return None
        return Label(fields["npu_format_"], fields.get("origin_format_"), fields.get("base_sizes_"))

    @staticmethod
    def keys(descriptor: Descriptor) -> dict[str, bool]:
        """Spells a descriptor in the second form. The storage sizes are those of the plain values saved."""
        base = descriptor.base_sizes
        keys = [
            f"base_sizes_/{_with_slashes(base)}",
            f"base_strides_/{_with_slashes(row_major(base))}",
            f"storage_sizes_/{_with_slashes(base)}",
            f"origin_format_/{descriptor.origin_format}",
            f"npu_format_/{descriptor.format}",
        ]
        return dict.fromkeys(keys, True)

    def placement(self, view: View, dtype: np.dtype, stored: int) -> Placement:
        """Places a view of a saved storage of `stored` elements. Raises ValueError if they do not fit."""
        layout = Layout(parse_format(self.format))
        check_tensor_layout(layout)
        base = view.shape
        if self.base is not None:
            base = check_shape(tuple(int(size) for size in self.base.split("/") if size))
        if math.prod(base) > stored:
            raise ValueError(f"its base {base} is larger than the saved storage")
        descriptor = exact_descriptor(base, layout, dtype)
        if self.origin is not None and parse_format(self.origin) in PLAIN_FORMATS:
            descriptor = descriptor._replace(origin_format=parse_format(self.origin))
        return Placement(descriptor, check_within(view, descriptor.elements))


def _with_slashes(sizes: Shape) -> str:
    return "".join(f"{size}/" for size in sizes)


class Rebuilder:
    """Stands in for torch_npu's function while a file loads, and keeps the formats that it is given."""

    def __init__(self) -> None:
        self._labels: dict[tuple[int, Shape], Label] = {}

    @property
    def stand_ins(self) -> list[tuple[object, str]]:
        """Each stand-in with the name that it takes, as `torch.serialization.safe_globals` wants them."""
        return [
            (self, "torch_npu.utils.storage._rebuild_npu_tensor"),
            (_format_id, "torch_npu.npu._format.Format"),
        ]

    def __call__(self, storage: Any, offset: int, shape: Shape, strides: Shape, *rest: Any) -> Any:
        flat = require("torch", "torch").empty(0, dtype=storage.dtype).set_(storage.untyped())
        tensor = flat.as_strided(shape, strides, offset)
        format = rest[-1]
        if type(format) is int:  # old files have a bool here
            self._labels[_identity(tensor)] = Label(format)
        return tensor

    def label_of(self, tensor: Any) -> Label | None:
        return self._labels.get(_identity(tensor))


def _identity(tensor: Any) -> tuple[int, Shape]:
    """Identifies a tensor by its address and shape, which it keeps when the loader makes it a parameter."""
    return tensor.data_ptr(), tuple(tensor.shape)


def _format_id(id: int) -> int:
    """Stands in for torch_npu's enum of formats, which is pickled as a call with the id."""
    return id


class _Call:
    """Stands in for any function or class that a pickle names, and only keeps its arguments."""

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        pass


class _Mapping(dict[object, object]):
    """Stands in for an OrderedDict. It ignores the state, such as the `_metadata` of a state_dict."""

    def __setstate__(self, state: object) -> None:
        pass


class _Outliner(pickle.Unpickler):
    """Unpickles without importing or calling anything that the pickle names, and without its storages."""

    def find_class(self, module: str, name: str) -> type:
        return _Mapping if module == "collections" else _Call

    def persistent_load(self, id: object) -> None:
        return None


def outline(path: Path) -> object:
    """Reads a zipped checkpoint's nesting, with a `_Call` for each tensor, or None if no keys are labels."""
    with zipfile.ZipFile(path) as archive:
        member = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        data = archive.read(member)
    if b"npu_format_/" not in data:
        return None
    for opcode, argument, _ in pickletools.genops(data):
        # This stores an object at an index of the memo, for which the unpickler makes a table of that length.
        if opcode.name == "LONG_BINPUT" and int(argument or 0) > len(data):
            raise ValueError("its pickle is damaged")
    return _Outliner(io.BytesIO(data)).load()


def label_in(call: object) -> Label | None:
    """Finds the label among the arguments of the call, in an `outline`, that rebuilds a tensor."""
    for keys in _dicts_in(call, _MAX_DEPTH):
        label = Label.among(keys)
        if label is not None:
            return label
    return None


def _dicts_in(value: object, depth: int) -> Iterator[dict[object, object]]:
    """Yields the dicts that are nested in calls and tuples, down to `depth`."""
    if isinstance(value, dict):
        yield value
    elif depth and isinstance(value, _Call | tuple):
        # A pickle can make an object without its `__init__`, and such a call has no arguments.
        arguments = value if isinstance(value, tuple) else getattr(value, "arguments", ())
        for argument in arguments:
            yield from _dicts_in(argument, depth - 1)
