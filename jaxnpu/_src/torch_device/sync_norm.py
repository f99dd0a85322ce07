"""The five operators of `SyncBatchNorm`, which have no CPU kernel, in the device's other operators.

They compute in float32. The types of their results are op-plugin's (config/op_plugin_functions.yaml).
"""

import torch
from torch import Tensor


def stats(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """The mean of each channel on this rank, and the inverse of its standard deviation."""
    variance, mean = torch.var_mean(x.float(), _other_axes(x), correction=0)
    return mean, (variance + eps).rsqrt()


def gather_stats(
    x: Tensor,
    means: Tensor,
    invstds: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    """The same for the whole batch, from a row for each rank. It updates the running statistics."""
    total = counts.float().sum()
    shares = (counts.float() / total).reshape(-1, 1)
    mean = (shares * means.float()).sum(0)
    within_ranks = invstds.float().pow(-2) - eps
    between_ranks = (means.float() - mean).square()
    variance = (shares * (within_ranks + between_ranks)).sum(0)
    if running_mean is not None:
        running_mean.copy_(running_mean.float().lerp(mean, momentum))
    if running_var is not None:
        unbiased = variance * total / (total - 1)
        running_var.copy_(running_var.float().lerp(unbiased, momentum))
    dtype = _statistics_type(x, means)
    return mean.to(dtype), (variance + eps).rsqrt().to(dtype)


def normalise(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, invstd: Tensor, eps: float
) -> Tensor:
    y = (x.float() - _by_channel(mean, x)) * _by_channel(invstd, x)
    if weight is not None:
        y = y * _by_channel(weight, x)
    if bias is not None:
        y = y + _by_channel(bias, x)
    return y.to(x.dtype)


def backward_sums(
    dy: Tensor,
    x: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    for_input: bool,
    for_weight: bool,
    for_bias: bool,
) -> tuple[Tensor | None, ...]:
    """This rank's sums of `dy` and of `dy * (x - mean)`, and the gradients of the weight and the bias."""
    sum_dy = dy.float().sum(_other_axes(x))
    sum_dy_centred = (dy.float() * (x.float() - _by_channel(mean, x))).sum(_other_axes(x))
    results = (sum_dy, sum_dy_centred, sum_dy_centred * invstd.float(), sum_dy.clone())
    wanted = (for_input, for_input, for_weight, for_bias)
    dtype = _statistics_type(x, mean)
    return tuple(t.to(dtype) if is_wanted else None for t, is_wanted in zip(results, wanted, strict=True))


def backward_input(
    dy: Tensor,
    x: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    sum_dy: Tensor,
    sum_dy_centred: Tensor,
    counts: Tensor,
) -> Tensor:
    """The gradient of the input, from the sums over all ranks."""
    total = counts.float().sum()
    scale = _by_channel(invstd, x)
    through_mean = _by_channel(sum_dy, x) / total
    centred = x.float() - _by_channel(mean, x)
    through_variance = centred * scale.square() * _by_channel(sum_dy_centred, x) / total
    dx = (dy.float() - through_mean - through_variance) * scale
    if weight is not None:
        dx = dx * _by_channel(weight, x)
    return dx.to(x.dtype)


def _other_axes(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    """A value for each channel, shaped to broadcast against `x`."""
    trailing = [1] * (x.dim() - 2)
    return values.float().reshape(-1, *trailing)


def _statistics_type(x: Tensor, mean: Tensor) -> torch.dtype:
    return torch.float16 if x.dtype == mean.dtype == torch.float16 else torch.float32
