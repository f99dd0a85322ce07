"""The wrappers for the parts of PyTorch that take every added device for npu:0."""

from typing import Any

import torch

from jaxnpu._src.torch_device import devices
from jaxnpu._src.torch_device.patches.patch import Original
from jaxnpu._src.torch_device.standin import device, memory, streams


def _with_index(value: Any) -> Any:
    is_bare = isinstance(value, str | torch.device) and str(value) == "npu"
    return devices.npu(devices.CURRENT.index) if is_bare else value


def on_current(original: Original, *args: Any, **kwargs: Any) -> Any:
    return original(*map(_with_index, args), **{name: _with_index(value) for name, value in kwargs.items()})


def on_own_device(original: Original, t: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """Serves `Tensor.new` and `new_tensor`. Given a tensor or a storage, the first takes no device."""
    takes_device = original.__name__ != "new" or not any(map(_has_memory, args))
    if devices.is_npu(t) and takes_device and kwargs.get("device") is None:
        kwargs["device"] = t.device
    return on_current(original, t, *args, **kwargs)


def _has_memory(value: object) -> bool:
    return isinstance(value, torch.Tensor) or torch.is_storage(value)


def on_this_thread(original: Original, *args: Any, **kwargs: Any) -> Any:
    with torch.autograd.set_multithreading_enabled(False):
        return original(*args, **kwargs)


def _exchange_device(index: int) -> int:
    before = device.current_device()
    device.set_device(index)
    return before


# What `torch.accelerator` calls, without the prefix `torch._C._accelerator_`.
ACCELERATOR = {
    "getDeviceIndex": device.current_device,
    "setDeviceIndex": device.set_device,
    "exchangeDevice": _exchange_device,
    "maybeExchangeDevice": _exchange_device,
    "synchronizeDevice": device.synchronize,
    "getStream": streams.current_stream,
    "setStream": streams.set_stream,
    "isAllocatorInitialized": device.is_initialized,
    "emptyCache": memory.empty_cache,
    "emptyHostCache": memory.host_empty_cache,
    "getDeviceStats": memory.memory_stats_as_nested_dict,
    "getMemoryInfo": memory.mem_get_info,
    "resetPeakStats": memory.reset_peak_memory_stats,
    "resetAccumulatedStats": memory.reset_accumulated_memory_stats,
}
