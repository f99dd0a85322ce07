"""Where a tensor lay on the NPU, as torch_npu notes it in a checkpoint. The saved data is never tiled.

There are two forms (torch_npu/utils/storage.py, and csrc/framework/StorageDescHelper.cpp). One rebuilds each
tensor through a function of torch_npu's, which is given the format. The other uses PyTorch's own function,
with the descriptor spelt out in the keys of a dict, which PyTorch drops.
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


class Label(NamedTuple):
    """The first form records only `format`."""

    format: FormatLike
    origin: str | None = None
    base: str | None = None  # sizes with a slash after each

    @staticmethod
    def among(keys: Iterable[object]) -> "Label | None":
        fields = {name: value for name, _, value in (str(key).partition("/") for key in keys)}
        if "npu_format_" not in fields:
            return None
        return Label(fields["npu_format_"], fields.get("origin_format_"), fields.get("base_sizes_"))

    @staticmethod
    def keys(descriptor: Descriptor) -> dict[str, bool]:
        """The second form of a descriptor. Its storage sizes are those of the plain values that are saved."""
        base = descriptor.base_sizes
        sizes = {"base_sizes_": base, "base_strides_": row_major(base), "storage_sizes_": base}
        keys = [name + "/" + "".join(f"{size}/" for size in values) for name, values in sizes.items()]
        keys += [f"origin_format_/{descriptor.origin_format}", f"npu_format_/{descriptor.format}"]
        return dict.fromkeys(keys, True)

    def placement(self, view: View, dtype: np.dtype, stored: int) -> Placement:
        """For a view of a saved storage of `stored` elements. Raises ValueError if they do not fit."""
        layout = Layout(parse_format(self.format))
        check_tensor_layout(layout)
        base: Shape = view.shape
        if self.base is not None:
            base = check_shape(tuple(int(size) for size in self.base.split("/") if size))
        if math.prod(base) > stored:
            raise ValueError(f"its base {base} is larger than the saved storage")
        descriptor = exact_descriptor(base, layout, dtype)
        if self.origin is not None and parse_format(self.origin) in PLAIN_FORMATS:
            descriptor = descriptor._replace(origin_format=parse_format(self.origin))
        return Placement(descriptor, check_within(view, descriptor.elements))


class Rebuilder:
    """Stands in for torch_npu's function while a file loads, and keeps the formats that it is given."""

    def __init__(self) -> None:
        self.labels: dict[tuple[int, Shape], Label] = {}

    @property
    def stand_ins(self) -> list[tuple[object, str]]:
        return [(self, "torch_npu.utils.storage._rebuild_npu_tensor"), (_id, "torch_npu.npu._format.Format")]

    def __call__(self, storage: Any, offset: int, shape: Shape, strides: Shape, *rest: Any) -> Any:
        flat = require("torch", "torch").empty(0, dtype=storage.dtype).set_(storage.untyped())
        tensor = flat.as_strided(shape, strides, offset)
        if type(rest[-1]) is int:  # old files have a bool here
            self.labels[self.key(tensor)] = Label(rest[-1])
        return tensor

    @staticmethod
    def key(tensor: Any) -> tuple[int, Shape]:
        """What a tensor still has when it has been made a parameter."""
        return tensor.data_ptr(), tuple(tensor.shape)


def _id(format: int) -> int:
    return format


class _Call:
    """Stands in for any function or class that a pickle names, and only keeps its arguments."""

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        pass


class _Mapping(dict[object, object]):
    def __setstate__(self, state: object) -> None:
        pass


class _Outliner(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return _Mapping if module == "collections" else _Call

    def persistent_load(self, id: object) -> None:
        return None


def outline(path: Path) -> object:
    """A zipped checkpoint's nesting, with an inert record of each call; or None if it has no descriptors."""
    with zipfile.ZipFile(path) as archive:
        data = archive.read(next(name for name in archive.namelist() if name.endswith("/data.pkl")))
    if b"npu_format_/" not in data:
        return None
    if any(op.name == "LONG_BINPUT" and int(at or 0) > len(data) for op, at, _ in pickletools.genops(data)):
        raise ValueError("its pickle is damaged")  # the unpickler would make a table of that length
    return _Outliner(io.BytesIO(data)).load()


def label_in(call: object) -> Label | None:
    """The descriptor among the arguments of the call, in an `outline`, that rebuilds a tensor."""
    return next(filter(None, map(Label.among, _dicts(call, depth=4))), None)


def _dicts(value: object, depth: int) -> Iterator[dict[object, object]]:
    if isinstance(value, dict):
        yield value
    elif depth and isinstance(value, _Call | tuple):
        for inner in value if isinstance(value, tuple) else getattr(value, "arguments", ()):
            yield from _dicts(inner, depth - 1)
