"""The functions of `torch_npu` itself: formats, casts and a few copies."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from jaxnpu._src.base.dtypes import ELEMENT_TYPES, element_type
from jaxnpu._src.base.shapes import as_shape
from jaxnpu._src.formats.ids import Format, parse_format
from jaxnpu._src.ops.arguments import FLOAT4_E1M2_ID, HIFLOAT8_ID, ID_OFFSET
from jaxnpu._src.placement.allocation import place_new
from jaxnpu._src.placement.casts import Move
from jaxnpu._src.support.lookup import Support
from jaxnpu._src.torch_device import internals, memory, moves, refusals
from jaxnpu._src.torch_device.aliases import write
from jaxnpu._src.torch_device.buffers import buffer_of
from jaxnpu._src.torch_device.devices import check_index, guarded, is_npu
from jaxnpu._src.torch_device.memory import placement_of
from jaxnpu._src.torch_device.record import count_modelled, warn

__all__ = [
    "Format",
    "empty_with_format",
    "get_npu_format",
    "get_storage_size",
    "npu_dtype_cast",
    "npu_format_cast",
    "npu_format_cast_",
    "npu_reshape",
    "npu_slice",
    "npu_stride_copy",
    "npu_transpose",
]

TypeOrId: TypeAlias = torch.dtype | int

# torch_npu's names for element types, such as `torch_npu.int4`, and its numbers for them.
_NAMES_THAT_DIFFER = {"float4_e2m1fn": "float4_e2m1fn_x2"}
TYPE_IDS = {
    _NAMES_THAT_DIFFER.get(row.name, row.name): ID_OFFSET + row.acl_id
    for row in ELEMENT_TYPES
    if row.acl_id is not None
} | {"hifloat8": HIFLOAT8_ID, "float4_e1m2fn_x2": FLOAT4_E1M2_ID}
_BLOCK_BITS = 256  # `customize_dtype` asks for the C0 at which a block of that type has this size
_BITS = {row.acl_id: row.bits for row in ELEMENT_TYPES} | {HIFLOAT8_ID - ID_OFFSET: 8}
_NEEDS_DEVICE = Support(
    "refused",
    "empty_with_format needs device='npu'",
    "pytorch/torch_npu/csrc/aten/common/TensorFactories.cpp",
)


def _as_operator(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Makes a function one call for the card, under the function's own name."""
    names = list(inspect.signature(function).parameters)
    return functools.wraps(function)(refusals.checked(function.__name__, names, function, has_graph=True))


def _check(t: Tensor, name: str) -> None:
    """Refuses a tensor that is not on the device, and counts the call of the function `name`."""
    if not is_npu(t):
        raise RuntimeError(f"{name} expects a tensor on the npu device, got {getattr(t, 'device', type(t))}")
    count_modelled(name)


def _bits(dtype: TypeOrId) -> int:
    if isinstance(dtype, torch.dtype):
        return 4 if dtype == torch.float4_e2m1fn_x2 else element_type(dtype).bits
    bits = _BITS.get(dtype % ID_OFFSET)
    if bits is None:
        raise RuntimeError(f"{dtype} is the id of no type that is modelled")
    return bits


def get_npu_format(t: Tensor) -> Format:
    _check(t, "get_npu_format")
    buffer = buffer_of(t.untyped_storage())
    if buffer.is_guess:
        warn("this format is a guess: an operator that is not modelled made the tensor from a tiled one")
    return buffer.descriptor.format if buffer.descriptor else Format.ND


def get_storage_size(t: Tensor) -> int:
    _check(t, "get_storage_size")
    descriptor = buffer_of(t.untyped_storage()).descriptor or placement_of(t).descriptor
    return math.prod(descriptor.storage_sizes)


@moves.as_device_errors()
def _planned(
    name: str, t: Tensor, format: int | Tensor, customize_dtype: TypeOrId | None, input_dtype: TypeOrId | None
) -> Move:
    _check(t, name)
    if input_dtype is not None and _bits(input_dtype) != 8 * t.element_size():
        raise NotImplementedError("an input_dtype of another width, such as four bits, is not modelled")
    if isinstance(format, str):
        raise TypeError(f"acl_format must be a torch_npu.Format or its number, got {format!r}")
    if isinstance(format, Tensor):
        format = get_npu_format(format)
    c0 = None if customize_dtype is None else _BLOCK_BITS // _bits(customize_dtype)
    return moves.planned_cast(t, format, c0)


class _Cast(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, t: Tensor, move: Move) -> Tensor:
        with moves.as_device_errors():
            return moves.moved(t, move)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


@guarded
def npu_format_cast(
    self: Tensor,
    acl_format: int | Tensor,
    customize_dtype: TypeOrId | None = None,
    input_dtype: TypeOrId | None = None,
) -> Tensor:
    """Between plain formats, the storage is relabelled for all its views, and the input is returned."""
    move = _planned("npu_format_cast", self, acl_format, customize_dtype, input_dtype)
    if moves.changes_storage(self, move):
        return _Cast.apply(self, move)
    moves.move_in_place(self, [move])
    return self


