"""Storage objects on the device, and checkpoints, which hold logical values and a note of the format."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

import torch

from jaxnpu._src.io.kinds.torch_npu_labels import Label
from jaxnpu._src.torch_device import memory
from jaxnpu._src.torch_device.buffers import Buffer, buffer_of
from jaxnpu._src.torch_device.devices import CURRENT, is_npu, using
from jaxnpu._src.torch_device.internals import view_of
from jaxnpu._src.torch_device.kernels import resize_storage
from jaxnpu._src.torch_device.moves import as_device_errors
from jaxnpu._src.torch_device.patches.patch import Wrapper
from jaxnpu._src.torch_device.turns import in_turn
from jaxnpu._src.torch_device.usage import check_room

Storage: TypeAlias = torch.UntypedStorage


def construct(cls: type, *args: Any, **kwargs: Any) -> Storage:
    """Makes a storage on the device too, for which PyTorch has no allocator."""
    device = kwargs.get("device")
    if device is None or torch.device(device).type != "npu":
        return torch._C.StorageBase.__new__(cls, *args, **kwargs)
    with using(device):
        if args and isinstance(args[0], int):
            check_room(CURRENT.index, args[0])  # before the host is asked
        return memory.on_device(Buffer(Storage(*args), None, torch.uint8))


def on_device(method: Callable[..., Any]) -> Wrapper:
    """Replaces a method of storages, for those on the device."""
    method = in_turn(method)

    def either(original: Callable[..., Any], storage: Storage, *args: Any, **kwargs: Any) -> Any:
        if storage.device.type != "npu":
            return original(storage, *args, **kwargs)
        with using(storage.device):
            return method(storage, *args, **kwargs)

    return Wrapper(either)


def new(storage: Storage) -> Storage:
    return Storage(device=storage.device)


def resize(storage: Storage, nbytes: int) -> Storage:
    resize_storage(storage, nbytes)
    return storage


def clone(storage: Storage) -> Storage:
    buffer = buffer_of(storage)
    return memory.on_device(Buffer(buffer.host.clone(), buffer.descriptor, buffer.dtype))


def to(original: Callable[..., Storage], storage: Storage, *args: Any, **kwargs: Any) -> Storage:
    """A checkpoint's storage is left for its tensor to shape, though the copy described it as bytes."""
    moved = original(storage, *args, **kwargs)
    if moved is not storage and moved.device.type == "npu":
        buffer_of(moved).descriptor = None
    return moved


def refuse_sharing(storage: Storage) -> NoReturn:
    raise NotImplementedError(
        "passing a tensor of the npu device to another process is not modelled; pass its `.cpu()` instead"
    )


def write_file(storage: Storage, *args: Any) -> None:
    buffer_of(storage).untiled()._write_file(*args)


def set_from_file(storage: Storage, *args: Any) -> Storage:
    """The old kind of checkpoint fills a storage only after its tensors, and so its format, are rebuilt."""
    buffer = buffer_of(storage)
    saved_nbytes = getattr(storage, "saved_nbytes", storage.nbytes())  # tiling may have made it longer
    values = Storage(saved_nbytes)._set_from_file(*args)
    buffer.store(values)
    return storage


def _labels_of(t: torch.Tensor) -> dict[str, bool]:
    with as_device_errors():
        return Label.keys(memory.placement_of(t).descriptor)


def get_metadata(original: Callable[..., dict[str, bool]], t: torch.Tensor) -> dict[str, bool]:
    return original(t) | (_labels_of(t) if is_npu(t) else {})


def set_metadata(original: Callable[..., None], t: torch.Tensor, metadata: dict[str, bool]) -> None:
    """Puts the plain values that a checkpoint's storage holds into the format that its tensor notes."""
    original(t, metadata)
    label = Label.among(metadata) if is_npu(t) else None
    if label is None:
        return
    storage = t.untyped_storage()
    # `copy.copy` rebuilds a tensor over a live storage, and a checkpoint's views share one.
    if hasattr(storage, "saved_nbytes") or _labels_of(t).keys() <= metadata.keys():
        return
    with as_device_errors():
        stored = storage.nbytes() // t.element_size()
        descriptor = label.placement(view_of(t), memory.numpy_type(t.dtype), stored).descriptor
    storage.saved_nbytes = storage.nbytes()
    buffer = buffer_of(storage)
    values = buffer.host
    buffer.descriptor = descriptor
    buffer.dtype = t.dtype
    if buffer.is_tiled:
        with using(storage.device):
            tiled = memory.new_buffer(descriptor, t.dtype).host
        memory.replace_memory(storage, tiled)
        buffer.store(values)
