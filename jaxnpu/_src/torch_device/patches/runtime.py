"""The wrappers for printing, profiling, tensor types and modules."""

from typing import Any

import torch

from jaxnpu._src.formats.ids import Format
from jaxnpu._src.placement.chips import chip_spec
from jaxnpu._src.torch_device.aliases import read
from jaxnpu._src.torch_device.devices import is_npu
from jaxnpu._src.torch_device.patches.patch import Original
from jaxnpu._src.torch_device.settings import SETTINGS
from jaxnpu._src.torch_device.standin import operators, tensor_types


def printed(original: Original, t: torch.Tensor, indent: int) -> str:
    """Formats the values on the host, so that printing counts as no operator."""
    return original(read(t.detach()) if is_npu(t) else t, indent)


def profiled_as_cpu(original: Original, *args: Any, **kwargs: Any) -> None:
    if kwargs.get("use_device") == "npu":
        kwargs["use_device"] = None
    original(*args, **kwargs)


def with_type(original: Original, t: torch.Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Lets `Tensor.type` take `torch.npu.FloatTensor` and its kin."""
    kind = tensor_types.named(dtype)
    if kind:
        return t.to(t.device if is_npu(t) else "npu", kind.dtype)
    return original(t, dtype, *args, **kwargs)


def record_stream(original: Original, t: torch.Tensor, stream: object) -> None:
    """No stream is ever still at work on a tensor of the device."""
    if not is_npu(t):
        original(t, stream)


def with_tiled_weights(original: Original, module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
    """With `jit_compile` on, the weights of convolutions and batch norms are tiled as they arrive."""
    if not SETTINGS.chip.jit_compile:
        return original(module, *args, **kwargs)
    was_on_device = all(map(is_npu, module.state_dict().values()))
    result = original(module, *args, **kwargs)
    if was_on_device:
        return result
    for part in module.modules():
        if isinstance(part, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            _tile([part.weight, part.bias, part.running_mean, part.running_var], Format.NC1HWC0)
        elif isinstance(part, torch.nn.Conv2d) and part.groups == 1:
            _tile([part.weight], Format.FRACTAL_Z)
    return result


def _tile(weights: list[torch.Tensor | None], format: Format) -> None:
    for weight in weights:
        if weight is not None and is_npu(weight):
            weight.data = operators.npu_format_cast(weight.data, format)


def foreach_devices(original: Original) -> list[str]:
    has_foreach = chip_spec(SETTINGS.chip).aclnn_cast
    return [name for name in original() if name != "npu" or has_foreach]
