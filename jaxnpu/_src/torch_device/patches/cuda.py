"""The wrappers by which `torch_npu.contrib.transfer_to_npu` sends a program for CUDA to the device."""

import functools
import re
from collections.abc import Callable
from typing import Any

import torch

from jaxnpu._src.torch_device.memory import is_npu
from jaxnpu._src.torch_device.standin import device, streams, tensor_types

is_cuda = property(is_npu)


def _renamed(value: Any) -> Any:
    """An argument with the npu device wherever it names a CUDA device."""
    if isinstance(value, str | torch.device) and re.fullmatch(r"cuda(:\d+)?", str(value)):
        name = str(value).replace("cuda", "npu")
        return name if isinstance(value, str) else torch.device(name)
    if isinstance(value, dict):  # a map_location
        return value | {_renamed(old): _renamed(new) for old, new in value.items()}
    return value


def on_npu(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return original(*map(_renamed, args), **{name: _renamed(value) for name, value in kwargs.items()})


def to_npu(original: Callable[..., Any], moved: Any, *args: Any, **kwargs: Any) -> Any:
    """Serves `Tensor.cuda` and `Module.cuda`."""
    return on_npu(moved.npu, *args, **kwargs)


def module_changes() -> dict[str, Any]:
    """What `torch.cuda` takes over from `torch.npu`."""
    names = {name: getattr(module, name) for module in (device, streams) for name in module.__all__}
    names |= tensor_types.BY_NAME
    names["DoubleTensor"] = names["FloatTensor"]  # as in torch_npu, which avoids float64
    return {f"torch.cuda.{name}": _taking_cuda(name, value) for name, value in names.items()}


def _taking_cuda(name: str, value: Any) -> Any:
    if not callable(value) or not name.islower():  # a wrapper would spoil a class for `isinstance`
        return value

    @functools.wraps(value, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        return on_npu(value, *args, **kwargs)

    return function
