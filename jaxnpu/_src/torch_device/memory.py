"""Makes tensors on the device, and tells where their elements lie."""

import functools
import math

import numpy as np
import torch

from jaxnpu._src.base.dtypes import parse_dtype, uninitialised
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.placement.allocation import place_default
from jaxnpu._src.placement.copies import place_bitcast
from jaxnpu._src.placement.descriptor import Descriptor, Placement
from jaxnpu._src.torch_device import internals
from jaxnpu._src.torch_device.buffers import Buffer, buffer_of
from jaxnpu._src.torch_device.devices import CURRENT, npu
from jaxnpu._src.torch_device.internals import WORDS, on_cpu, view_of
from jaxnpu._src.torch_device.usage import check_room
from jaxnpu._src.views.view import View


@functools.cache
def numpy_type(dtype: torch.dtype) -> np.dtype:
    """The type to ask the rules about. One that they do not know is placed as an integer of its width."""
    try:
        return parse_dtype(dtype)
    except TypeError:
        return parse_dtype(WORDS[dtype.itemsize])


def placement_of(t: torch.Tensor) -> Placement:
    """The descriptor and the view of `t`, counted in its own type, which may be wider than its storage's."""
    buffer = buffer_of(t.untyped_storage())
    descriptor = buffer.descriptor
    if descriptor and buffer.dtype.itemsize == t.element_size():
        return Placement(descriptor, view_of(t))
    if descriptor and buffer.is_tiled:
        whole = place_bitcast(Placement.whole(descriptor), numpy_type(buffer.dtype), numpy_type(t.dtype))
        return Placement(whole.descriptor, view_of(t))
    flat = (buffer.host.nbytes() // t.element_size(),)
    if descriptor:
        return Placement(descriptor._replace(base_sizes=flat, storage_sizes=flat), view_of(t))
    return Placement(Descriptor(Format.ND, Format.ND, flat, flat), view_of(t))


def on_device(buffer: Buffer) -> torch.UntypedStorage:
    """A new storage of the device, which keeps `buffer` alive."""
    storage = internals.over(buffer.host, npu(buffer.index))
    storage.npu_buffer = buffer
    return storage


def tensor_over(buffer: Buffer, view: View) -> torch.Tensor:
    return internals.point(internals.blank(buffer.dtype, buffer.index), on_device(buffer), view)


def new_buffer(descriptor: Descriptor, dtype: torch.dtype) -> Buffer:
    """A buffer whose bytes are whatever the allocator left there."""
    nbytes = math.prod(descriptor.storage_sizes) * dtype.itemsize
    check_room(CURRENT.index, nbytes)  # before the host is asked, which may not have that much either
    return Buffer(torch.UntypedStorage(nbytes), descriptor, dtype)


def mark_unwritten(memory: torch.UntypedStorage, dtype: torch.dtype, start: int = 0) -> None:
    """Fills from element `start` on with NaN, or the largest value, so that a read shows."""
    count = memory.nbytes() // dtype.itemsize - start
    if count <= 0:
        return
    word = WORDS[dtype.itemsize]
    known = numpy_type(dtype)
    mark = uninitialised(known).astype(known).view(numpy_type(word))
    on_cpu(memory, word, View((count,), (1,), start)).fill_(mark.item())


def allocate(placement: Placement, dtype: torch.dtype, values: torch.Tensor | None = None) -> torch.Tensor:
    """A new tensor. `values` are on the CPU, and are broadcast and converted."""
    descriptor, view = placement
    buffer = new_buffer(descriptor, dtype)
    base = torch.UntypedStorage(descriptor.elements * dtype.itemsize) if buffer.is_tiled else buffer.host
    if values is None or view.size < descriptor.elements:
        mark_unwritten(base, dtype)
    if values is not None:
        on_cpu(base, dtype, view).copy_(values)
    if buffer.is_tiled:
        buffer.tiles.tile(base)
    return tensor_over(buffer, view)


_default_placement = functools.lru_cache(maxsize=1024)(place_default)  # most results repeat a shape


def adopt(values: torch.Tensor) -> torch.Tensor:
    """A tensor in the format of its rank, over the memory of a CPU tensor that nothing else uses."""
    placement = _default_placement(tuple(values.shape))
    host = values.untyped_storage()
    fills_its_storage = values.is_contiguous() and host.nbytes() == values.nbytes
    has_lazy_sign = values.is_conj() or values.is_neg()
    if not fills_its_storage or not host.resizable() or has_lazy_sign:
        return allocate(placement, values.dtype, values)
    buffer = Buffer(host, placement.descriptor, values.dtype)
    buffer.alias = values
    return tensor_over(buffer, placement.view)


def replace_memory(storage: torch.UntypedStorage, host: torch.UntypedStorage) -> None:
    """Moves a storage of the device, and with it all its views, onto other memory."""
    internals.repoint(storage, host)
    buffer_of(storage).own(host)


def follow_host(storage: torch.UntypedStorage) -> None:
    """Follows memory that a CPU kernel has grown, or shrinks it again if the device has no room for it."""
    host = buffer_of(storage).host
    try:
        check_room(storage.device.index, host.nbytes())
    except torch.OutOfMemoryError:
        host.resize_(storage.nbytes())
        raise
    finally:
        replace_memory(storage, host)


def resize_storage(storage: torch.UntypedStorage, nbytes: int, dtype: torch.dtype) -> None:
    """Resizes a plain storage. Its views follow, and new elements are uninitialised."""
    check_room(storage.device.index, nbytes)
    old = buffer_of(storage).host
    new = torch.UntypedStorage(nbytes)
    mark_unwritten(new, dtype, start=old.nbytes() // dtype.itemsize)
    internals.copy_bytes(new, old)
    replace_memory(storage, new)
