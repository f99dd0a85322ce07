"""The modelled operators that allocate, view, copy and join. Each asks `placement/` where its result lies."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from jaxnpu._src.base.shapes import as_shape, row_major
from jaxnpu._src.placement.allocation import place_default, place_strided
from jaxnpu._src.placement.chips import takes_legacy_path
from jaxnpu._src.placement.copies import place_clone, place_like, place_transferred, preserves_strides
from jaxnpu._src.placement.descriptor import Placement, default_descriptor
from jaxnpu._src.placement.operators import Result, plan_concatenate, plan_masked_select, plan_stack
from jaxnpu._src.torch_device import internals, memory, moves
from jaxnpu._src.torch_device.aliases import Aliases, read, write
from jaxnpu._src.torch_device.buffers import buffer_of
from jaxnpu._src.torch_device.devices import check_index, is_npu
from jaxnpu._src.torch_device.fallback import check_on_device
from jaxnpu._src.torch_device.internals import CPU, Kernel, view_of
from jaxnpu._src.torch_device.memory import allocate, numpy_type, placement_of
from jaxnpu._src.torch_device.patches.pinning import pinned
from jaxnpu._src.torch_device.record import warn
from jaxnpu._src.torch_device.settings import SETTINGS
from jaxnpu._src.views.view import strided


def _check_memory_format(memory_format: torch.memory_format | None) -> None:
    if memory_format not in (None, torch.preserve_format, torch.contiguous_format):
        raise RuntimeError(
            f"an NPU takes only torch.contiguous_format and torch.preserve_format, got {memory_format}"
        )


def _keeps_strides(memory_format: torch.memory_format | None) -> bool:
    """Whether a copy keeps the order of its source's axes, as it does by default."""
    _check_memory_format(memory_format)
    return memory_format is None or preserves_strides(memory_format)


def _new(
    placement: Placement, dtype: torch.dtype | None = None, device: torch.device | None = None, **_: Any
) -> Tensor:
    check_index(device)
    return allocate(placement, dtype or torch.get_default_dtype())


def empty(size: Sequence[int], *, memory_format: torch.memory_format | None = None, **options: Any) -> Tensor:
    _check_memory_format(memory_format)
    return _new(place_default(as_shape(size)), **options)


def empty_strided(size: Sequence[int], stride: Sequence[int], **options: Any) -> Tensor:
    return _new(place_strided(strided(size, stride)), **options)


def empty_like(
    t: Tensor,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
    memory_format: torch.memory_format | None = None,
    **options: Any,
) -> Tensor:
    dtype = dtype or t.dtype
    if device is not None and device.type != "npu":
        like = torch.empty_strided(t.shape, t.stride(), dtype=dtype, device="meta")
        return torch.empty_like(like, device=device, memory_format=memory_format, **options)
    if options.get("layout") not in (None, torch.strided):
        raise NotImplementedError("the npu device has no sparse tensors")
    has_format = is_npu(t) and not internals.is_traced(t)
    source = placement_of(t) if has_format else Placement(default_descriptor(tuple(t.shape)), view_of(t))
    placement = place_like(source, numpy_type(dtype), _keeps_strides(memory_format), SETTINGS.chip)
    return _new(placement, dtype, device)


def to_copy(
    t: Tensor,
    *,
    dtype: torch.dtype | None = None,
    layout: torch.layout | None = None,
    device: torch.device | None = None,
    pin_memory: bool | None = None,
    non_blocking: bool = False,
    memory_format: torch.memory_format | None = None,
) -> Tensor:
    if layout not in (None, torch.strided):
        raise NotImplementedError("the npu device has no sparse tensors")
    is_mere_cast = device is None and layout is None
    if is_mere_cast and dtype == torch.float64 and t.dtype != torch.float64:
        warn("an NPU turns a cast to float64 into one to float32")
        dtype = torch.float32
    dtype = dtype or t.dtype
    view = view_of(t)
    placement = place_transferred(view) if _keeps_strides(memory_format) else place_default(view.shape)
    if device is None or device.type == "npu":
        check_index(device)
        return allocate(placement, dtype, read(t))
    copy = torch.empty_strided(view.shape, placement.view.strides, dtype=dtype, device=device)
    copy.copy_(read(t))
    return pinned(copy) if non_blocking or pin_memory else copy


def clone(t: Tensor, *, memory_format: torch.memory_format | None = None) -> Tensor:
    placement = place_clone(
        placement_of(t), numpy_type(t.dtype), _keeps_strides(memory_format), SETTINGS.chip
    )
    return allocate(placement, t.dtype, read(t))


def copy_from(source: Tensor, target: Tensor, non_blocking: bool = False) -> Tensor:
    if is_npu(target):
        descriptors = [buffer_of(t.untyped_storage()).descriptor for t in (source, target) if is_npu(t)]
        # Only its refusal matters here: a chip without legacy operators cannot copy tiles.
        takes_legacy_path(SETTINGS.chip, "copy", *(each.format for each in descriptors if each))
    return write(target, source)


