"""The checks of products that need a tensor's strides or the chip, and the overload for a list of groups."""

import numpy as np
import torch

from jaxnpu import ops
from jaxnpu._src.base.caller import warn
from jaxnpu._src.base.dtypes import bit_width
from jaxnpu._src.ops.arguments import Arrays, DType, Integers, as_element_type
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import check_choice, check_rank, check_shape
from jaxnpu._src.ops.matmuls.grouped import BY_ROWS, BY_TERMS, JOINING, PAIRS, check_sizes
from jaxnpu._src.ops.matmuls.groups import group_ends
from jaxnpu._src.placement.chips import DEFAULT_CHIP, ChipLike
from jaxnpu._src.torch_device.fused.rows import Arguments
from jaxnpu._src.torch_device.settings import SETTINGS


def _values_per_word(arguments: Arguments, name: str, t: torch.Tensor) -> int:
    """How many values are packed in each element of the operand `name`, of which `t` is a tensor.

    It refuses the 950's types on other chips. It also declares the type of float4 pairs, which the function
    gets as plain bytes.
    """
    declared = f"{name}_dtype"
    if arguments.get(declared) is None and t.dtype == getattr(torch, "float4_e2m1fn_x2", None):
        arguments[declared] = t.dtype
    held = t.dtype if arguments.get(declared) is None else arguments[declared]
    dtype = as_element_type(held, declared)
    if dtype.name.startswith(("float8", "float4")) and SETTINGS.chip.name != "950":
        raise TypeError(
            f"{name} holds {dtype}, which only the 950 multiplies; this is the {SETTINGS.chip.name}"
        )
    if t.dtype == torch.int32:
        return 8
    return 2 if bit_width(dtype) == 4 else 1


def _is_transposed(t: torch.Tensor) -> bool:
    """Whether a tensor is the transpose of contiguous matrices."""
    return t.dim() >= 2 and t.stride()[-2:] == (1, t.shape[-2])


def _check_packing(arguments: Arguments, x_name: str, weight_name: str) -> None:
    """Refuses a packed weight whose shape says that one axis is packed, and whose strides say the other.

    The functions go by the shapes. The card goes by the strides: the packed axis is the one that lies
    contiguously.
    """
    operands = [arguments[name] for name in (x_name, weight_name)]
    x, weight = (each[0] if isinstance(each, list) and each else each for each in operands)
    if not (torch.is_tensor(x) and torch.is_tensor(weight) and x.dim() >= 2 and weight.dim() >= 2):
        return  # the function says what is wrong
    x_per_word = _values_per_word(arguments, x_name, x)
    per_word = _values_per_word(arguments, weight_name, weight)
    has_telling_strides = min(weight.shape[-2:]) > 1 and (x_per_word == 1 or min(x.shape[-2:]) > 1)
    if per_word == 1 or not has_telling_strides:
        return
    terms = x.shape[-1] * (1 if _is_transposed(x) else x_per_word)
    weight_terms = weight.shape[-2] * (per_word if _is_transposed(weight) else 1)
    if terms != weight_terms:
        raise ValueError(
            f"{x_name} has K = {terms}, but {weight_name} has K = {weight_terms}, from shape "
            f"{list(weight.shape)} and strides {weight.stride()}; a packed weight is a contiguous "
            f"[K, N / {per_word}], or the transpose of a contiguous [N, K / {per_word}]"
        )


def prepare_quant_matmul(arguments: Arguments) -> None:
    _check_packing(arguments, "x1", "x2")


def prepare_weight_quant(arguments: Arguments) -> None:
    _check_packing(arguments, "x", "weight")


def prepare_grouped(arguments: Arguments) -> None:
    _check_packing(arguments, "x", "weight")
    group_list = arguments["group_list"]
    if group_list is not None and group_list.dtype != torch.int64:
        raise TypeError(f"group_list must be int64, got {group_list.dtype}")
    if arguments["group_type"] != BY_TERMS:
        return
    for x in arguments["x"]:
        if x.dim() == 2 and min(x.shape) > 1 and not _is_transposed(x):
            raise ValueError(
                f"with group_type=2, x must be the transpose of a contiguous [K, M], got strides {x.stride()}"
            )


@operator
def grouped_matmul(
    x: Arrays,
    weight: Arrays,
    *,
    bias: Arrays | None = None,
    scale: Arrays | None = None,
    offset: Arrays | None = None,
    antiquant_scale: Arrays | None = None,
    antiquant_offset: Arrays | None = None,
    per_token_scale: Arrays | None = None,
    group_list: Integers | None = None,
    activation_input: Arrays | None = None,
    activation_quant_scale: Arrays | None = None,
    activation_quant_offset: Arrays | None = None,
    split_item: int | None = 0,
    group_type: int | None = None,
    group_list_type: int | None = 0,
    act_type: int | None = 0,
    output_dtype: DType | None = None,
    chip: ChipLike = DEFAULT_CHIP,
) -> Arrays:
    """The overload that PyTorch picks when `group_list` is a list, which calls CANN's first interface.

    That cuts only rows, by cumulative ends that must reach the last row. It can also give a result for each
    group of one `x`. It has no place for the newer arguments, which op-plugin drops.
    """
    is_dropped = {
        "per_token_scale": bool(per_token_scale),
        "activation_input": bool(activation_input),
        "activation_quant_scale": bool(activation_quant_scale),
        "activation_quant_offset": bool(activation_quant_offset),
        "group_type": group_type == BY_TERMS,
        "group_list_type": bool(group_list_type),
        "act_type": bool(act_type),
    }
    for name in filter(is_dropped.get, is_dropped):
        message = f"npu_grouped_matmul ignores {name} when group_list is a list; pass it as a tensor"
        warn(message, SETTINGS.torch_folder)

    check_choice(split_item or 0, "split_item", (0, 1, *JOINING))
    is_joined = split_item in JOINING
    if group_list is not None and group_list.size == 0:
        group_list = None
    if group_list is not None and len(x) == 1:
        check_rank(x[0], "x", 2, 2)
        ends = group_ends(group_list, len(x[0]), "M", is_cumulative=True)
        if ends[-1] != len(x[0]):
            raise ValueError(f"as a list, group_list must end at M = {len(x[0])}, got {ends[-1]}")
        if not is_joined or (len(ends) == len(weight) == 1):
            check_shape(group_list, "group_list", [len(weight)])
            x = np.split(x[0], ends[:-1])
            is_joined = False
    elif group_list is not None:
        check_sizes(group_list, [len(each) for each in x], "the rows of each x", is_cumulative=True)
        if not is_joined:
            raise ValueError(f"with a group_list and split_item 0 or 1, x must be one tensor, got {len(x)}")

    return ops.grouped_matmul(
        x,
        weight,
        bias=bias,
        scale=scale,
        offset=offset,
        antiquant_scale=antiquant_scale,
        antiquant_offset=antiquant_offset,
        group_list=group_list if is_joined else None,
        split_item=split_item if is_joined else 0,
        group_type=BY_ROWS if is_joined else PAIRS,
        output_dtype=output_dtype,
        chip=chip,
    )
