"""Autocast: the table of what torch_npu casts, and the kernels that follow it.

The lists are those of torch_npu/csrc/aten/AutoCastOps.cpp. They differ from the CPU's, and a little from
CUDA's. PyTorch calls these kernels only while autocast is on, and above autograd, which so records the casts.
"""

import enum
import functools
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import torch

from jaxnpu._src.placement.chips import chip_spec
from jaxnpu._src.torch_device import internals
from jaxnpu._src.torch_device.devices import is_npu
from jaxnpu._src.torch_device.internals import Kernel, Operator
from jaxnpu._src.torch_device.record import warn
from jaxnpu._src.torch_device.settings import SETTINGS


class Policy(enum.Enum):
    """What autocast does with a call."""

    LOWER = enum.auto()  # casts its tensors to the type that the program chose
    FLOAT32 = enum.auto()  # casts them to float32
    FLOAT32_RESULT = enum.auto()  # passes `dtype=float32`, unless the call has a `dtype`
    WIDEST = enum.auto()  # casts them to float32 if one has that type
    BANNED = enum.auto()


# The overloads of each policy, separated by spaces. Every other operator takes its tensors as they come.
POLICIES = {
    Policy.LOWER: """
        mm bmm mv matmul linear einsum chain_matmul linalg_multi_dot addmm addbmm baddbmm addmv addr
        conv1d conv2d conv3d conv_transpose1d conv_transpose2d.input conv_transpose3d.input conv_tbc
        convolution _convolution _convolution.deprecated cudnn_convolution cudnn_convolution_transpose
        lstm_cell gru_cell rnn_relu_cell rnn_tanh_cell _thnn_fused_lstm_cell _thnn_fused_gru_cell
        scaled_dot_product_attention _scaled_dot_product_flash_attention prelu
    """,
    # torch_npu gives the two overloads of `norm` a `dtype` instead, with the same result.
    Policy.FLOAT32: """
        exp expm1 log log2 log10 log1p logsumexp softplus acos asin tan sinh cosh erfinv reciprocal rsqrt
        pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor
        layer_norm native_layer_norm group_norm renorm dist pdist cdist cosine_similarity
        norm.Scalar norm.ScalarOpt_dim frobenius_norm.dim nuclear_norm nuclear_norm.dim
        nll_loss nll_loss2d poisson_nll_loss kl_div binary_cross_entropy_with_logits
        l1_loss smooth_l1_loss huber_loss mse_loss cosine_embedding_loss hinge_embedding_loss
        margin_ranking_loss multi_margin_loss multilabel_margin_loss soft_margin_loss triplet_margin_loss
    """,
    Policy.FLOAT32_RESULT: """
        sum sum.dim_IntList cumsum prod prod.dim_int cumprod softmax.int log_softmax.int
        linalg_vector_norm linalg_matrix_norm linalg_matrix_norm.str_ord
    """,
    Policy.WIDEST: "addcdiv addcmul atan2 bilinear cross dot tensordot grid_sampler index_put scatter_add",
    Policy.BANNED: "binary_cross_entropy",
}


def kernels(whole: Iterable[str]) -> dict[str, Kernel]:
    """The kernel of each overload that needs one.

    Args:
      whole: overloads for which the card has one kernel, and the device runs several operators.
    """
    by_name = {name: uncast(internals.operator_named(name)) for name in whole}
    for policy, names in POLICIES.items():
        for name in names.split():
            by_name[name] = functools.partial(_KERNELS[policy], internals.operator_named(name))
    return by_name


def uncast(operator: Operator) -> Kernel:
    """A kernel that keeps autocast from the steps of an operator, since the card has no such steps."""
    return functools.partial(_call, operator)


def warn_if_saturating() -> None:
    if not chip_spec(SETTINGS.chip).infinities:
        warn(
            f"the {SETTINGS.chip.name} saturates where float16 overflows, and notes that in a flag. Here an "
            "overflow gives infinity, so the values after it, and the steps that a scaler skips, may differ"
        )


def _call(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    with internals.without_autocast():
        return operator(*args, **kwargs)


def _is_eligible(value: Any) -> bool:
    return is_npu(value) and value.is_floating_point() and value.dtype != torch.float64


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, list):
        return [_cast(each, dtype) for each in value]
    return value.to(dtype) if _is_eligible(value) else value


def _call_in(dtype: torch.dtype, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # None of the listed operators has a tensor that must be passed by keyword.
    return _call(operator, *(_cast(value, dtype) for value in args), **kwargs)


def _lower(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    dtype = torch.get_autocast_dtype("npu")
    if dtype == torch.float16:
        warn_if_saturating()
    return _call_in(dtype, operator, args, kwargs)


def _float32(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    return _call_in(torch.float32, operator, args, kwargs)


def _float32_result(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    names = (argument.name for argument in internals.schema(operator).arguments)
    arguments = dict(zip(names, args, strict=False), **kwargs)
    if _is_eligible(args[0]) and arguments.get("dtype") is None:
        kwargs["dtype"] = torch.float32
    return _call(operator, *args, **kwargs)


def _widest(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    """As in PyTorch's C++, the tensors are read in order, and an optional one has no say."""
    lower = torch.get_autocast_dtype("npu")
    widest = lower
    for argument, value in zip(internals.schema(operator).arguments, args, strict=False):
        if str(argument.type) != "Tensor" or not _is_eligible(value):
            continue
        if torch.float32 in (widest, value.dtype):
            widest = torch.float32
        elif value.dtype != lower:
            raise RuntimeError(
                f"under autocast to {lower}, {operator.overloadpacket} takes that type or float32, "
                f"but {argument.name} is {value.dtype}"
            )
    return _call_in(widest, operator, args, kwargs)


def _banned(operator: Operator, /, *args: Any, **kwargs: Any) -> NoReturn:
    raise RuntimeError(
        "binary_cross_entropy and BCELoss are unsafe to autocast, so an NPU refuses them. Pass the logits to "
        "binary_cross_entropy_with_logits or BCEWithLogitsLoss, or compute the loss outside autocast"
    )


_KERNELS: dict[Policy, Callable[..., Any]] = {
    Policy.LOWER: _lower,
    Policy.FLOAT32: _float32,
    Policy.FLOAT32_RESULT: _float32_result,
    Policy.WIDEST: _widest,
    Policy.BANNED: _banned,
}
