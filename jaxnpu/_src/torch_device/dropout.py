"""Dropout, whose mask on an NPU is packed bits where PyTorch's own has booleans."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from jaxnpu._src.base.arrays import to_numpy, to_torch
from jaxnpu._src.torch_device import generators, internals, memory
from jaxnpu._src.torch_device.aliases import read
from jaxnpu._src.torch_device.devices import guarded


def native_dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """The result and its mask. As on the device, that has booleans if nothing is drawn."""
    if train is False or p == 0:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    if p == 1:
        return torch.zeros_like(x), torch.zeros_like(x, dtype=torch.bool)
    from jaxnpu._src.torch_device import draws  # here, since it imports JAX

    return draws.dropout(x, p)


def native_dropout_on_cpu(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """For a draw that is not known. The CPU's own kernel takes no generator, and would use the CPU's."""
    values = read(x)
    mask = torch.empty_like(values, dtype=torch.bool)
    mask.bernoulli_(1 - p, generator=generators.stand_in_for(None))
    generators.step_past_unknown("native_dropout", None)
    return memory.adopt((values * mask).mul_(1 / (1 - p))), memory.adopt(mask)


def native_dropout_backward(gradient: Tensor, mask: Tensor, scale: float) -> Tensor:
    return memory.adopt(read(gradient) * _as_booleans(mask, gradient.shape) * scale)


def _as_booleans(mask: Tensor, shape: torch.Size) -> Tensor:
    """A mask of either kind, on the CPU."""
    flags = read(mask)
    if flags.dtype == torch.bool:
        return flags
    bits = np.unpackbits(to_numpy(flags.clone()), count=shape.numel(), bitorder="little")
    return to_torch(bits.view(np.bool_)).view(shape)


class _Dropout(torch.autograd.Function):
    """Unpacks the mask for its gradient, since PyTorch's second derivative would read it as booleans."""

    @staticmethod
    def forward(context: Any, x: Tensor, p: float) -> Tensor:
        y, mask = torch.native_dropout(x, p, True)
        context.save_for_backward(mask)
        context.scale = 1 / (1 - p)
        return y

    @staticmethod
    @guarded
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (mask,) = context.saved_tensors
        flags = memory.adopt(_as_booleans(mask, gradient.shape).clone())
        return torch.ops.aten.native_dropout_backward(gradient, flags, context.scale), None


def _drops_any(x: Tensor, p: float, train: bool) -> bool:
    if not 0 <= p <= 1:
        raise RuntimeError(f"dropout probability has to be between 0 and 1, but got {p}")
    return p > 0 and train and x.numel() > 0


def dropout(x: Tensor, p: float, train: bool) -> Tensor:
    if not _drops_any(x, p, train):
        return x
    if p == 1:
        return x * 0
    if internals.is_traced(x):
        y, _ = torch.native_dropout(x, p, True)
        return y
    return _Dropout.apply(x, p)


class _ScaledInPlace(torch.autograd.Function):
    """A product with factors that are on the CPU. Strict mode would refuse `mul_`, which is not modelled."""

    @staticmethod
    def forward(context: Any, x: Tensor, factors: Tensor) -> Tensor:
        context.factors = factors
        context.mark_dirty(x)
        return x.copy_(memory.adopt(read(x) * factors))

    @staticmethod
    @guarded
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _ScaledInPlace.apply(gradient.clone(), context.factors), None


def dropout_in_place(x: Tensor, p: float, train: bool) -> Tensor:
    """torch_npu has no kernel for it, so it takes PyTorch's own steps, which draw by `bernoulli_`."""
    if not _drops_any(x, p, train):
        return x
    if internals.is_traced(x):
        return torch.ops.aten.dropout_.default.decompose(x, p, train)
    if p == 1:
        factors = torch.zeros((), dtype=x.dtype, device="cpu")
    else:
        factors = read(torch.empty_like(x).bernoulli_(1 - p)) / (1 - p)
    return _ScaledInPlace.apply(x, factors)
