"""The public `save` and `load`, between trees of tensors and the contents of files."""

import os
import reprlib
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np

from jaxnpu._src.base.arrays import ArrayLike, is_torch
from jaxnpu._src.base.dtypes import DTypeLike, parse_dtype
from jaxnpu._src.base.shapes import ShapeLike
from jaxnpu._src.formats.ids import FormatLike
from jaxnpu._src.io.contents import FROM_PYTORCH, Contents, StoredTensor, some_of
from jaxnpu._src.io.description import Description, told_layout
from jaxnpu._src.io.readers import open_file
from jaxnpu._src.io.writers import write_file
from jaxnpu._src.placement.allocation import as_tensor_placement, place_default
from jaxnpu._src.placement.buffers import on_host

if TYPE_CHECKING:
    from jaxnpu._src.core.tensor import NpuTensor

_Tree = TypeVar("_Tree")


def save(path: str | os.PathLike[str], tensors: Any) -> None:
    """Writes a tree of tensors as an ordinary safetensors file, whole or not at all.

    The file holds each storage as the device would, and its descriptor and view in the metadata.
    A path that ends in .npy or .bin takes one whole tensor, and holds only its storage.

    Args:
      path: a file that ends in .safetensors, .npy or .bin.
      tensors: a tensor or an array, or any pytree of them, such as parameters with an optimiser's state. A
        leaf's name is its keys, joined by dots. A list of numbers is one array.

    Raises:
      ValueError: if that kind of file cannot hold them, or two names coincide.
      TypeError: if a leaf is no array, number or function.
      OSError: if the file cannot be written.

    >>> npu.save(tmp_path / "w.safetensors", {"w": npu.ones((15, 17), format="NZ").T})
    >>> w = npu.load(tmp_path / "w.safetensors")["w"]
    >>> w.format.name, w.shape, w.strides
    ('FRACTAL_NZ', (17, 15), (1, 17))
    """
    path = Path(path)
    stored: dict[str, StoredTensor] = {}
    metadata: dict[str, str] = {}
    for name, tensor in _named_leaves(tensors, root=path.stem):
        if name in stored:
            raise ValueError(f"two leaves of the tree would both be named {name!r}; rename a key")
        stored[name] = _as_stored(tensor, name)
        if is_torch(tensor):
            metadata |= FROM_PYTORCH
    write_file(path, Contents(stored, metadata=metadata))


def _named_leaves(tree: Any, *, root: str) -> list[tuple[str, Any]]:
    """Lists what there is to save in a tree, by name. A tree that is itself a leaf is named `root`."""
    is_mapping = isinstance(tree, Mapping)
    items = list(tree.items()) if is_mapping else [(root, tree)]
    for name, _ in items:
        if not isinstance(name, str):
            raise TypeError(f"the keys of tensors must be names, got {name!r}")
    if all(isinstance(item, np.ndarray) or is_torch(item) for _, item in items):
        return items
    from jaxnpu._src.core.named_leaves import named_leaves  # here, since host arrays need no JAX

    # JAX sorts the keys of a dict. One key at a time keeps the caller's order.
    subtrees = [{name: item} for name, item in items] if is_mapping else [tree]
    leaves = [leaf for subtree in subtrees for leaf in named_leaves(subtree, root)]
    # With nothing to save, the error that follows names what was there instead.
    return leaves or items


def _as_stored(tensor: ArrayLike, name: str) -> StoredTensor:
    data, placement = on_host(tensor, repr(name))
    return StoredTensor(parse_dtype(data.dtype), placement, lambda: data)


