"""Printing, profiling, generators, modules, and the parts of PyTorch that the device refuses."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer

from jaxnpu._src.formats.ids import Format
from jaxnpu._src.placement.chips import chip_spec
from jaxnpu._src.torch_device import generators, memory
from jaxnpu._src.torch_device.aliases import read
from jaxnpu._src.torch_device.memory import is_npu
from jaxnpu._src.torch_device.patches.wrapping import wrap
from jaxnpu._src.torch_device.settings import SETTINGS
from jaxnpu._src.torch_device.standin import device, operators, tensor_types

Original = Callable[..., Any]


def _printed(original: Original, t: torch.Tensor, indent: int) -> str:
    """Formats the values on the host, so that printing counts as no operator."""
    return original(read(t.detach()) if is_npu(t) else t, indent)


def _profiled_as_cpu(original: Original, *args: Any, **kwargs: Any) -> None:
    """The profiler knows no added device, and the work is the CPU's anyway."""
    if kwargs.get("use_device") == "npu":
        kwargs["use_device"] = None
    original(*args, **kwargs)


def _type(original: Original, t: torch.Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Lets `Tensor.type` take `torch.npu.FloatTensor` and its kin."""
    kind = tensor_types.named(dtype)
    if kind:
        return t.to(memory.npu(), kind.dtype)
    return original(t, dtype, *args, **kwargs)


def _record_stream(original: Original, t: torch.Tensor, stream: object) -> None:
    """No stream is ever still at work on a tensor of the device."""
    if not is_npu(t):
        original(t, stream)


def _with_tiled_weights(original: Original, module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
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


def _foreach_devices(original: Original) -> list[str]:
    """torch_npu lets optimisers choose the `_foreach` operators only from the 910B on (utils/_optim.py)."""
    has_foreach = chip_spec(SETTINGS.chip).aclnn_cast
    return [name for name in original() if name != "npu" or has_foreach]


def _without_hccl(original: Original, backend: object = None, *args: Any, **kwargs: Any) -> Any:
    if "hccl" in str(backend).lower():
        raise NotImplementedError("HCCL is not modelled: there is one npu device, in one process")
    return original(backend, *args, **kwargs)


def _without_inductor(
    original: Original, compiler: object, graph: object, inputs: list[Any], **kwargs: Any
) -> Any:
    if any(map(is_npu, inputs)):
        raise NotImplementedError("Inductor is not modelled on the npu device: run the model eagerly")
    return original(compiler, graph, inputs, **kwargs)


def apply() -> None:
    torch.autograd.set_multithreading_enabled(False)  # or backward would run on a thread of the device's
    torch.Generator = generators.Generator
    torch.accelerator.synchronize = device.synchronize
    wrap(torch._tensor_str, "_tensor_str", _printed)
    wrap(torch.autograd.profiler.profile, "__init__", _profiled_as_cpu)
    wrap(torch.Tensor, "type", _type)
    wrap(torch.Tensor, "record_stream", _record_stream)
    wrap(torch._TorchCompileInductorWrapper, "__call__", _without_inductor)
    wrap(inspect.getmodule(Optimizer), "_get_foreach_kernels_supported_devices", _foreach_devices)
    if torch.distributed.is_available():
        wrap(torch.distributed, "init_process_group", _without_hccl)
    for name in ("npu", "to"):
        wrap(torch.nn.Module, name, _with_tiled_weights)
