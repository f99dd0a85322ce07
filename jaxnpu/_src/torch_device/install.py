"""`install`: checks the environment before PyTorch is imported, and then registers the device."""

import atexit
import importlib.util
import os
import re
from pathlib import Path

from jaxnpu._src.base.arrays import require
from jaxnpu._src.placement.chips import DEFAULT_CHIP, Chip, ChipLike, chip_spec, parse_chip
from jaxnpu._src.torch_device.state import STATE, print_report

TESTED_TORCH = ("2.13", "2.14")


def install(chip: ChipLike = DEFAULT_CHIP, *, strict: bool = False) -> None:
    """Gives PyTorch an `npu` device, and makes `torch_npu` importable, for the rest of the process.

    Call it before importing torch_npu or any library that looks for it, and before any backward pass. At
    exit, a report on standard error says what was modelled. `jaxnpu run` and `pytest --npu-chip` call it.

    Args:
      chip: the chip to model. By name it starts with torch_npu's own setting of `allow_internal_format`.
      strict: whether an operator that is not modelled raises, instead of running on the CPU.

    Raises:
      ValueError: if the chip is unknown.
      ImportError: if PyTorch is not installed.
      RuntimeError: beside a real torch_npu, with an untested PyTorch, or if another chip was installed.
    """
    parsed = parse_chip(chip)
    if STATE.device_name:
        if parsed.name != STATE.chip.name:
            raise RuntimeError(
                f"this process already has a {STATE.chip.name}; start another for a {parsed.name}"
            )
        STATE.strict = bool(strict)
        return
    if found := _other_torch_npu():
        raise RuntimeError(
            f"a real torch_npu or a mock of it is present ({found}); use an environment without"
        )
    torch = require("torch", "torch")
    if ".".join(torch.__version__.split(".")[:2]) not in TESTED_TORCH:
        raise RuntimeError(
            f"the npu device uses PyTorch's private interfaces, and is tested only with "
            f"{' and '.join(TESTED_TORCH)}; this is {torch.__version__}"
        )
    from jaxnpu._src.torch_device.registration import register  # here, since it imports PyTorch

    spec = chip_spec(parsed)
    STATE.chip = (
        chip if isinstance(chip, Chip) else Chip(chip, allow_internal_format=spec.internal_by_default)
    )
    STATE.strict, STATE.library = bool(strict), f"{Path(str(torch.__file__)).parent}{os.sep}"
    register()
    # A family's name is no chip's: to torch_npu, a bare Ascend910B is even another generation.
    is_one_chip = (
        isinstance(chip, str)
        and re.fullmatch(r"Ascend\d[\w-]*", chip)
        and chip[6:] not in (parsed.name, "910C")
    )
    STATE.device_name = str(chip) if is_one_chip else spec.example
    atexit.register(print_report)


def _other_torch_npu() -> str | None:
    try:
        found = importlib.util.find_spec("torch_npu")
    except ValueError:  # a mock has no spec
        return "imported already"
    if found is None or (found.origin is None and found.submodule_search_locations):  # a mere folder
        return None
    return found.origin or "imported already"
