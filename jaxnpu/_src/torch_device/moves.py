"""Carries out the moves that `placement/` plans: format casts and resizing."""

import contextlib
import math
from collections.abc import Iterable

import torch

from jaxnpu._src.base.shapes import as_shape
from jaxnpu._src.formats.ids import FormatLike
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.formats.table import PLAIN_FORMATS
from jaxnpu._src.placement.casts import Move, plan_cast
from jaxnpu._src.placement.copies import plan_resize
from jaxnpu._src.placement.descriptor import Descriptor
from jaxnpu._src.torch_device import internals, memory
from jaxnpu._src.torch_device.aliases import read
from jaxnpu._src.torch_device.buffers import buffer_of
from jaxnpu._src.torch_device.memory import numpy_type, placement_of
from jaxnpu._src.torch_device.record import count_cast, warn
from jaxnpu._src.torch_device.settings import SETTINGS
from jaxnpu._src.torch_device.turns import in_turn
from jaxnpu._src.views.view import check_within

# Advice in the rules' messages, and the same in PyTorch's terms.
_REWORDED = {
    "use format_cast": "use torch_npu.npu_format_cast",
    "; tile the tensor with chip='950'": "",
    ". to_physical and to_logical convert plain arrays in more": "",
    "use FRACTAL_NZ with c0=8": "use FRACTAL_NZ with customize_dtype=torch.int32",
    "bitcast": "view",
    "c0=": "C0 = ",
}


class as_device_errors(contextlib.ContextDecorator):
    """A device refuses with RuntimeError, where the rules raise ValueError. A generator would be slower."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, ValueError):
            return
        message = str(error)
        for ours, theirs in _REWORDED.items():
            message = message.replace(ours, theirs)
        raise RuntimeError(message).with_traceback(error.__traceback__) from None


def changes_storage(t: torch.Tensor, move: Move) -> bool:
    """Whether a move rearranges bytes. Between plain formats, it only changes a label."""
    old = placement_of(t)
    new = move.placement
    return new != old and (old.descriptor.is_internal or new.descriptor.is_internal)


@in_turn
def moved(t: torch.Tensor, move: Move) -> torch.Tensor:
    """A new tensor, for a move that changes the storage."""
    new, view = move.placement
    if move.own_values:
        result = memory.allocate(move.placement, t.dtype, read(t))
    else:
        buffer = memory.new_buffer(new, t.dtype)
        buffer.store(buffer_of(t.untyped_storage()).untiled())
        result = internals.with_lazy_signs(memory.tensor_over(buffer, check_within(view, new.elements)), t)
    count_cast(placement_of(t).descriptor.format, new.format, result.untyped_storage().nbytes())
    return result


@in_turn
def move_in_place(t: torch.Tensor, moves: Iterable[Move]) -> None:
    """A plain storage is relabelled or grows, with all its views. To or from tiles, only `t` moves."""
    for move in moves:
        storage = t.untyped_storage()
        descriptor, view = move.placement
        if changes_storage(t, move):
            if internals.tensors_on(storage) > 1:
                warn("a cast in place moves only that tensor: its other views keep the old storage")
            storage = moved(t, move).untyped_storage()
        elif descriptor != placement_of(t).descriptor:
            _relabel(storage, descriptor, t.dtype)
        internals.point(t, storage, view)


def _relabel(storage: torch.UntypedStorage, descriptor: Descriptor, dtype: torch.dtype) -> None:
    """Gives a plain storage another plain descriptor, and grows it if that needs more."""
    needed = math.prod(descriptor.storage_sizes) * dtype.itemsize
    if needed > storage.nbytes():
        memory.resize_storage(storage, needed, dtype)
    buffer = buffer_of(storage)
    buffer.descriptor = descriptor
    buffer.dtype = dtype


def resize(t: torch.Tensor, shape: Iterable[int]) -> torch.Tensor:
    with as_device_errors():
        moves = plan_resize(placement_of(t), as_shape(tuple(shape)), numpy_type(t.dtype), SETTINGS.chip)
        move_in_place(t, moves)
    return t


def planned_cast(t: torch.Tensor, format: FormatLike, c0: int | None) -> Move:
    """The move of a format cast, with a warning wherever a device would not do what was asked."""
    buffer = buffer_of(t.untyped_storage())
    layout = Layout.parse(format)
    if buffer.descriptor and buffer.dtype.itemsize != t.element_size():
        warn("a format cast of a view in another element width is reported to fail on a device")
    source = placement_of(t)
    if layout.format == source.descriptor.format:  # upstream does not look at C0 here
        if c0 not in (None, source.descriptor.c0):
            warn(f"a cast to a tensor's own format leaves it as it is, with C0 = {source.descriptor.c0}")
        return Move(source)

    layout = layout.with_c0(c0 if layout.spec.tiled else None)
    move = plan_cast(source, layout, numpy_type(t.dtype), SETTINGS.chip)
    result = move.placement.descriptor
    if layout.format not in PLAIN_FORMATS and not result.is_internal:
        message = f"a cast to {layout.format} gave {result.format}, as on the device"
        if not SETTINGS.chip.allow_internal_format:
            message += "; set torch.npu.config.allow_internal_format = True"
        warn(message)
    return move
