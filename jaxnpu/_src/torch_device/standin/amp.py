"""`torch.npu.amp`, and the functions of `torch.npu` that belong to mixed precision."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import torch

from jaxnpu._src.placement.chips import chip_spec
from jaxnpu._src.torch_device.patches.scaler import GradScaler as GradScaler
from jaxnpu._src.torch_device.settings import SETTINGS

# These are in `torch.npu` itself.
__all__ = ["get_autocast_dtype", "is_autocast_enabled", "set_autocast_dtype", "set_autocast_enabled"]

OptState = torch.amp.grad_scaler.OptState


class autocast(torch.autocast):
    """`torch.autocast("npu")`, with another order of arguments and with defaults of its own."""

    def __init__(
        self, enabled: bool = True, dtype: torch.dtype = torch.float16, cache_enabled: bool = True
    ) -> None:
        super().__init__("npu", dtype, enabled, cache_enabled)


def custom_fwd(fwd: Callable[..., Any] | None = None, *, cast_inputs: torch.dtype | None = None) -> Any:
    _warn_as_deprecated("custom_fwd")
    return torch.amp.custom_fwd(fwd, device_type="npu", cast_inputs=cast_inputs)


def custom_bwd(bwd: Callable[..., Any]) -> Any:
    _warn_as_deprecated("custom_bwd")
    return torch.amp.custom_bwd(bwd, device_type="npu")


def _warn_as_deprecated(name: str) -> None:
    message = f"torch_npu has deprecated its {name} in favour of torch.amp.{name}(device_type='npu')"
    warnings.warn(message, FutureWarning, stacklevel=3)


def is_autocast_enabled() -> bool:
    return torch.is_autocast_enabled("npu")


def set_autocast_enabled(enable: bool) -> None:
    torch.set_autocast_enabled("npu", enable)


def get_autocast_dtype() -> torch.dtype:
    return torch.get_autocast_dtype("npu")


def set_autocast_dtype(dtype: torch.dtype) -> None:
    torch.set_autocast_dtype("npu", dtype)


def amp_definitely_not_available() -> bool:
    return not torch.npu.is_available()


def is_support_inf_nan() -> bool:
    return chip_spec(SETTINGS.chip).infinities


def npu_check_overflow(grad: torch.Tensor | float) -> bool:
    """Whether a gradient's sum is infinite or NaN. A chip that saturates would read its flag instead."""
    if not is_support_inf_nan():
        raise NotImplementedError(f"the {SETTINGS.chip.name}'s flag for overflows is not modelled")
    if not isinstance(grad, torch.Tensor | float):
        raise RuntimeError(f"grad must be a tensor or a float, got {type(grad).__name__}")
    total = grad.float().sum().item() if isinstance(grad, torch.Tensor) else grad
    return not math.isfinite(total)