@overload
def load(
    path: str | os.PathLike[str],
    *,
    shape: ShapeLike | str | None = None,
    dtype: DTypeLike | None = None,
    format: FormatLike | None = None,
    c0: int | None = None,
    axes: str | None = None,
) -> "NpuTensor | dict[str, NpuTensor]": ...
@overload
def load(path: str | os.PathLike[str], *, like: _Tree) -> _Tree: ...
def load(
    path: str | os.PathLike[str],
    *,
    shape: ShapeLike | str | None = None,
    dtype: DTypeLike | None = None,
    format: FormatLike | None = None,
    c0: int | None = None,
    axes: str | None = None,
    like: Any = None,
) -> Any:
    """Reads the tensors of a file, or of a folder of shards.

    The keywords describe a buffer that does not describe itself, and win over msprobe's file names.
    The leaves are NumPy arrays, so 64-bit data is exact with x64 off.

    Args:
      path: the file or folder.
      shape: the logical shape.
      dtype: the element type.
      format: the format that the data is in.
      c0: the innermost block, where a flat buffer leaves it open.
      axes: what the logical axes mean, such as "NHWC", where a tiled buffer or a dump leaves it open.
      like: a tree such as was saved, or its `jax.eval_shape`. The result has its structure, and each leaf its
        library, format and sharding.

    Returns:
      A tensor from .npy, .bin, text or an ATB file. From a checkpoint, a dict of them, and from an operator
      dump one with the keys "input.0", "output.0" and so on. A warning names whatever is left out.

    Raises:
      ValueError: if the file is damaged, of an unknown kind, or at odds with the keywords; if it lacks a
        leaf of `like`, or has it in another shape or type.
      OSError: if it cannot be opened.

    >>> np.arange(256, dtype=np.float16).tofile(tmp_path / "golden.bin")
    >>> npu.load(tmp_path / "golden.bin", shape=(2, 2), dtype="fp16", format="NZ").tolist()
    [[0.0, 1.0], [16.0, 17.0]]
    """
    from jaxnpu._src.core.interface import from_storage  # here, since `save` needs no JAX
    from jaxnpu._src.core.named_leaves import into_tree

    told = Description.parse(shape, dtype, told_layout(format, c0=c0, axes=axes).as_label())
    contents = open_file(Path(path), told)
    notes = _notes_on(contents)

    tensors: dict[str, NpuTensor] = {}
    for name, tensor in contents.tensors.items():
        placement = as_tensor_placement(tensor.placement)
        if placement is not None:
            data = tensor.fetch()
        else:
            layout = tensor.placement.descriptor.layout
            problem = f"{name!r} is {layout}, of shape {tensor.shape}, which no torch_npu tensor can be"
            # What a device wrote, or the caller described with its groups, is still of use as plain values.
            if tensor.header is None and told.layout.groups == 1:
                raise ValueError(f"{problem}. Use jaxnpu convert --to ND, or npu.to_logical")
            notes.append(f"{problem}, so its values are given in a plain format")
            data = np.asarray(tensor.read().values(), order="C")
            placement = place_default(tensor.shape)
        data.flags.writeable = False  # tensors are immutable, and views of one storage may share this array
        tensors[name] = from_storage(data, placement)

    loaded = tensors if contents.is_checkpoint else next(iter(tensors.values()))
    if like is not None:
        try:
            loaded, unused = into_tree(tensors, like, Path(path).stem)
        except ValueError as error:
            raise ValueError("; ".join([f"cannot load {path} into like: {error}", *notes])) from None
        if unused:
            notes.append(f"like has no place for {len(unused)} tensors: {reprlib.repr(unused)}")
    if notes:
        warnings.warn(f"in {path}, " + "; ".join(notes), stacklevel=2)
    return loaded


def _notes_on(contents: Contents) -> list[str]:
    """Lists what a reader left out or remarked on, for the warning of `load`."""
    notes = [f"{name!r} is left out: {reason}" for name, reason in contents.skipped.items()]
    notes += [f"{name!r}: {note}" for name, note in contents.notes.items()]
    if contents.others:
        names = some_of([repr(name) for name in contents.others])
        notes.append(f"these items are no tensors, and are left out: {names}")
    return notes
