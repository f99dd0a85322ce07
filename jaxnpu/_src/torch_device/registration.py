"""Registers the device, its kernels and the stand-in with PyTorch. That cannot be undone."""

import functools
import warnings
from typing import Any, NoReturn

import torch

from jaxnpu._src.torch_device import draws, internals, kernels, recurrent
from jaxnpu._src.torch_device.fallback import fallback
from jaxnpu._src.torch_device.internals import AUTOCAST, AUTOGRAD, BACKEND, Kernel
from jaxnpu._src.torch_device.moves import as_device_errors
from jaxnpu._src.torch_device.patches import pinning, runtime, storages
from jaxnpu._src.torch_device.standin import modules, operators
from jaxnpu._src.torch_device.state import STATE

_LIBRARIES: list[torch.library.Library] = []  # a registration lasts only as long as its library
# Composites that would look for a device's own convolution, or draw `normal_`, which is another kernel.
_ALSO_ON_CPU = (
    "convolution",
    "_convolution",
    "convolution_backward",
    "normal.float_float",
    "normal.float_float_out",
)


def _library(namespace: str, kind: str = "IMPL") -> torch.library.Library:
    _LIBRARIES.append(torch.library.Library(namespace, kind))
    return _LIBRARIES[-1]


def _counted(name: str, kernel: Kernel) -> Kernel:
    short = name.partition(".")[0]

    def counted(*args: Any, **kwargs: Any) -> Any:
        STATE.modelled[short] += 1
        return kernel(*args, **kwargs)

    return counted


def _refuse_autocast(*_: object, **__: object) -> NoReturn:
    raise NotImplementedError(
        "autocast is not modelled on the npu device: convert the model and inputs instead"
    )


def _shares_a_kind(a: torch.Tensor, b: torch.Tensor) -> bool:
    """So `Module.npu` moves each parameter's data, and tied weights stay tied."""
    return all(
        t.layout == torch.strided and not t.is_quantized and t.device.type in ("cpu", "npu") for t in (a, b)
    )


def register() -> None:
    internals.claim_device(modules.make_importable())
    aten, everything = _library("aten"), _library("_")
    composites = recurrent.COMPOSITES | draws.COMPOSITES
    checked = {
        name: as_device_errors()(kernel)
        for name, kernel in (kernels.KERNELS | draws.KERNELS | composites).items()
    }
    table = {name: _counted(name, kernel) for name, kernel in (kernels.VIEWS | checked).items()}
    table |= draws.COUNTING_THEMSELVES | kernels.UNMODELLED_COMPOSITES
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns of each kernel that is overridden
        for name, kernel in table.items():
            aten.impl(name, kernel, BACKEND)
        for name in composites | kernels.UNMODELLED_COMPOSITES:
            aten.impl(name, table[name], AUTOGRAD)
        for key in (BACKEND, AUTOGRAD):
            aten.impl("_has_compatible_shallow_copy_type", _shares_a_kind, key)
        for name in {*internals.composites_with_cpu_kernels(), *_ALSO_ON_CPU} - table.keys():
            aten.impl(name, functools.partial(fallback, internals.operator_named(name)), BACKEND)
        for key in ("Conjugate", "Negative"):  # their fallback copies, which would come back here
            aten.impl("_copy_from", torch.library.fallthrough_kernel, key)
        everything.fallback(fallback, BACKEND)
        everything.fallback(_refuse_autocast, AUTOCAST)
    operators.define(_library("npu", "FRAGMENT"))
    for patches in (storages, pinning, runtime):
        patches.apply()
    torch.autograd.set_multithreading_enabled(False)  # or backward would run on a thread of the device's
