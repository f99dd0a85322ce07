"""PyTorch's private interfaces for a back end of `torch.distributed`."""

from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

Boxed = Any  # a group, a work or a reduction, as a kernel takes and gives it
GlooOptions = dist.ProcessGroupGloo._Options


def gloo_options(device: Any, timeout: timedelta) -> Any:
    options = GlooOptions()
    options._devices = [device]
    options._timeout = timeout
    options._threads = 1  # they serve only gloo's own collectives, which are not used
    return options


def timeout_of(options: Any) -> timedelta:
    return options._timeout


def set_timeout(options: Any, timeout: timedelta) -> None:
    options._timeout = timeout


def has_operator(name: str) -> bool:
    return hasattr(torch.ops.c10d, name)


def place_of_group(name: str) -> int:
    """Which of an operator's arguments is the group."""
    arguments = getattr(torch.ops.c10d, name).default._schema.arguments
    return [argument.name for argument in arguments].index("process_group")


def device_types(group: dist.ProcessGroup) -> list[str]:
    """Those for which the group has a back end."""
    return [device.type for device in group._device_types]


def finished(tensors: list[torch.Tensor]) -> dist.Work:
    """The work of a call that is over. Its future holds `tensors`."""
    future = torch.futures.Future()
    future.set_result(tensors)
    return torch._C._distributed_c10d._create_work_from_future(future)


def is_dense(t: torch.Tensor) -> bool:
    """Whether the elements fill one stretch of memory, in any order."""
    return torch.ops.aten.is_non_overlapping_and_dense(t)
