"""GELU. Before the 950, torch_npu ignores `approximate`, and its kernels have the tanh form."""

from typing import Any

from jaxnpu._src.placement.chips import chip_spec
from jaxnpu._src.torch_device import internals
from jaxnpu._src.torch_device.fallback import fallback
from jaxnpu._src.torch_device.internals import Kernel
from jaxnpu._src.torch_device.record import warn
from jaxnpu._src.torch_device.settings import COMPATIBLE_IMPL, SETTINGS


def _ignores_approximate() -> bool:
    """The rule of op-plugin's GeluKernelNpuOpApi.cpp. Only the aclnn path reads the option."""
    is_compatible = SETTINGS.is_compatible and not SETTINGS.chip.jit_compile
    return chip_spec(SETTINGS.chip).legacy and not is_compatible


def kernel_of(overload: str) -> Kernel:
    """The CPU's kernel, in the form that the card would take."""
    operator = internals.operator_named(overload)

    def kernel(*args: Any, approximate: str = "none", **kwargs: Any) -> Any:
        if approximate == "none" and _ignores_approximate():
            warn(f"the {SETTINGS.chip.name} computes gelu in its tanh form, unless {COMPATIBLE_IMPL} is 1")
            approximate = "tanh"
        return fallback(operator, *args, approximate=approximate, **kwargs)

    return kernel
