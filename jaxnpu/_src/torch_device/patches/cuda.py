"""The wrappers by which `torch_npu.contrib.transfer_to_npu` sends a program for CUDA to the device."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from jaxnpu._src.torch_device.devices import is_npu
from jaxnpu._src.torch_device.record import warn
from jaxnpu._src.torch_device.standin import amp, device, memory, random, streams, tensor_types

is_cuda = property(is_npu)
storage_is_cuda = property(lambda storage: storage.device.type == "npu")


def _renamed(value: Any) -> Any:
    """An argument with the npu device wherever it names a CUDA device."""
    # Dynamo traces this function, so it has no regular expression.
    if isinstance(value, str):
        kind, colon, index = value.partition(":")
        is_device = kind == "cuda" and (index.isdigit() or not colon)
        return f"npu{colon}{index}" if is_device else value
    if isinstance(value, torch.device) and value.type == "cuda":
        return torch.device("npu", value.index)
    if isinstance(value, dict):  # a map_location
        return value | {_renamed(old): _renamed(new) for old, new in value.items()}
    return value


def on_npu(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return original(*map(_renamed, args), **{name: _renamed(value) for name, value in kwargs.items()})


def on_hccl(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Serves the functions that make a group. Their back end may be a list, as "cpu:gloo,cuda:nccl" is."""

    def renamed(value: Any) -> Any:
        # An address, as in "file:///jobs/nccl", is no back end.
        is_backend = isinstance(value, str) and "nccl" in value and "://" not in value
        return value.replace("nccl", "hccl").replace("cuda", "npu") if is_backend else value

    if "backend" in kwargs:
        kwargs["backend"] = renamed(kwargs["backend"])
    return on_npu(original, *map(renamed, args), **kwargs)


def with_device_ids(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Serves DDP, which takes a list of devices."""
    if kwargs.get("device_ids"):
        kwargs["device_ids"] = [_renamed(each) for each in kwargs["device_ids"]]
    return on_npu(original, *args, **kwargs)


def to_npu(original: Callable[..., Any], moved: Any, *args: Any, **kwargs: Any) -> Any:
    """Serves `Tensor.cuda` and `Module.cuda`."""
    return on_npu(moved.npu, *args, **kwargs)


def unscripted(original: Callable[..., Any], obj: Any, *args: Any, **kwargs: Any) -> Any:
    warn("after transfer_to_npu, torch.jit.script returns its argument unchanged, as on a card")
    return obj


def npu_graph(original: Callable[..., Any], cls: type, *args: Any, **kwargs: Any) -> Any:
    return torch.npu.NPUGraph(*args, **kwargs)


def module_changes() -> dict[str, Any]:
    """What `torch.cuda` takes over from `torch.npu`."""
    modules = (amp, device, memory, random, streams)
    names = {name: getattr(module, name) for module in modules for name in module.__all__}
    names |= tensor_types.BY_NAME
    names["DoubleTensor"] = names["FloatTensor"]  # as in torch_npu, which avoids float64
    changes = {f"torch.cuda.{name}": _taking_cuda(name, value) for name, value in names.items()}
    of_random = [name for name in random.__all__ if callable(names[name])]
    return changes | {f"torch.cuda.random.{name}": changes[f"torch.cuda.{name}"] for name in of_random}


def _taking_cuda(name: str, value: Any) -> Any:
    if not callable(value) or not name.islower():  # a wrapper would spoil a class for `isinstance`
        return value

    @functools.wraps(value, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        return on_npu(value, *args, **kwargs)

    return function
