"""`torch.npu`: the one device, its settings, its memory and its random state."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any, TypeAlias

import torch

from jaxnpu._src.placement.chips import chip_spec, soc_version
from jaxnpu._src.torch_device.buffers import USAGE
from jaxnpu._src.torch_device.generators import DEFAULT
from jaxnpu._src.torch_device.memory import check_index
from jaxnpu._src.torch_device.record import warn
from jaxnpu._src.torch_device.settings import SETTINGS

__all__ = [
    "are_compatible_impl_enabled",
    "config",
    "current_device",
    "default_generators",
    "device",
    "device_count",
    "empty_cache",
    "get_amp_supported_dtype",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "get_rng_state_all",
    "get_soc_version",
    "init",
    "initial_seed",
    "is_available",
    "is_bf16_supported",
    "is_current_stream_capturing",
    "is_initialized",
    "is_jit_compile_false",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "reset_peak_memory_stats",
    "seed",
    "seed_all",
    "set_compile_mode",
    "set_device",
    "set_option",
    "set_rng_state",
    "set_rng_state_all",
    "synchronize",
    "use_compatible_impl",
]

DeviceLike: TypeAlias = torch.device | str | int | None


def _get_device_index(device: DeviceLike, optional: bool = False, allow_cpu: bool = False) -> int:
    if isinstance(device, int):
        return device
    place = torch.device("npu" if device is None else device)
    if place.type != "npu":
        if allow_cpu and place.type == "cpu":
            return -1
        raise ValueError(f"Expected a npu device, but got: {device}")
    return place.index or 0


def set_device(device: DeviceLike) -> None:
    """There is only one to choose, so this only refuses the others. A negative index means no change."""
    check_index(torch.device("npu", max(0, _get_device_index(device))))


def synchronize(device: DeviceLike = None) -> None:
    """Every operator has finished when it returns."""
    set_device(device)


class device(contextlib.nullcontext):
    def __init__(self, device: DeviceLike) -> None:
        super().__init__()
        set_device(device)


def is_available() -> bool:
    return True


is_initialized = is_available


def init() -> None:
    """The device is always ready, and has no cache of memory."""


empty_cache = init


def is_current_stream_capturing() -> bool:
    return False


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def get_device_name(device: DeviceLike = None) -> str:
    set_device(device)
    return SETTINGS.device_name


def get_device_properties(device: DeviceLike = None) -> SimpleNamespace:
    """The memory is the host's, since that is where tensors lie."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return SimpleNamespace(name=get_device_name(device), total_memory=memory)


def get_soc_version() -> int:
    """torch_npu's number for the chip that `get_device_name` names."""
    return soc_version(SETTINGS.device_name)


def get_cann_version(module: str = "CANN") -> str:
    return "9.1.0"


def is_bf16_supported(including_emulation: bool = False) -> bool:
    return chip_spec(SETTINGS.chip).aclnn_cast  # the chips that have this cast are those with bfloat16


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


def memory_allocated(device: DeviceLike = None) -> int:
    """The bytes of all live storages, padding included. A device's allocator rounds each one up."""
    set_device(device)
    return USAGE.allocated


def max_memory_allocated(device: DeviceLike = None) -> int:
    set_device(device)
    return USAGE.peak


def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    USAGE.peak = memory_allocated(device)


# Nothing is cached, so no more is reserved than is allocated.
memory_reserved = memory_allocated
max_memory_reserved = max_memory_allocated

default_generators = (DEFAULT,)
initial_seed = DEFAULT.initial_seed
seed = seed_all = DEFAULT.seed


def manual_seed(seed: int) -> None:
    DEFAULT.manual_seed(seed)


manual_seed_all = manual_seed


def get_rng_state(device: DeviceLike = None) -> torch.Tensor:
    set_device(device)
    return DEFAULT.get_state()


def set_rng_state(new_state: torch.Tensor, device: DeviceLike = None) -> None:
    set_device(device)
    DEFAULT.set_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state()]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


# What PyTorch asks of a device's module. Without `_initialized`, checkpointing would not replay dropout.
INTERNAL = {
    "_initialized": True,
    "_is_in_bad_fork": lambda: False,
    "_lazy_init": init,
    "_get_device_index": _get_device_index,
    "_utils": SimpleNamespace(_get_device_index=_get_device_index),
}
