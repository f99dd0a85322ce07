"""The devices of a process: how many there are, which is current, and which one a kernel runs on."""

import contextlib
import functools
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from jaxnpu._src.torch_device.internals import Kernel

DeviceLike: TypeAlias = torch.device | str | int | None

VISIBLE = "ASCEND_RT_VISIBLE_DEVICES"


class _Current(threading.local):
    index = 0


CURRENT = _Current()


@dataclass
class Devices:
    """What the first use of a device settles. Until then, a program may still set the variable.

    Attributes:
      count: how many there are, or None before the first use.
      needs_guard: false once there is known to be one device, which this process may use.
      is_bad_fork: whether the process was forked after its parent's first use.
      prepare_for_several: is called at the first use, if there are several.
    """

    count: int | None = None
    needs_guard: bool = True
    is_bad_fork: bool = False
    prepare_for_several: Callable[[], None] | None = None


DEVICES = Devices()
_STARTING = threading.Lock()


def _after_fork() -> None:
    DEVICES.is_bad_fork = DEVICES.count is not None
    DEVICES.needs_guard = True


os.register_at_fork(after_in_child=_after_fork)


def device_count() -> int:
    if DEVICES.count is not None:
        return DEVICES.count
    # As torch_npu does, this reads numbers and commas, up to the first thing that is neither.
    listed = re.match(r"\d+(,\d+)*", os.environ.get(VISIBLE, "0"))
    return len(listed[0].split(",")) if listed else 0


def start() -> None:
    """Comes before every use of a device."""
    if DEVICES.is_bad_fork:
        raise RuntimeError(
            "a process that was forked after its parent used the npu device cannot use it, here as on a "
            "card; start the process with the method 'spawn'"
        )
    if DEVICES.count is not None:
        return
    with _STARTING:
        count = device_count()
        if count == 0:
            raise RuntimeError(f"there is no npu device, since {VISIBLE} is {os.environ[VISIBLE]!r}")
        if count > 1 and DEVICES.count is None and DEVICES.prepare_for_several:
            DEVICES.prepare_for_several()
        DEVICES.count = count
        DEVICES.needs_guard = count > 1


def index_of(device: DeviceLike) -> int:
    """The index of a device that exists. No index, or a negative one, means the current device."""
    if isinstance(device, int | None):
        index = device
    elif torch.device(device).type == "npu":
        index = torch.device(device).index
    else:
        raise ValueError(f"Expected a npu device, but got: {device}")
    if index is None or index < 0:
        return CURRENT.index
    count = device_count()
    if index >= count:
        present = "is one npu device" if count == 1 else f"are {count} npu devices"
        raise RuntimeError(f"there {present}, so no npu:{index}; list more in {VISIBLE}, as in 0,1")
    return index


def check_index(device: torch.device | None) -> None:
    if device is not None and device.type == "npu":
        index_of(device.index)


@functools.cache
def npu(index: int) -> torch.device:
    return torch.device("npu", index)


def is_npu(x: object) -> bool:
    # `is_cpu` is much faster than `device`, and that is much faster than its `type`.
    return isinstance(x, torch.Tensor) and not x.is_cpu and _is_npu_device(x.device)


@functools.cache
def _is_npu_device(device: torch.device) -> bool:
    return device.type == "npu"


@contextlib.contextmanager
def using(device: DeviceLike) -> Iterator[None]:
    """Makes a device current for a block."""
    start()
    before = CURRENT.index
    CURRENT.index = index_of(device)
    try:
        yield
    finally:
        CURRENT.index = before


def guarded(kernel: Kernel, *, may_cross: bool = False) -> Kernel:
    """`kernel`, run with the device of its arguments as the current one, on which it then allocates.

    Args:
      may_cross: whether its tensors may lie on several devices, as those of a copy may.
    """

    @functools.wraps(kernel, updated=())
    def guard(*args: Any, **kwargs: Any) -> Any:
        if not DEVICES.needs_guard:
            return kernel(*args, **kwargs)
        indices = list(dict.fromkeys(_indices((*args, *kwargs.values()))))
        if len(indices) > 1 and not may_cross:
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found "
                f"npu:{indices[0]} and npu:{indices[1]}"
            )
        device = kwargs.get("device")
        if device is None or torch.device(device).type != "npu":
            device = indices[0] if indices else None
        with using(device):
            return kernel(*args, **kwargs)

    return guard


def _indices(values: Iterable[Any]) -> Iterator[int]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _indices(value)
        elif is_npu(value):
            yield value.device.index
