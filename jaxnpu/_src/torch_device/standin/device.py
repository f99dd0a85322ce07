"""`torch.npu`: the devices and their settings."""

import dataclasses
import os
import re
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import torch

from jaxnpu._src.placement.chips import chip_spec, soc_version
from jaxnpu._src.torch_device import devices
from jaxnpu._src.torch_device.devices import CURRENT, DEVICES, DeviceLike, device_count, index_of
from jaxnpu._src.torch_device.record import warn
from jaxnpu._src.torch_device.settings import SETTINGS
from jaxnpu._src.torch_device.usage import capacity

__all__ = [
    "are_compatible_impl_enabled",
    "config",
    "current_device",
    "device",
    "device_count",
    "device_of",
    "get_amp_supported_dtype",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_soc_version",
    "init",
    "is_available",
    "is_bf16_supported",
    "is_current_stream_capturing",
    "is_initialized",
    "is_jit_compile_false",
    "set_compile_mode",
    "set_device",
    "set_option",
    "synchronize",
    "use_compatible_impl",
]


def _get_device_index(device: DeviceLike, optional: bool = False, allow_cpu: bool = False) -> int:
    if isinstance(device, int):
        return device
    if allow_cpu and device is not None and torch.device(device).type == "cpu":
        return -1
    return index_of(device)


def set_device(device: DeviceLike) -> None:
    devices.start()
    CURRENT.index = index_of(device)


def current_device() -> int:
    return CURRENT.index


def synchronize(device: DeviceLike = None) -> None:
    """Every operator has finished when it returns."""
    index_of(device)


class device:
    """Makes a device current for a block. A negative index changes nothing."""

    def __init__(self, device: DeviceLike) -> None:
        self.idx = index_of(device)
        self.prev_idx = -1

    def __enter__(self) -> None:
        self.prev_idx = current_device()
        set_device(self.idx)

    def __exit__(self, *_: object) -> None:
        set_device(self.prev_idx)


class device_of(device):
    def __init__(self, obj: torch.Tensor | torch.UntypedStorage) -> None:
        super().__init__(obj.device if obj.device.type == "npu" else -1)


def is_available() -> bool:
    return device_count() > 0


def is_initialized() -> bool:
    """A device needs no preparation."""
    return is_available() and not DEVICES.is_bad_fork


def init() -> None:
    devices.start()


def is_current_stream_capturing() -> bool:
    return False


def get_device_name(device: DeviceLike = None) -> str:
    index_of(device)
    return SETTINGS.device_name


def get_device_properties(device: DeviceLike = None) -> SimpleNamespace:
    devices.start()
    return SimpleNamespace(name=get_device_name(device), total_memory=capacity())


def get_device_capability(device: DeviceLike = None) -> tuple[int, int] | None:
    """An NPU has none. As in torch_npu, a variable gives one to programs for CUDA that must have it."""
    given = re.fullmatch(r"(\d+)\.(\d+)", os.environ.get("TORCH_NPU_DEVICE_CAPABILITY", ""))
    return (int(given[1]), int(given[2])) if given else None


def get_soc_version() -> int:
    """torch_npu's number for the chip that `get_device_name` names."""
    return soc_version(SETTINGS.device_name)


def get_cann_version(module: str = "CANN") -> str:
    return "9.1.0"


def is_bf16_supported(including_emulation: bool = False) -> bool:
    return chip_spec(SETTINGS.chip).bfloat16


def get_amp_supported_dtype() -> list[torch.dtype]:
    dtypes = [torch.float16, torch.float32]
    if is_bf16_supported():
        dtypes.append(torch.bfloat16)
    return dtypes


class _Config:
    __slots__ = ()

    @property
    def allow_internal_format(self) -> bool:
        # This is not listed as a refusal, since a program may ask by `getattr` with a default.
        message = "on an NPU, allow_internal_format can only be set, and reading it raises AttributeError"
        if SETTINGS.raises:
            raise AttributeError(message)
        if SETTINGS.asks:
            warn(message)
        return SETTINGS.chip.allow_internal_format

    @allow_internal_format.setter
    def allow_internal_format(self, allowed: bool) -> None:
        SETTINGS.chip = dataclasses.replace(SETTINGS.chip, allow_internal_format=bool(allowed))
        if allowed and not SETTINGS.chip.allow_internal_format:
            warn(f"the {SETTINGS.chip.name} keeps allow_internal_format off")


config = _Config()


def is_jit_compile_false() -> bool:
    return not SETTINGS.chip.jit_compile


def set_compile_mode(jit_compile: bool = False) -> None:
    SETTINGS.chip = dataclasses.replace(SETTINGS.chip, jit_compile=bool(jit_compile))
    if jit_compile and not SETTINGS.chip.jit_compile:
        warn(f"the {SETTINGS.chip.name} keeps jit_compile off")


def use_compatible_impl(is_enable: bool) -> None:
    """Of all that this changes on a card, only the form of `gelu` is modelled."""
    SETTINGS.compatible_impl = bool(is_enable)


def are_compatible_impl_enabled() -> bool:
    return SETTINGS.is_compatible


def set_option(option: Mapping[str, Any]) -> None:
    for name, value in option.items():
        if name == "ALLOW_INTERNAL_FORMAT":
            config.allow_internal_format = value == "enable"
        elif name == "jitCompile":
            set_compile_mode(value == "enable")
        else:
            warn(f"the option {name!r} is not modelled, and changes nothing")


# What PyTorch asks of a device's module. Without `_initialized`, checkpointing would not replay dropout.
INTERNAL = {
    "_initialized": True,
    "_is_in_bad_fork": lambda: DEVICES.is_bad_fork,
    "_lazy_init": init,
    "_get_device_index": _get_device_index,
    "_utils": SimpleNamespace(_get_device_index=_get_device_index),
}
