"""The devices whose Philox stream is known, and how each spreads a draw over its threads."""

import re
from dataclasses import dataclass

from jaxnpu._src.base.shapes import as_int, ceil_div
from jaxnpu._src.placement.chips import Chip

BLOCK_THREADS = 256


@dataclass(frozen=True)
class Gpu:
    """An NVIDIA card, by its multiprocessor count and the threads that each can hold.

    Args:
      sm_count: its streaming multiprocessors.
      threads_per_sm: the threads that each can hold, at least 256.

    Raises:
      ValueError: if either is too small.

    >>> npu.random.Philox(0, device=npu.random.Gpu(84, 1536))
    Philox(seed=0, offset=0, device=Gpu(sm_count=84, threads_per_sm=1536))
    """

    sm_count: int
    threads_per_sm: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "sm_count", as_int(self.sm_count, "sm_count", at_least=1))
        threads = as_int(self.threads_per_sm, "threads_per_sm", at_least=BLOCK_THREADS)
        object.__setattr__(self, "threads_per_sm", threads)


DeviceLike = str | Gpu | Chip
Device = str | Gpu  # a key of the table below, or a card that is not in it
ASCEND_950 = "Ascend950"

DEVICES = {
    ASCEND_950: Gpu(78, 2048),  # constants in its kernels, chosen to match the H20; not its core count
    "H20": Gpu(78, 2048),
    "V100": Gpu(80, 2048),
    "A100": Gpu(108, 2048),
    "H100-SXM": Gpu(132, 2048),
    "H100-PCIe": Gpu(114, 2048),
    "T4": Gpu(40, 1024),
    "RTX-3090": Gpu(82, 1536),
    "RTX-4090": Gpu(128, 1536),
    "RTX-4090D": Gpu(114, 1536),
}


def _key(name: str) -> str:
    return re.sub(r"^(NVIDIA)?(GEFORCE|TESLA)?(RTX|ASCEND)?", "", re.sub(r"[\s_-]", "", name.upper()))


_BY_KEY = {_key(name): name for name in DEVICES}


def parse_device(device: DeviceLike) -> Device:
    if isinstance(device, Gpu):
        return device
    name = device.name if isinstance(device, Chip) else device
    if not isinstance(name, str):
        raise TypeError(f"device must be a name or a Gpu(sm_count, threads_per_sm), got {device!r}")
    if _key(name) in _BY_KEY:
        return _BY_KEY[_key(name)]
    if _key(name) == "H100":
        raise ValueError("device 'H100' stands for two cards with different streams: H100-SXM and H100-PCIe")
    if _key(name).startswith(("910", "310")):
        raise ValueError(
            f"the random stream of the {name} is not known: no output of a chip before the 950 was found to "
            "check a model against. Ascend950 is the one Ascend device here"
        )
    raise ValueError(
        f"unknown device {name!r}; the devices are {', '.join(DEVICES)}, or Gpu(sm_count, threads_per_sm)"
    )


def thread_count(device: Device, numel: int) -> int:
    """The threads that draw `numel` elements: one each, until the card is full."""
    gpu = device if isinstance(device, Gpu) else DEVICES[device]
    cap = gpu.sm_count * (gpu.threads_per_sm // BLOCK_THREADS)
    return BLOCK_THREADS * max(1, min(ceil_div(numel, BLOCK_THREADS), cap))


def cost(device: Device, numel: int, lanes: int) -> int:
    """The 32-bit words that each thread uses, when one cipher call serves `lanes` elements."""
    return 4 * ceil_div(numel, lanes * thread_count(device, numel))
