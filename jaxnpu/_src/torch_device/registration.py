"""Registers the device, its kernels and the stand-in with PyTorch. That cannot be undone."""

import functools
import warnings
from typing import Any

import torch

from jaxnpu._src.support import lookup
from jaxnpu._src.torch_device import autocast, internals
from jaxnpu._src.torch_device.devices import DEVICES, guarded
from jaxnpu._src.torch_device.fallback import fallback, run_on_cpu
from jaxnpu._src.torch_device.fused import traced
from jaxnpu._src.torch_device.fused.bridge import kernel_of
from jaxnpu._src.torch_device.fused.table import FUSED
from jaxnpu._src.torch_device.generators import UnknownDrawError
from jaxnpu._src.torch_device.hccl import kernels as hccl
from jaxnpu._src.torch_device.internals import AUTOCAST, AUTOGRAD, BACKEND, Kernel
from jaxnpu._src.torch_device.moves import as_device_errors
from jaxnpu._src.torch_device.patches import table as patches
from jaxnpu._src.torch_device.patches.patch import When
from jaxnpu._src.torch_device.record import count_modelled, count_unmodelled
from jaxnpu._src.torch_device.refusals import checked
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
# The card's kernels for these do what PyTorch's do: they call an operator that is checked, or only view.
_CHECKED_BY_THEIR_PARTS = (
    *("copy_", "contiguous", "softmax.int", "log_sigmoid", "pdist"),
    *("squeeze", "squeeze.dim", "unsqueeze", "as_strided_"),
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
        on_cpu = {*internals.composites_with_cpu_kernels(), *_ALSO_ON_CPU} - rows.keys()
        guarded_fallback = guarded(fallback)
        for name in on_cpu:
            aten.impl(name, functools.partial(guarded_fallback, internals.operator_named(name)), BACKEND)
        whole = _check_whole_composites(aten, but={*rows, *on_cpu, *_CHECKED_BY_THEIR_PARTS})
        whole += [name for name, row in rows.items() if row.level is Level.COMPOSITE and row.is_checked]
        for name, kernel in autocast.kernels(whole).items():
            aten.impl(name, kernel, AUTOCAST)
        for key in ("Conjugate", "Negative"):  # their fallback copies, which would come back here
            aten.impl("_copy_from", torch.library.fallthrough_kernel, key)
        hccl.register(_library("c10d"))
        everything.fallback(guarded_fallback, BACKEND)
        everything.fallback(torch.library.fallthrough_kernel, AUTOCAST)
    libraries = {namespace: _library(namespace, "FRAGMENT") for namespace in ("npu", "atb")}
    operators.define(libraries["npu"])
    for fused in FUSED:
        library = libraries[fused.namespace]
        library.define(fused.schema())
        # The same kernel serves with and without autograd, and tells a caller with CPU tensors what is wrong.
        kernel = guarded(kernel_of(fused))
        for key in (BACKEND, "CPU", "Autograd"):
            library.impl(fused.name, kernel, key)
        library.impl(fused.name, autocast.uncast(fused.operator()), AUTOCAST)
        library.impl(fused.name, functools.partial(traced.blank_results, fused), "Meta")
    modules.add_operators(FUSED)
    torch.autograd.set_multithreading_enabled(False)  # or backward would run on a thread of the device's
    patches.apply(When.INSTALL)
    DEVICES.prepare_for_several = functools.partial(patches.apply, When.SEVERAL_DEVICES)


def _library(namespace: str, kind: str = "IMPL") -> torch.library.Library:
    library = torch.library.Library(namespace, kind)
    _LIBRARIES.append(library)
    return library


def _check_whole_composites(aten: torch.library.Library, *, but: set[str]) -> list[str]:
    """PyTorch splits these before any fallback sees them, but the card has one kernel for each.

    Returns:
      Their names.
    """
    names = []
    for name, keys in internals.composites():
        if name in but or not lookup.is_registered(name):
            continue
        names.append(name)
        # Both are fetched first, since a kernel below autograd changes the one above it.
        kernels = {key: internals.present_kernel(name, key) for key in keys}
        for key, kernel in kernels.items():
            aten.impl(
                name, checked(name, internals.argument_names(name), kernel, has_graph=key == AUTOGRAD), key
            )
    return names


def _as_row_says(name: str, row: Row) -> Kernel:
    """The row's kernel for the overload `name`, with its errors, counting, turn, check and guard."""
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
    if row.is_checked:
        has_graph = row.level is Level.COMPOSITE
        kernel = checked(name, internals.argument_names(name), kernel, has_graph=has_graph)
    if row.level is not Level.VIEW:
        kernel = guarded(kernel, may_cross=row.may_cross)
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
