"""What the card would do with one call: the support table's answer, or that of a rule which needs more."""

from collections.abc import Callable

import torch
from torch import Tensor

from jaxnpu._src.formats.ids import Format
from jaxnpu._src.placement.chips import MOST_OPERATOR_AXES, chip_spec
from jaxnpu._src.support.lookup import Support
from jaxnpu._src.torch_device.devices import is_npu
from jaxnpu._src.torch_device.questions import (
    Arguments,
    Question,
    ask,
    by_the_table,
    format_if_tiled,
    if_allocated,
    question_about,
)
from jaxnpu._src.torch_device.settings import SETTINGS

_COPY = "pytorch/torch_npu/csrc/aten/ops/op_api/CopyKernelOpApi.cpp"
_ACLNN_COPY = "ops-math/conversion/view_copy/op_api/aclnn_copy.cpp"
_CHIP_FACTS = "pytorch/torch_npu/csrc/core/npu/NpuVariables.cpp"
_PRODUCT_ROUTES = "op-plugin/op_plugin/utils/op_api_common.h"
_ACLNN_PRODUCT = "ops-nn/matmul/mat_mul_v3/op_host/op_api/aclnn_matmul.cpp"
_SCATTER_REDUCE = "op-plugin/op_plugin/ops/opapi/ScatterReduceKernelNpuOpApi.cpp"

_NO_KERNEL_NEEDED = Support("passes", "this takes no kernel with a list of types", _COPY)
_NOT_ON_DEVICE = Support("unknown", "a tensor is traced or wrapped, so its format is not known", "")


def verdict_on(overload: str, arguments: Arguments) -> Support:
    question = question_about(overload, arguments)
    if question is None:
        return _NOT_ON_DEVICE
    return _RULES.get(overload, by_the_table)(overload, arguments, question)


def _copy(source: Tensor, dtype: torch.dtype, *, tiled: bool, on_device: bool, is_strided: bool) -> Support:
    """A copy into a tensor of `dtype`. Between host and device, the host converts the type.

    Args:
      on_device: whether both tensors are.
      is_strided: whether a tensor on the device is not contiguous.
    """
    chip = SETTINGS.chip
    spec = chip_spec(chip)
    if not source.numel() or not (on_device or is_strided):
        return _NO_KERNEL_NEEDED
    if on_device and source.dtype != dtype and torch.bfloat16 in (source.dtype, dtype) and not spec.bfloat16:
        return Support("refused", f"the {chip.name} has no cast to or from bfloat16", _CHIP_FACTS)
    if on_device and tiled and not spec.legacy:
        return Support("refused", f"the {chip.name} copies tiled tensors only to the host", _COPY)
    is_legacy = tiled or chip.jit_compile  # that path may copy a contiguous tensor as bare bytes
    if source.dim() > MOST_OPERATOR_AXES and (is_strided or not is_legacy):
        reason = f"a copy takes at most {MOST_OPERATOR_AXES} axes, and this has {source.dim()}"
        return Support("refused", reason, _ACLNN_COPY)
    if is_legacy:
        return Support("unknown", "this copy takes the legacy kernels, whose types are not known", _COPY)
    answers = [ask("copy_", Question(each)) for each in (source.dtype, dtype)]
    return next((answer for answer in answers if answer.verdict != "passes"), answers[0])


def _new_copy(overload: str, arguments: Arguments, question: Question) -> Support:
    """`to`, `clone` and `npu_dtype_cast`, which allocate their result and copy into it."""
    source = arguments["self"]
    dtype = arguments.get("dtype") or source.dtype
    if not isinstance(dtype, torch.dtype):  # one of torch_npu's ids
        return ask(overload, Question(None, question.tiled))
    device = arguments.get("device") or source.device
    to_device = device.type == "npu"
    on_device = to_device and is_npu(source)
    is_strided = is_npu(source) and not source.is_contiguous()
    support = _copy(source, dtype, tiled=question.tiled, on_device=on_device, is_strided=is_strided)
    return if_allocated(dtype, support) if to_device else support


def _copy_into(overload: str, arguments: Arguments, question: Question) -> Support:
    source = arguments["self"]
    target = arguments["dst"]
    on_device = [t for t in (source, target) if is_npu(t)]
    is_strided = not all(t.is_contiguous() for t in on_device)
    return _copy(
        source, target.dtype, tiled=question.tiled, on_device=len(on_device) == 2, is_strided=is_strided
    )


def _product(overload: str, arguments: Arguments, question: Question) -> Support:
    """Of tiled operands, aclnn takes only a FRACTAL_NZ weight. The table's types for tiles are for that."""
    if not question.tiled or SETTINGS.chip.jit_compile:
        return ask(overload, question)
    *others, weight = operands = [arguments[name] for name in _OPERANDS[overload.removesuffix(".out")]]
    if not all(map(is_npu, operands)) or not any(map(format_if_tiled, operands)):
        return ask(overload, Question(None, tiled=True))

    spec = chip_spec(SETTINGS.chip)
    ranks = (2,) if spec.legacy else (2, 3)
    is_tiled_weight = (
        format_if_tiled(weight) is Format.FRACTAL_NZ
        and Format.FRACTAL_NZ not in map(format_if_tiled, others)
        and others[-1].dim() == weight.dim()
        and weight.dim() in ranks
    )
    if not is_tiled_weight and spec.legacy:
        return ask(overload, Question(None, tiled=True))
    if not is_tiled_weight:
        reason = (
            f"on the {SETTINGS.chip.name} only the weight of {overload} may be tiled, in FRACTAL_NZ itself, "
            "and both factors must then have 2 axes, or both 3"
        )
        return Support("refused", reason, _PRODUCT_ROUTES)
    # Other chips, and other types, may take the legacy kernel.
    reaches_aclnn = spec.aclnn_cast and question.dtype in (torch.float16, torch.bfloat16)
    if reaches_aclnn and weight.dim() == 2 and 1 in weight.shape:
        reason = f"{overload} takes no tiled weight with an axis of length 1; keep that weight in ND"
        return Support("refused", reason, _ACLNN_PRODUCT)
    return ask(overload, question)


def _scatter_reduce(overload: str, arguments: Arguments, question: Question) -> Support:
    support = ask(overload, question)
    is_plain_sum = arguments["reduce"] in ("sum", "add") and arguments.get("include_self", True)
    if is_plain_sum or (question.tiled and support.verdict == "refused"):
        return support
    return Support(
        "cpu", f"torch_npu computes {overload} on the CPU, unless it is a plain sum", _SCATTER_REDUCE
    )


def _gru_cell(overload: str, arguments: Arguments, question: Question) -> Support:
    """PyTorch multiplies by the weights first, so the card's kernel gets plain gates and the state."""
    state = arguments["hx"]
    if not is_npu(state) or not state.numel():
        return ask(overload, question)
    return ask("_thnn_fused_gru_cell", Question(state.dtype, tiled=format_if_tiled(state) is not None))


_OPERANDS = {"mm": ("self", "mat2"), "matmul": ("self", "other"), "addmm": ("self", "mat1", "mat2")}

# The overloads whose verdict depends on more than a row of the table knows.
_RULES: dict[str, Callable[[str, Arguments, Question], Support]] = {
    **dict.fromkeys(("_to_copy", "clone", "npu_dtype_cast"), _new_copy),
    "_copy_from": _copy_into,
    "gru_cell": _gru_cell,
    **dict.fromkeys(("mm", "mm.out", "matmul", "matmul.out", "addmm", "addmm.out"), _product),
    **dict.fromkeys(("scatter_reduce.two", "scatter_reduce_.two"), _scatter_reduce),
}
