"""The wrappers around `torch.distributed`, DDP and FSDP."""

import functools
import warnings
from typing import Any

import torch
import torch.distributed as dist

from jaxnpu._src.torch_device import internals
from jaxnpu._src.torch_device.hccl import point_to_point
from jaxnpu._src.torch_device.hccl.backend import ProcessGroupHCCL, attach, backend_of
from jaxnpu._src.torch_device.patches import pinning
from jaxnpu._src.torch_device.patches.patch import Original


def register_backend(
    original: Original, group: dist.ProcessGroup, device: torch.device, backend_type: Any, backend: Any = None
) -> None:
    original(group, device, backend_type, backend)
    inner = getattr(backend, "wrapped_pg", backend)  # TORCH_DISTRIBUTED_DEBUG=DETAIL wraps it
    if isinstance(inner, ProcessGroupHCCL):
        attach(group, inner)
        # Unless "hccl" alone was named, the default is a back end that the group may not even have.
        group._set_default_backend(backend_type)


def wait(original: Original, work: dist.Work, *args: Any, **kwargs: Any) -> bool:
    """Drops the timeout of a work that is over."""
    if (args or kwargs) and work.is_completed():
        return original(work)
    return original(work, *args, **kwargs)


def start_coalescing(original: Original, group: dist.ProcessGroup, device_type: torch.device) -> None:
    if torch.device(device_type).type != "npu":
        original(group, device_type)
        return
    backend_of(group).post.batch = []


def end_coalescing(original: Original, group: dist.ProcessGroup, device_type: torch.device) -> dist.Work:
    """The collectives of the block are over, so its work is that of its sends and receives."""
    if torch.device(device_type).type != "npu":
        return original(group, device_type)
    post = backend_of(group).post
    works = post.batch or []
    post.batch = None
    return point_to_point.together(works)


def scaler_on_npu(original: Original, scaler: object, device: str = "npu", *args: Any, **kwargs: Any) -> None:
    original(scaler, device, *args, **kwargs)


def pinning_for_ddp(original: Original, model: Any, *args: Any, **kwargs: Any) -> None:
    original(model, *args, **kwargs)
    if model.find_unused_parameters or model.static_graph:
        _pin_for_cpp()


@functools.cache  # which also keeps the library, and so its kernels
def _pin_for_cpp() -> torch.library.Library:
    """This sends some of the CPU's allocations through Python, so it waits until a program needs it."""
    empty_strided = internals.cpu_kernel("empty_strided")
    aten = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns of each kernel that is overridden
        aten.impl("empty_strided", functools.partial(pinning.factory, empty_strided), "CPU")
        aten.impl("is_pinned", pinning.is_pinned, "CPU")
    return aten
