"""The devices whose Philox stream is known, and how each spreads a draw over its threads."""

import json
import re
from dataclasses import astuple, dataclass
from typing import Literal, NamedTuple

from jaxnpu._src.base.shapes import as_int, ceil_div
from jaxnpu._src.placement.chips import Chip, chip_name

BLOCK_THREADS = 256  # a grid of threads grows by this many at a time

# One call of Philox gives four words. Its *lanes* are the elements that it serves: four that take a word
# each, or two that take 64 random bits each.
WORDS_PER_CALL = 4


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


class DeviceSpec(NamedTuple):
    """What is known of one device.

    Attributes:
      stream: its row in `philox/streams.py`.
      grid: the card whose threads draw a tensor, if threads do.
      names: a pattern for what `torch.cuda.get_device_name` calls it, after `_bare_name`.
    """

    stream: Literal["cuda", "950", "910B"]
    grid: Gpu | None = None
    names: str = ""


DEVICES = {
    ASCEND_950: DeviceSpec("950", Gpu(78, 2048)),  # constants in its kernels, chosen to match the H20
    "Ascend910B": DeviceSpec("910B"),
    "Ascend910_93": DeviceSpec("910B"),
    "H20": DeviceSpec("cuda", Gpu(78, 2048), names="H203E"),
    "V100": DeviceSpec("cuda", Gpu(80, 2048), names=r"V100S?(SXM[23]|PCIE|DGXS|FHHL)?(\d\dGB)?"),
    "A100": DeviceSpec("cuda", Gpu(108, 2048), names=r"A100(SXM4?|PCIE)?(\d\dGB)?(PCIE)?"),
    "H100-SXM": DeviceSpec("cuda", Gpu(132, 2048), names="H10080GBHBM3|H100SXM5(80GB)?"),
    "H100-PCIe": DeviceSpec("cuda", Gpu(114, 2048)),
    "T4": DeviceSpec("cuda", Gpu(40, 1024)),
    "RTX-3090": DeviceSpec("cuda", Gpu(82, 1536)),
    "RTX-4090": DeviceSpec("cuda", Gpu(128, 1536)),
    "RTX-4090D": DeviceSpec("cuda", Gpu(114, 1536)),
}


def parse_device(device: DeviceLike) -> Device:
    """Any name of a device becomes its key in `DEVICES`. A `Gpu` stays as it is."""
    if isinstance(device, Gpu):
        return device
    name = device.name if isinstance(device, Chip) else device
    if not isinstance(name, str):
        raise TypeError(f"device must be a name or a Gpu(sm_count, threads_per_sm), got {device!r}")
    if name in DEVICES:
        return name
    chip = chip_name(name)
    if not chip:
        return _find_card(name)
    if f"Ascend{chip}" not in DEVICES:
        raise ValueError(
            f"the random stream of the {chip} is not known; those of the 910B, 910_93 and 950 are"
        )
    return f"Ascend{chip}"


def _find_card(name: str) -> str:
    """Looks an NVIDIA card up in `DEVICES`, however its name is spelt."""
    bare = _bare_name(name)
    for known, spec in DEVICES.items():
        matches_pattern = spec.names and re.fullmatch(spec.names, bare)
        if bare == _bare_name(known) or matches_pattern:
            return known
    if bare == "H100":
        raise ValueError("device 'H100' stands for two cards with different streams: H100-SXM and H100-PCIe")
    raise ValueError(
        f"unknown device {name!r}; the devices are {', '.join(DEVICES)}, or Gpu(sm_count, threads_per_sm)"
    )


def _bare_name(name: str) -> str:
    """Drops brands and separators: "NVIDIA GeForce RTX 4090 D" becomes "4090D"."""
    joined = re.sub(r"[\s_-]", "", name.upper())
    return re.sub(r"^(NVIDIA)?(GEFORCE|TESLA)?(RTX)?", "", joined)


def device_as_text(device: Device) -> str:
    """Checkpoints hold a device as JSON: its name, or the two numbers of a `Gpu`."""
    return json.dumps(astuple(device) if isinstance(device, Gpu) else device)


def device_from_text(text: str | bytes) -> Device:
    device = json.loads(text)
    return parse_device(Gpu(*device) if isinstance(device, list) else device)


def device_spec(device: Device) -> DeviceSpec:
    return DeviceSpec("cuda", device) if isinstance(device, Gpu) else DEVICES[device]


def thread_count(device: Device, numel: int) -> int:
    """The threads that draw `numel` elements: one each, until the card is full."""
    gpu = device_spec(device).grid
    if gpu is None:
        raise ValueError(f"the {device} draws a tensor whole, with no slice plan and no grid of threads")
    largest_grid = gpu.sm_count * (gpu.threads_per_sm // BLOCK_THREADS)
    grid = min(ceil_div(numel, BLOCK_THREADS), largest_grid)
    return BLOCK_THREADS * max(1, grid)


def cost(device: Device, numel: int, *, lanes: int) -> int:
    """The words that each thread uses to draw `numel` elements, which is how far they take the generator."""
    calls = ceil_div(numel, lanes * thread_count(device, numel))
    return WORDS_PER_CALL * calls
