"""`torch_npu.contrib.transfer_to_npu`: importing it sends a program for CUDA to the device."""

import re
from collections.abc import Callable
from typing import Any

import torch

from jaxnpu._src.torch_device.memory import is_npu
from jaxnpu._src.torch_device.patches.wrapping import FACTORIES, NEW_METHODS, DeviceContext, wrap
from jaxnpu._src.torch_device.standin import device, streams, tensor_types

_RARER_FACTORIES = ("bartlett_window", "blackman_window", "kaiser_window", "range")


def _renamed(value: Any) -> Any:
    """An argument with the npu device wherever it names a CUDA device."""
    if isinstance(value, str | torch.device) and re.fullmatch(r"cuda(:\d+)?", str(value)):
        name = str(value).replace("cuda", "npu")
        return name if isinstance(value, str) else torch.device(name)
    if isinstance(value, dict):  # a map_location
        return value | {_renamed(old): _renamed(new) for old, new in value.items()}
    return value


def _on_npu(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return original(*map(_renamed, args), **{name: _renamed(value) for name, value in kwargs.items()})


def transfer_to_npu() -> None:
    for name in (*FACTORIES, *_RARER_FACTORIES, "load", "set_default_device"):
        wrap(torch, name, _on_npu)
    for name in ("fftfreq", "rfftfreq"):
        wrap(torch.fft, name, _on_npu)
    for name in ("to", "to_empty"):
        wrap(torch.nn.Module, name, _on_npu)
    for name in ("to", *NEW_METHODS):
        wrap(torch.Tensor, name, _on_npu)
    wrap(DeviceContext, "__init__", _on_npu)
    wrap(torch.Generator, "__new__", _on_npu)
    for owner in (torch.Tensor, torch.nn.Module):
        owner.cuda = owner.npu
        wrap(owner, "cuda", _on_npu)
    torch.Tensor.is_cuda = property(is_npu)
    for name in (*device.__all__, *streams.__all__, *tensor_types.BY_NAME):
        value = getattr(torch.npu, name)
        setattr(torch.cuda, name, value)
        if callable(value) and name.islower():  # a wrapper would spoil a class for `isinstance`
            wrap(torch.cuda, name, _on_npu)
    torch.cuda.DoubleTensor = torch.npu.FloatTensor  # as in torch_npu, which avoids float64
