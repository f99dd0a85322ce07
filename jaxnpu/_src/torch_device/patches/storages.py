"""Storage objects on the device, and checkpoints, which hold logical values and a note of the format."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch

from jaxnpu._src.io.kinds.torch_npu_labels import Label
from jaxnpu._src.torch_device import memory
from jaxnpu._src.torch_device.kernels import resize_storage
from jaxnpu._src.torch_device.memory import Cell, cell_of, is_npu, on_cpu
from jaxnpu._src.torch_device.moves import as_device_errors
from jaxnpu._src.torch_device.patches.wrapping import wrap
from jaxnpu._src.views.view import View

Storage: TypeAlias = torch.UntypedStorage


def _new(cls: type, *args: Any, **kwargs: Any) -> Storage:
    device = kwargs.get("device")
    if device is None or (device := torch.device(device)).type != "npu":
        return torch._C.StorageBase.__new__(cls, *args, **kwargs)
    memory.check_index(device)
    return memory.on_device(Cell(Storage(*args), None, torch.uint8))


def _on_device(name: str, method: Callable[..., Any]) -> None:
    def either(original: Callable[..., Any], storage: Storage, *args: Any, **kwargs: Any) -> Any:
        return (method if storage.device.type == "npu" else original)(storage, *args, **kwargs)

    wrap(Storage, name, either)


def _resize(storage: Storage, nbytes: int) -> Storage:
    resize_storage(storage, nbytes)
    return storage


def _clone(storage: Storage) -> Storage:
    cell = cell_of(storage)
    return memory.on_device(Cell(cell.host.clone(), cell.descriptor, cell.dtype))


def _to(original: Callable[..., Storage], storage: Storage, *args: Any, **kwargs: Any) -> Storage:
    """A checkpoint's storage is left for its tensor to shape, though the copy described it as bytes."""
    if (moved := original(storage, *args, **kwargs)) is not storage and moved.device.type == "npu":
        cell_of(moved).descriptor = None
    return moved


def _set_from_file(storage: Storage, *args: Any) -> Storage:
    """The old kind of checkpoint fills a storage only after its tensors, and so its format, are rebuilt."""
    cell = cell_of(storage)
    values = Storage(getattr(storage, "saved_nbytes", storage.nbytes()))._set_from_file(*args)
    if cell.is_tiled:
        cell.tile(values)
    else:
        shared = View.whole((min(values.nbytes(), storage.nbytes()),))
        on_cpu(cell.host, torch.uint8, shared).copy_(on_cpu(values, torch.uint8, shared))
    return storage


def _get_metadata(original: Callable[..., dict[str, bool]], t: torch.Tensor) -> dict[str, bool]:
    with as_device_errors():
        return original(t) | (Label.keys(memory.placement_of(t).descriptor) if is_npu(t) else {})


def _set_metadata(original: Callable[..., None], t: torch.Tensor, metadata: dict[str, bool]) -> None:
    original(t, metadata)
    storage = t.untyped_storage()
    if not is_npu(t) or not (label := Label.among(metadata)) or hasattr(storage, "saved_nbytes"):
        return
    with as_device_errors():
        stored = storage.nbytes() // t.element_size()
        descriptor = label.placement(memory.view_of(t), memory.numpy_type(t.dtype), stored).descriptor
    cell, storage.saved_nbytes = cell_of(storage), storage.nbytes()
    values, cell.descriptor, cell.dtype = cell.host, descriptor, t.dtype
    if descriptor.is_internal:
        memory.replace_memory(storage, memory.new_cell(descriptor, t.dtype).host)
        cell.tile(values)


def apply() -> None:
    Storage.__new__ = staticmethod(_new)
    wrap(Storage, "to", _to)
    _on_device("new", lambda storage: Storage(device=storage.device))
    _on_device("resize_", _resize)
    _on_device("clone", _clone)
    _on_device("_write_file", lambda storage, *args: cell_of(storage).untiled()._write_file(*args))
    _on_device("_set_from_file", _set_from_file)
    wrap(torch._utils, "get_tensor_metadata", _get_metadata)
    wrap(torch._utils, "set_tensor_metadata", _set_metadata)
