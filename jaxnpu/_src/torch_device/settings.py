"""What the device was installed as. There is one device in a process, so there is one set of settings."""

from dataclasses import dataclass, field
from typing import Literal

from jaxnpu._src.placement.chips import DEFAULT_CHIP, Chip

Refusals = Literal["warn", "error", "ignore"]


@dataclass
class Settings:
    """The defaults stand until `install` is called.

    Attributes:
      chip: the chip that is modelled, with the program's present choice of its two settings.
      device_name: what `torch.npu.get_device_name` gives. It is empty until the device is installed.
      strict: whether an operator that is not modelled raises, instead of running on the CPU.
      refusals: what to do with a call that the card would refuse. Strict mode overrides it.
      torch_folder: where PyTorch's files are, so that a warning can point past them at the user's line.
    """

    chip: Chip = field(default_factory=lambda: Chip(DEFAULT_CHIP))
    device_name: str = ""
    strict: bool = False
    refusals: Refusals = "warn"
    torch_folder: str = ""

    @property
    def asks(self) -> bool:
        """Whether calls are looked up in the support table at all."""
        return self.strict or self.refusals != "ignore"

    @property
    def raises(self) -> bool:
        """Whether a call that the card would refuse raises."""
        return self.strict or self.refusals == "error"


SETTINGS = Settings()
