"""`save` and `load`."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxnpu._src.io.entry import Contents, Entry
from jaxnpu._src.io.files import open_file, write_file
from jaxnpu._src.io.hints import Hints
from jaxnpu._src.layout.arrangement import Arrangement, on_host
from jaxnpu._src.layout.dtypes import DTypeLike, parse_dtype
from jaxnpu._src.layout.formats import Format, FormatLike, parse_format
from jaxnpu._src.layout.shapes import ShapeLike, as_shape
from jaxnpu._src.layout.spelling import check_shape, parse_shape


def save(path: str | os.PathLike[str], tensors: Any) -> None:
    """Writes a dict of tensors as an ordinary safetensors file, whole or not at all.

    The file holds each storage as the device would, and its descriptor and view in the metadata.
    A path that ends in .npy or .bin takes one whole tensor, and holds only its storage.

    >>> npu.save(tmp_path / "w.safetensors", {"w": npu.ones((15, 17), format="NZ").T})
    >>> w = npu.load(tmp_path / "w.safetensors")["w"]
    >>> w.format.name, w.shape, w.strides
    ('FRACTAL_NZ', (17, 15), (1, 17))
    """
    path, entries = Path(path), {}
    for name, tensor in tensors.items() if isinstance(tensors, Mapping) else [(path.stem, tensors)]:
        if not isinstance(name, str) or isinstance(tensor, Mapping):
            raise TypeError(f"tensors must map names to tensors, got {name!r}: {type(tensor).__name__}")
        entries[name] = entry_of(tensor)
    write_file(path, Contents(entries))


def entry_of(tensor: Any) -> Entry:
    data, arrangement = on_host(tensor)
    check_shape(arrangement.storage_sizes)
    return Entry(parse_dtype(data.dtype), arrangement, lambda: data)


def load(
    path: str | os.PathLike[str],
    *,
    shape: ShapeLike | str | None = None,
    dtype: DTypeLike = None,
    format: FormatLike | None = None,
    c0: int | None = None,
) -> Any:
    """A tensor from .npy or .bin; a dict of them from safetensors (or a folder of shards), .npz or .pt.

    The keywords describe a buffer that does not describe itself, and win over msprobe's file names.
    `shape` is the logical shape. The leaves are NumPy arrays, so 64-bit data is exact with x64 off.

    >>> np.arange(256, dtype=np.float16).tofile(tmp_path / "golden.bin")
    >>> npu.load(tmp_path / "golden.bin", shape=(2, 2), dtype="fp16", format="NZ").tolist()
    [[0.0, 1.0], [16.0, 17.0]]
    """
    from jaxnpu._src.core.tensor import NpuTensor  # here, since `save` needs no JAX

    if shape is not None:
        shape = parse_shape(shape) if isinstance(shape, str) else check_shape(as_shape(shape))
    format = None if format is None else parse_format(format)
    axes = "NHWC" if format == Format.NHWC else None  # for a tensor, NHWC is a label
    contents = open_file(
        Path(path), Hints(shape, None if dtype is None else parse_dtype(dtype), format, c0, axes=axes)
    )
    if contents.skipped:
        warnings.warn(
            f"{path} also holds items that are no tensors, or cannot be read: {list(contents.skipped)[:5]}",
            stacklevel=2,
        )
    tensors = {}
    for name, entry in contents.entries.items():
        if entry.arrangement.layout and entry.arrangement.recipe.steps:
            raise ValueError(
                f"{name!r} is {entry.arrangement}, of shape {entry.arrangement.shape}, which no "
                "torch_npu tensor can be. Use jaxnpu convert --to ND, or npu.to_logical"
            )
        data = entry.fetch()
        data.flags.writeable = False
        is_plain = entry.arrangement.layout and entry.arrangement.format != Format.NHWC
        arrangement = Arrangement.plain(data.shape) if is_plain else entry.arrangement
        tensors[name] = NpuTensor._new(data, arrangement.placement)
    return tensors if contents.is_checkpoint else tensors.popitem()[1]
