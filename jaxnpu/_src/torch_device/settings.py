"""What the device was installed as. All devices of a process are alike, so there is one set of settings."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from jaxnpu._src.placement.chips import DEFAULT_CHIP, Chip

Refusals = Literal["warn", "error", "ignore"]
COMPATIBLE_IMPL = "TORCH_NPU_USE_COMPATIBLE_IMPL"


@dataclass
class Settings:
    """The defaults stand until `install` is called.

    Attributes:
      chip: the chip that is modelled, with the program's present choice of its two settings.
      device_name: what `torch.npu.get_device_name` gives. It is empty until the device is installed.
      strict: whether an operator that is not modelled raises, instead of running on the CPU.
      refusals: what to do with a call that the card would refuse. Strict mode overrides it.
      compatible_impl: what the program has told `torch.npu.use_compatible_impl`, if anything.
      memory: the bytes of each device, if the user has given them.
      journals: the folder in which child processes keep their counts.
      torch_folder: where PyTorch's files are, so that a warning can point past them at the user's line.
    """

    chip: Chip = field(default_factory=lambda: Chip(DEFAULT_CHIP))
    device_name: str = ""
    strict: bool = False
    refusals: Refusals = "warn"
    compatible_impl: bool | None = None
    memory: int | None = None
    journals: Path | None = None
    torch_folder: str = ""

    @property
    def is_compatible(self) -> bool:
        """Whether torch_npu's option for results like a GPU's is on. It starts as its variable says."""
        if self.compatible_impl is None:
            return os.environ.get(COMPATIBLE_IMPL) == "1"
        return self.compatible_impl

    @property
    def asks(self) -> bool:
        """Whether calls are looked up in the support table at all."""
        return self.strict or self.refusals != "ignore"

    @property
    def raises(self) -> bool:
        """Whether a call that the card would refuse raises."""
        return self.strict or self.refusals == "error"


SETTINGS = Settings()
