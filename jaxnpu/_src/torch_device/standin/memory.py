"""`torch.npu.memory`. Nothing is cached or rounded up here, so no more is reserved than is allocated."""

import dataclasses
from typing import Any

from jaxnpu._src.torch_device import devices
from jaxnpu._src.torch_device.devices import DeviceLike
from jaxnpu._src.torch_device.sizes import spelled
from jaxnpu._src.torch_device.usage import USAGE, Usage, capacity

__all__ = [
    "empty_cache",
    "get_per_process_memory_fraction",
    "host_empty_cache",
    "ipc_collect",
    "max_memory_allocated",
    "max_memory_cached",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_cached",
    "memory_reserved",
    "memory_stats",
    "memory_stats_as_nested_dict",
    "memory_summary",
    "reset_accumulated_memory_stats",
    "reset_max_memory_allocated",
    "reset_max_memory_cached",
    "reset_peak_memory_stats",
    "set_per_process_memory_fraction",
]


def _usage(device: DeviceLike) -> Usage:
    return USAGE[devices.index_of(device)]


def empty_cache() -> None:
    """There is none."""


def mem_get_info(device: DeviceLike = None) -> tuple[int, int]:
    """The bytes that are free, and all of them. What other processes hold on the device is not counted."""
    devices.start()
    return max(capacity() - memory_allocated(device), 0), capacity()


def memory_allocated(device: DeviceLike = None) -> int:
    return _usage(device).nbytes.current


def max_memory_allocated(device: DeviceLike = None) -> int:
    return _usage(device).nbytes.peak


def memory_stats_as_nested_dict(device: DeviceLike = None) -> dict[str, Any]:
    """A card also counts its pools of small and of large blocks, which do not exist here."""
    usage = _usage(device)
    tallies = dict.fromkeys(("allocation", "active", "segment"), usage.storages)
    tallies |= {f"{kind}_bytes": usage.nbytes for kind in ("allocated", "requested", "active", "reserved")}
    stats: dict[str, Any] = {name: {"all": dataclasses.asdict(tally)} for name, tally in tallies.items()}
    return stats | {"num_alloc_retries": 0, "num_ooms": usage.failures}


def memory_stats(device: DeviceLike = None) -> dict[str, int]:
    flat: dict[str, int] = {}
    for name, stat in memory_stats_as_nested_dict(device).items():
        if isinstance(stat, dict):
            flat |= {f"{name}.all.{field}": amount for field, amount in stat["all"].items()}
        else:
            flat[name] = stat
    return dict(sorted(flat.items()))


def memory_summary(device: DeviceLike = None, abbreviated: bool = False) -> str:
    usage = _usage(device)
    _, total = mem_get_info(device)
    sizes = [f"{name} {spelled(nbytes)}" for name, nbytes in dataclasses.asdict(usage.nbytes).items()]
    counts = [f"{name} {count:,}" for name, count in dataclasses.asdict(usage.storages).items()]
    return (
        f"npu:{devices.index_of(device)}, modelled by jaxnpu with {spelled(total)}\n"
        f"  memory: {', '.join(sizes)}\n"
        f"  storages: {', '.join(counts)}\n"
        f"  times out of memory: {usage.failures}\n"
    )


def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    usage = _usage(device)
    for tally in (usage.nbytes, usage.storages):
        tally.peak = tally.current


def reset_accumulated_memory_stats(device: DeviceLike = None) -> None:
    usage = _usage(device)
    usage.failures = 0
    for tally in (usage.nbytes, usage.storages):
        tally.allocated = 0
        tally.freed = 0


def get_per_process_memory_fraction(device: DeviceLike = None) -> float:
    return _usage(device).fraction


def set_per_process_memory_fraction(fraction: float, device: DeviceLike = None) -> None:
    if not isinstance(fraction, float):
        raise TypeError(f"fraction must be a float, got {fraction!r}")
    if not 0 <= fraction <= 1:
        raise ValueError(f"fraction must be from 0 to 1, got {fraction}")
    _usage(device).fraction = fraction


host_empty_cache = ipc_collect = empty_cache
memory_reserved = memory_cached = memory_allocated
max_memory_reserved = max_memory_cached = max_memory_allocated
reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats
