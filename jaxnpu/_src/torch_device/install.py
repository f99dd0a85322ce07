"""`install`: checks the environment before PyTorch is imported, and then registers the device."""

import atexit
import importlib.util
import os
import re
import typing
from pathlib import Path

from jaxnpu._src.base.arrays import require
from jaxnpu._src.placement.chips import DEFAULT_CHIP, Chip, ChipLike, chip_spec, parse_chip
from jaxnpu._src.torch_device.report import print_report
from jaxnpu._src.torch_device.settings import SETTINGS, Refusals

TESTED_TORCH = ("2.13", "2.14")


def install(chip: ChipLike = DEFAULT_CHIP, *, strict: bool = False, refusals: Refusals = "warn") -> None:
    """Gives PyTorch an `npu` device, and makes `torch_npu` importable, for the rest of the process.

    Call it before importing torch_npu or any library that looks for it, and before any backward pass. At
    exit, a report on standard error says what the card would refuse, and what was modelled. `jaxnpu run` and
    `pytest --npu-chip` call it. A second call changes only `strict` and `refusals`.

    Args:
      chip: the chip to model. By name it starts with torch_npu's own setting of `allow_internal_format`.
      strict: whether an operator that is not modelled raises, instead of running on the CPU. A call that
        the card would refuse then raises too.
      refusals: what a call that the card would refuse does. With "warn" it warns and runs, with "error" it
        raises RuntimeError, and with "ignore" no call is looked up.

    Raises:
      ValueError: if the chip or `refusals` is unknown.
      ImportError: if PyTorch is not installed.
      RuntimeError: beside a real torch_npu, with an untested PyTorch, or if another chip was installed.
    """
    family = parse_chip(chip)
    if refusals not in typing.get_args(Refusals):
        raise ValueError(f"refusals must be 'warn', 'error' or 'ignore', got {refusals!r}")
    if SETTINGS.device_name:
        if family.name != SETTINGS.chip.name:
            raise RuntimeError(
                f"this process already has a {SETTINGS.chip.name}; start another for a {family.name}"
            )
        SETTINGS.strict = bool(strict)
        SETTINGS.refusals = refusals
        return
    _refuse_other_torch_npu()
    torch = require("torch", "torch")
    _refuse_untested(torch.__version__)
    from jaxnpu._src.torch_device.registration import register  # here, since it imports PyTorch

    if isinstance(chip, Chip):
        SETTINGS.chip = chip
    else:
        SETTINGS.chip = Chip(chip, allow_internal_format=chip_spec(family).internal_by_default)
    SETTINGS.strict = bool(strict)
    SETTINGS.refusals = refusals
    SETTINGS.torch_folder = f"{Path(str(torch.__file__)).parent}{os.sep}"
    register()
    SETTINGS.device_name = _device_name(chip, family)
    atexit.register(print_report)


def _refuse_other_torch_npu() -> None:
    place = None
    try:
        found = importlib.util.find_spec("torch_npu")
    except ValueError:  # a mock has no spec
        place = "imported already"
    else:
        is_mere_folder = found is not None and found.origin is None and found.submodule_search_locations
        if found is not None and not is_mere_folder:
            place = found.origin or "imported already"
    if place:
        raise RuntimeError(
            f"a real torch_npu or a mock of it is present ({place}); use an environment without"
        )


def _refuse_untested(version: str) -> None:
    major_and_minor = ".".join(version.split(".")[:2])
    if major_and_minor not in TESTED_TORCH:
        raise RuntimeError(
            f"the npu device uses PyTorch's private interfaces, and is tested only with "
            f"{' and '.join(TESTED_TORCH)}; this is {version}"
        )


def _device_name(chip: ChipLike, family: Chip) -> str:
    """The name that was given, if that is one chip's. Otherwise, the name of some chip of the family."""
    if isinstance(chip, str) and re.fullmatch(r"Ascend\d[\w-]*", chip):
        # A family's name is no chip's: to torch_npu, a bare Ascend910B is even another generation.
        names_a_family = chip.removeprefix("Ascend") in (family.name, "910C")
        if not names_a_family:
            return chip
    return chip_spec(family).example