def resize(t: Tensor, size: Sequence[int], *, memory_format: torch.memory_format | None = None) -> Tensor:
    _check_memory_format(memory_format)
    return moves.resize(t, size)


def set_view(
    t: Tensor, storage: torch.UntypedStorage, offset: int, size: Sequence[int], stride: Sequence[int] = ()
) -> Tensor:
    """A storage without a descriptor takes the view's shape if the view covers it, and else stays flat."""
    if storage.device.type != "npu":
        raise RuntimeError(f"a tensor on npu:0 cannot be set to a storage on {storage.device}")
    view = strided(size, stride or row_major(tuple(size)), offset)
    needed = (view.offset + view.span) * t.element_size()
    if view.size and needed > storage.nbytes():
        resize_storage(storage, needed)
    buffer = buffer_of(storage)
    covers_storage = view.is_contiguous() and view.size * t.element_size() == storage.nbytes()
    if buffer.descriptor is None and covers_storage:
        buffer.descriptor = default_descriptor(view.shape)
        buffer.dtype = t.dtype
    return internals.point(t, storage, view)


def set_storage(t: Tensor, storage: torch.UntypedStorage) -> Tensor:
    return set_view(t, storage, 0, (storage.nbytes() // t.element_size(),))


def set_tensor(t: Tensor, source: Tensor) -> Tensor:
    check_on_device("set_", [t, source])
    return internals.point(t, source.untyped_storage(), view_of(source))


def set_empty(t: Tensor) -> Tensor:
    return set_tensor(t, allocate(place_default((0,)), t.dtype))


def resize_storage(storage: torch.UntypedStorage, nbytes: int) -> None:
    """Resizes a storage as bare bytes, which leaves it without a descriptor."""
    buffer = buffer_of(storage)
    if buffer.is_tiled:
        raise RuntimeError("a tiled storage cannot be resized as bytes; use its tensor's resize_")
    memory.resize_storage(storage, nbytes, buffer.dtype)
    buffer.descriptor = None


def _empty_like_out(out: Tensor | None) -> dict[str, Tensor]:
    """The `out=` for a CPU kernel, which then checks and converts the type as it would for the real one."""
    return {} if out is None else {"out": internals.empty(0, dtype=out.dtype, device=CPU)}


def _placement_or_none(out: Tensor | None) -> Placement | None:
    return None if out is None else placement_of(out)


def _delivered(values: Tensor, result: Result, out: Tensor | None) -> Tensor:
    """Puts CPU values where a rule has placed them: in a new tensor, or in `out` once that has moved."""
    if out is not None:
        moves.move_in_place(out, result.moves)
        return write(out, values)
    if result.placement == place_default(tuple(values.shape)):
        return memory.adopt(values)
    return allocate(result.placement, values.dtype, values)


def _joining(join: Callable[..., Tensor], plan: Callable[..., Result]) -> Kernel:
    """The kernel whose values are those of the CPU's `join`, placed by the rule `plan`."""

    def kernel(tensors: list[Tensor], dim: int = 0, *, out: Tensor | None = None) -> Tensor:
        check_on_device(join.__name__, [*tensors, out])
        inputs = [placement_of(t) for t in tensors]
        aliases = Aliases(tensors)
        values = join([aliases.of(t) for t in tensors], dim, **_empty_like_out(out))
        shape = tuple(values.shape)
        result = plan(inputs, shape, numpy_type(values.dtype), _placement_or_none(out), SETTINGS.chip)
        return _delivered(values, result, out)

    return kernel


cat = _joining(torch.cat, plan_concatenate)
stack = _joining(torch.stack, plan_stack)


def masked_select(t: Tensor, mask: Tensor, *, out: Tensor | None = None) -> Tensor:
    check_on_device("masked_select", [t, mask, out])
    inputs = [placement_of(t), placement_of(mask)]
    flags = read(mask)
    if flags.dtype == torch.uint8:  # which an NPU takes for booleans, and the CPU refuses
        flags = flags.bool()
    values = torch.masked_select(read(t), flags, **_empty_like_out(out))
    result = plan_masked_select(
        inputs, len(values), numpy_type(t.dtype), _placement_or_none(out), SETTINGS.chip
    )
    return _delivered(values, result, out)


def item(t: Tensor) -> Any:
    return read(t).item()


def may_share_data(a: Tensor, b: Tensor) -> bool:
    """Whether `a.data = b` is allowed. By that, `Module.npu` keeps tied parameters tied."""
    return all(
        t.layout == torch.strided and not t.is_quantized and t.device.type in ("cpu", "npu") for t in (a, b)
    )
