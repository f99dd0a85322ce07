"""`save` and `load`."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from jaxnpu._src.base.arrays import ArrayLike
from jaxnpu._src.base.dtypes import DTypeLike, parse_dtype
from jaxnpu._src.base.shapes import ShapeLike
from jaxnpu._src.base.spelling import check_shape
from jaxnpu._src.formats.ids import FormatLike
from jaxnpu._src.io.contents import Contents, StoredTensor
from jaxnpu._src.io.description import Description, told_layout
from jaxnpu._src.io.readers import open_file
from jaxnpu._src.io.writers import write_file
from jaxnpu._src.placement.allocation import as_tensor_placement
from jaxnpu._src.placement.buffers import on_host

if TYPE_CHECKING:
    from jaxnpu._src.core.tensor import NpuTensor


def save(path: str | os.PathLike[str], tensors: Mapping[str, ArrayLike] | ArrayLike) -> None:
    """Writes a dict of tensors as an ordinary safetensors file, whole or not at all.

    The file holds each storage as the device would, and its descriptor and view in the metadata.
    A path that ends in .npy or .bin takes one whole tensor, and holds only its storage.

    Args:
      path: a file that ends in .safetensors, .npy or .bin.
      tensors: tensors or arrays by name, or a single one.

    Raises:
      ValueError: if that kind of file cannot hold them.
      TypeError: if a name is no string, or a value is no array.
      OSError: if the file cannot be written.

    >>> npu.save(tmp_path / "w.safetensors", {"w": npu.ones((15, 17), format="NZ").T})
    >>> w = npu.load(tmp_path / "w.safetensors")["w"]
    >>> w.format.name, w.shape, w.strides
    ('FRACTAL_NZ', (17, 15), (1, 17))
    """
    path, stored = Path(path), {}
    for name, tensor in tensors.items() if isinstance(tensors, Mapping) else [(path.stem, tensors)]:
        if not isinstance(name, str) or isinstance(tensor, Mapping):
            raise TypeError(f"tensors must map names to tensors, got {name!r}: {type(tensor).__name__}")
        stored[name] = _stored(tensor)
    write_file(path, Contents(stored))


def _stored(tensor: ArrayLike) -> StoredTensor:
    data, placement = on_host(tensor)
    check_shape(placement.descriptor.storage_sizes)
    return StoredTensor(parse_dtype(data.dtype), placement, lambda: data)


def load(
    path: str | os.PathLike[str],
    *,
    shape: ShapeLike | str | None = None,
    dtype: DTypeLike | None = None,
    format: FormatLike | None = None,
    c0: int | None = None,
) -> "NpuTensor | dict[str, NpuTensor]":
    """Reads the tensors of a file, or of a folder of shards.

    The keywords describe a buffer that does not describe itself, and win over msprobe's file names.
    The leaves are NumPy arrays, so 64-bit data is exact with x64 off.

    Args:
      path: the file or folder.
      shape: the logical shape.
      dtype: the element type.
      format: the format that the data is in.
      c0: the innermost block, where a flat buffer leaves it open.

    Returns:
      A tensor from .npy or .bin. From a kind of file that names its tensors, a dict of them.

    Raises:
      ValueError: if the file is damaged, of an unknown kind, or at odds with the keywords.
      OSError: if it cannot be opened.

    >>> np.arange(256, dtype=np.float16).tofile(tmp_path / "golden.bin")
    >>> npu.load(tmp_path / "golden.bin", shape=(2, 2), dtype="fp16", format="NZ").tolist()
    [[0.0, 1.0], [16.0, 17.0]]
    """
    from jaxnpu._src.core.interface import from_storage  # here, since `save` needs no JAX

    contents = open_file(Path(path), Description.parse(shape, dtype, told_layout(format, c0).as_label()))
    if contents.skipped:
        warnings.warn(
            f"{path} also holds items that are no tensors, or cannot be read: {list(contents.skipped)[:5]}",
            stacklevel=2,
        )
    tensors = {}
    for name, tensor in contents.tensors.items():
        if (placement := as_tensor_placement(tensor.placement)) is None:
            raise ValueError(
                f"{name!r} is {tensor.placement.descriptor.layout}, of shape {tensor.shape}, which no "
                "torch_npu tensor can be. Use jaxnpu convert --to ND, or npu.to_logical"
            )
        data = tensor.fetch()
        data.flags.writeable = False
        tensors[name] = from_storage(data, placement)
    return tensors if contents.is_checkpoint else tensors.popitem()[1]
