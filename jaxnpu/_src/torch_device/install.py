"""`install`: checks the environment before PyTorch is imported, and then registers the device."""

import importlib
import importlib.util
import os
import re
import typing
from pathlib import Path

from jaxnpu._src.base.arrays import require
from jaxnpu._src.placement.chips import DEFAULT_CHIP, Chip, ChipLike, chip_spec, parse_chip
from jaxnpu._src.torch_device import children
from jaxnpu._src.torch_device.settings import SETTINGS, Refusals
from jaxnpu._src.torch_device.sizes import parse_size

TESTED_TORCH = ("2.13", "2.14")
_OWN_ORIGIN = "jaxnpu"  # of the torch_npu that `_jaxnpu_autoload` offers until the device is installed


def install(
    chip: ChipLike = DEFAULT_CHIP,
    *,
    strict: bool = False,
    refusals: Refusals = "warn",
    memory: int | str | None = None,
) -> None:
    """Gives PyTorch an `npu` device, and makes `torch_npu` importable, for the rest of the process.

    Call it before importing torch_npu or any library that looks for it, and before any backward pass. At
    exit, a report on standard error says what the card would refuse, and what was modelled. `jaxnpu run` and
    `pytest --npu-chip` call it. A second call changes only `strict`, `refusals` and `memory`.

    Child processes get the device too, with the same settings, through the variable `JAXNPU_CHIP`.

    Args:
      chip: the chip to model. By name it starts with torch_npu's own setting of `allow_internal_format`.
      strict: whether an operator that is not modelled raises, instead of running on the CPU. A call that
        the card would refuse then raises too.
      refusals: what a call that the card would refuse does. With "warn" it warns and runs, with "error" it
        raises RuntimeError, and with "ignore" no call is looked up.
      memory: each device's capacity, in bytes or as in "8GiB". By default it is that of `JAXNPU_MEMORY`, or
        else the chip's, as long as all devices together have at most half of the host's memory.

    Raises:
      ValueError: if the chip or `refusals` is unknown, or `memory` is no size.
      ImportError: if PyTorch is not installed.
      RuntimeError: beside a real torch_npu, with an untested PyTorch, or if another chip was installed.
    """
    _install(chip, strict=bool(strict), refusals=refusals, memory=memory, reports_if_idle=True)


def install_from_environment() -> None:
    """Installs the device that the variables describe, unless there is one. Idle, it prints no report."""
    if SETTINGS.device_name:
        return
    _install(
        os.environ[children.CHIP],
        strict=_is_on(children.STRICT),
        refusals=typing.cast(Refusals, os.environ.get(children.REFUSALS) or "warn"),
        memory=None,
        reports_if_idle=False,
    )


def _install(
    chip: ChipLike, *, strict: bool, refusals: Refusals, memory: int | str | None, reports_if_idle: bool
) -> None:
    family = parse_chip(chip)
    if refusals not in typing.get_args(Refusals):
        raise ValueError(f"refusals must be 'warn', 'error' or 'ignore', got {refusals!r}")
    if memory is None:
        memory = os.environ.get(children.MEMORY) or None
    nbytes = None if memory is None else parse_size(memory)
    transfers = _is_on("TORCH_TRANSFER_TO_NPU")

    if not SETTINGS.device_name:
        _register(chip, family)
        children.join_or_begin_report(even_if_idle=reports_if_idle)
    elif family.name != SETTINGS.chip.name:
        raise RuntimeError(
            f"this process already has a {SETTINGS.chip.name}, from `install` or from {children.CHIP}; "
            f"start another for a {family.name}"
        )
    SETTINGS.strict = strict
    SETTINGS.refusals = refusals
    SETTINGS.memory = nbytes
    children.export_settings()
    if transfers:
        importlib.import_module("torch_npu.contrib.transfer_to_npu")


def _is_on(variable: str) -> bool:
    value = os.environ.get(variable) or "0"
    if value not in ("0", "1"):
        raise ValueError(f"{variable} must be 0 or 1, got {value!r}")
    return value == "1"


def _register(chip: ChipLike, family: Chip) -> None:
    _refuse_other_torch_npu()
    os.environ.pop(children.CHIP, None)  # or importing PyTorch would install the variable's chip first
    torch = require("torch", "torch")
    _refuse_untested(torch.__version__)
    from jaxnpu._src.torch_device.registration import register  # here, since it imports PyTorch

    if isinstance(chip, Chip):
        SETTINGS.chip = chip
    else:
        SETTINGS.chip = Chip(chip, allow_internal_format=chip_spec(family).internal_by_default)
    SETTINGS.torch_folder = f"{Path(str(torch.__file__)).parent}{os.sep}"
    register()
    SETTINGS.device_name = _device_name(chip, family)


def _refuse_other_torch_npu() -> None:
    place = None
    try:
        found = importlib.util.find_spec("torch_npu")
    except ValueError:  # a mock has no spec
        place = "imported already"
    else:
        is_mere_folder = found is not None and found.origin is None and found.submodule_search_locations
        if found is not None and not is_mere_folder and found.origin != _OWN_ORIGIN:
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
            f"{' and '.join(TESTED_TORCH)}; this is {version}. Install jaxnpu with its extra `torch`"
        )


def _device_name(chip: ChipLike, family: Chip) -> str:
    """The name that was given, if that is one chip's. Otherwise, the name of some chip of the family."""
    if isinstance(chip, str) and re.fullmatch(r"Ascend\d[\w-]*", chip):
        # A family's name is no chip's: to torch_npu, a bare Ascend910B is even another generation.
        names_a_family = chip.removeprefix("Ascend") in (family.name, "910C")
        if not names_a_family:
            return chip
    return chip_spec(family).example
