"""Registers the device, its kernels and the stand-in with PyTorch. That cannot be undone."""

import functools
import warnings
from typing import Any, NoReturn

import torch

from jaxnpu._src.torch_device import internals
from jaxnpu._src.torch_device.fallback import fallback, run_on_cpu
from jaxnpu._src.torch_device.fused.bridge import kernel_of
from jaxnpu._src.torch_device.fused.table import FUSED
from jaxnpu._src.torch_device.generators import UnknownDrawError
from jaxnpu._src.torch_device.internals import AUTOCAST, AUTOGRAD, BACKEND, Kernel
from jaxnpu._src.torch_device.moves import as_device_errors
from jaxnpu._src.torch_device.patches import pinning, runtime, storages
from jaxnpu._src.torch_device.record import count_modelled, count_unmodelled
from jaxnpu._src.torch_device.standin import modules, operators
from jaxnpu._src.torch_device.table import KERNELS, Level, Row
from jaxnpu._src.torch_device.turns import in_turn

_LIBRARIES: list[torch.library.Library] = []  # a registration lasts only as long as its library
# Composites that would look for a device's own convolution, or draw `normal_`, which is another kernel.
_ALSO_ON_CPU = (
    "convolution",
    "_convolution",
    "convolution_backward",
    "normal.float_float",
    "normal.float_float_out",
)


def register() -> None:
    internals.claim_device(modules.make_importable())
    aten = _library("aten")
    everything = _library("_")
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns of each kernel that is overridden
        rows = {name: row for row in KERNELS for name in row.operators.split()}
        for name, row in rows.items():
            kernel = _as_row_says(name, row)
            aten.impl(name, kernel, BACKEND)
            if row.level is Level.COMPOSITE:
                aten.impl(name, kernel, AUTOGRAD)
        for name in {*internals.composites_with_cpu_kernels(), *_ALSO_ON_CPU} - rows.keys():
            aten.impl(name, functools.partial(fallback, internals.operator_named(name)), BACKEND)
        for key in ("Conjugate", "Negative"):  # their fallback copies, which would come back here
            aten.impl("_copy_from", torch.library.fallthrough_kernel, key)
        everything.fallback(fallback, BACKEND)
        everything.fallback(_refuse_autocast, AUTOCAST)
    libraries = {namespace: _library(namespace, "FRAGMENT") for namespace in ("npu", "atb")}
    operators.define(libraries["npu"])
    for fused in FUSED:
        library = libraries[fused.namespace]
        library.define(fused.schema())
        # The same kernel serves with and without autograd, and tells a caller with CPU tensors what is wrong.
        kernel = kernel_of(fused)
        for key in (BACKEND, "CPU", "Autograd"):
            library.impl(fused.name, kernel, key)
    modules.add_operators(FUSED)
    for patches in (storages, pinning, runtime):
        patches.apply()


def _library(namespace: str, kind: str = "IMPL") -> torch.library.Library:
    library = torch.library.Library(namespace, kind)
    _LIBRARIES.append(library)
    return library


def _as_row_says(name: str, row: Row) -> Kernel:
    """The row's kernel for the overload `name`, with its errors, its counting and its turn around it."""
    kernel = row.kernel
    if row.asks_rules:
        kernel = as_device_errors()(kernel)
    if row.is_draw:
        on_cpu = row.on_cpu or functools.partial(run_on_cpu, internals.operator_named(name))
        kernel = _counted_if_known(name, kernel, on_cpu)
    elif row.is_counted:
        kernel = _counted(name, kernel)
    if row.level is Level.MEMORY:
        kernel = in_turn(kernel)
    return kernel


def _counted(name: str, kernel: Kernel) -> Kernel:
    operator, _, _ = name.partition(".")

    def counted(*args: Any, **kwargs: Any) -> Any:
        count_modelled(operator)
        return kernel(*args, **kwargs)

    return counted


def _counted_if_known(name: str, kernel: Kernel, on_cpu: Kernel) -> Kernel:
    operator, _, _ = name.partition(".")

    def drawn(*args: Any, **kwargs: Any) -> Any:
        try:
            result = kernel(*args, **kwargs)
        except UnknownDrawError as error:
            count_unmodelled(operator, f" here ({error})")
        else:
            count_modelled(operator)
            return result
        return on_cpu(*args, **kwargs)

    return drawn


def _refuse_autocast(*_: object, **__: object) -> NoReturn:
    raise NotImplementedError(
        "autocast is not modelled on the npu device: convert the model and inputs instead"
    )