@guarded
def npu_format_cast_(
    self: Tensor,
    acl_format: int | Tensor,
    customize_dtype: TypeOrId | None = None,
    input_dtype: TypeOrId | None = None,
) -> Tensor:
    """Given a tensor in place of a format, `self` keeps its format and takes that tensor's values."""
    if isinstance(acl_format, Tensor):
        for t in (self, acl_format):
            _check(t, "npu_format_cast_")
        return write(self, acl_format)
    move = _planned("npu_format_cast_", self, acl_format, customize_dtype, input_dtype)
    with moves.as_device_errors():
        moves.move_in_place(self, [move])
    return self


@guarded
@moves.as_device_errors()
def empty_with_format(
    size: Sequence[int],
    *,
    dtype: torch.dtype | None = None,
    layout: torch.layout | None = None,
    device: torch.device | str | None = None,
    pin_memory: bool | None = None,
    acl_format: int = Format.ND,
) -> Tensor:
    """The format does not depend on `allow_internal_format`."""
    place = torch.device(device or "npu")
    format = parse_format(acl_format)
    if place.type != "npu" or layout not in (None, torch.strided) or pin_memory:
        raise RuntimeError(
            f"empty_with_format makes a dense tensor on the npu device, not on {device} or pinned"
        )
    check_index(place)
    count_modelled("empty_with_format")
    dtype = dtype or torch.get_default_dtype()
    if device is None:
        refusals.refuse("empty_with_format", _NEEDS_DEVICE)
    else:
        refusals.check("empty_with_format", {"dtype": dtype})
    return memory.allocate(place_new(as_shape(size), format, memory.numpy_type(dtype)), dtype)


def _copied(t: Tensor, out: Tensor | None = None) -> Tensor:
    if out is None:
        return t.clone(memory_format=torch.contiguous_format)
    return out.resize_(t.shape).copy_(t)


@_as_operator
def npu_dtype_cast(self: Tensor, dtype: TypeOrId, input_dtype: TypeOrId | None = None) -> Tensor:
    _check(self, "npu_dtype_cast")
    if not isinstance(dtype, torch.dtype) or input_dtype is not None:
        raise NotImplementedError("npu_dtype_cast is modelled only between PyTorch's own types")
    # With a device, since `to` would turn a mere cast to float64 into one to float32.
    return self.to(self.device, dtype, copy=True, memory_format=torch.contiguous_format)


@_as_operator
def npu_transpose(
    self: Tensor, perm: Sequence[int], require_contiguous: bool = True, *, out: Tensor | None = None
) -> Tensor:
    _check(self, "npu_transpose")
    return _copied(self.permute(perm), out)


@_as_operator
def npu_reshape(
    self: Tensor, shape: Sequence[int], can_refresh: bool = False, *, out: Tensor | None = None
) -> Tensor:
    _check(self, "npu_reshape")
    return _copied(self.reshape(shape), out)


@_as_operator
def npu_slice(
    self: Tensor, offsets: Sequence[int], size: Sequence[int], *, out: Tensor | None = None
) -> Tensor:
    _check(self, "npu_slice")
    for axis, (start, length) in enumerate(zip(offsets, size, strict=True)):
        self = self.narrow(axis, start, self.shape[axis] - start if length == -1 else length)
    return _copied(self, out)


@_as_operator
def npu_stride_copy(
    self: Tensor,
    shape: Sequence[int],
    stride: Sequence[int],
    storage_offset: int,
    *,
    out: Tensor | None = None,
) -> Tensor:
    _check(self, "npu_stride_copy")
    return _copied(self.as_strided(shape, stride, storage_offset), out)


def _weak_ref_tensor(t: Tensor) -> Tensor:
    """The same bytes and descriptor, under a storage of its own."""
    _check(t, "_weak_ref_tensor")
    storage = memory.on_device(buffer_of(t.untyped_storage()))
    return internals.point(internals.blank(t.dtype, t.device.index), storage, internals.view_of(t))


def _empty_strided_npu(size: Sequence[int], stride: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(size, stride, dtype=dtype, device="npu")


INTERNAL = {function.__name__: function for function in (_weak_ref_tensor, _empty_strided_npu)}


def define(library: torch.library.Library) -> None:
    """Defines the functions that programs also reach through `torch.ops.npu`."""
    for function in (globals()[name] for name in __all__):
        if inspect.isfunction(function):  # they read formats and count calls, which a graph would not do
            internals.keep_out_of_graphs(function)
    for function, signature in (
        (npu_format_cast, "(Tensor self, int acl_format, *, int? customize_dtype=None) -> Tensor"),
        (npu_dtype_cast, "(Tensor self, ScalarType dtype) -> Tensor"),
        (get_npu_format, "(Tensor self) -> int"),
        (get_storage_size, "(Tensor self) -> int"),
    ):
        library.define(function.__name__ + signature)
        library.impl(function.__name__, function, "CompositeImplicitAutograd")
