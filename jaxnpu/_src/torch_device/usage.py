"""How much memory each device has, and how much of it is taken."""

import collections
import functools
import os
from dataclasses import dataclass, field
from pathlib import Path

import torch

from jaxnpu._src.placement.chips import chip_spec
from jaxnpu._src.torch_device.devices import device_count
from jaxnpu._src.torch_device.settings import SETTINGS
from jaxnpu._src.torch_device.sizes import GIB, spelled

_CONTAINERS_LIMIT = Path("/sys/fs/cgroup/memory.max")


@dataclass
class Tally:
    """A quantity as `torch.npu.memory_stats` gives it. The last two fields are its gains and its losses."""

    current: int = 0
    peak: int = 0
    allocated: int = 0
    freed: int = 0

    # Any thread may free a buffer at any time. Python switches threads only at calls, so these have none.
    def add(self, amount: int) -> None:
        self.allocated += amount
        self.current += amount
        if self.current > self.peak:
            self.peak = self.current

    def remove(self, amount: int) -> None:
        self.freed += amount
        self.current -= amount


@dataclass
class Usage:
    """The memory of one device.

    Attributes:
      nbytes: those of its storages, padding included.
      storages: how many of them hold any byte.
      failures: how often it was out of memory.
      fraction: the share of its capacity to which the program has limited itself.
    """

    nbytes: Tally = field(default_factory=Tally)
    storages: Tally = field(default_factory=Tally)
    failures: int = 0
    fraction: float = 1.0

    def take(self, nbytes: int) -> None:
        if nbytes:
            self.nbytes.add(nbytes)
            self.storages.add(1)

    def give_back(self, nbytes: int) -> None:
        if nbytes:
            self.nbytes.remove(nbytes)
            self.storages.remove(1)


USAGE: dict[int, Usage] = collections.defaultdict(Usage)  # by the device's index


def capacity() -> int:
    """The bytes of each device. Ask only once the number of devices is settled."""
    return SETTINGS.memory or _default_capacity()


@functools.cache
def _default_capacity() -> int:
    """The chip's, unless all devices together could then take more than half of the host."""
    host = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit = _CONTAINERS_LIMIT.read_text().strip() if _CONTAINERS_LIMIT.exists() else "max"
    if limit != "max":
        host = min(host, int(limit))
    return min(chip_spec(SETTINGS.chip).memory_gib * GIB, host // 2 // device_count())


def check_room(index: int, nbytes: int) -> None:
    """Raises PyTorch's error if a device cannot take `nbytes` more."""
    usage = USAGE[index]
    if usage.nbytes.current + nbytes > usage.fraction * capacity():
        raise out_of_memory(index, f"{spelled(nbytes)} more")


def out_of_memory(index: int, wanted: str) -> torch.OutOfMemoryError:
    """Counts a failure, and gives its error. Libraries look for the first words, to try a smaller batch."""
    usage = USAGE[index]
    usage.failures += 1
    message = (
        f"NPU out of memory. npu:{index} holds {spelled(usage.nbytes.current)} of its {spelled(capacity())}, "
        f"and cannot take {wanted}"
    )
    if usage.fraction < 1:
        message += f"; the program allowed itself {usage.fraction:.0%}"
    of_chip = chip_spec(SETTINGS.chip).memory_gib
    if not SETTINGS.memory and capacity() < of_chip * GIB:
        message += (
            f". The chip has {of_chip} GiB, but the devices get only half of this host's memory, unless "
            "`jaxnpu run --memory` or JAXNPU_MEMORY gives another size"
        )
    return torch.OutOfMemoryError(message)
