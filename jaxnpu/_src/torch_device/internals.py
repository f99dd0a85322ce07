"""PyTorch's private interfaces for making a device. Only this file and `patches/` use any."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import UnsupportedOperatorException
from torch.utils import backend_registration

from jaxnpu._src.views.view import View

Operator = Any  # an overload such as torch.ops.aten.add.Tensor
Kernel = Callable[..., Any]
CPU = torch.device("cpu")
# The dispatch keys of an added device.
BACKEND = "PrivateUse1"
AUTOGRAD = "AutogradPrivateUse1"
AUTOCAST = "AutocastPrivateUse1"
DEVICE_TYPE = int(torch._C._autograd.DeviceType.PrivateUse1)
# By their bytes, the types in which elements move with every bit kept.
WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}

_COMPOSITES = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
empty = torch._C._VariableFunctions.empty  # without the wrapper that `patches` puts around torch.empty


def claim_device(module: ModuleType) -> None:
    """Names PyTorch's spare device "npu", with `module` as `torch.npu`."""
    name = torch._C._get_privateuse1_backend_name()
    if name != "privateuseone":
        raise RuntimeError(f"PyTorch has room for one added device, and {name!r} has taken it")
    backend_registration._setup_privateuseone_for_python_backend("npu", module)
    backend_registration._generate_storage_methods_for_privateuse1_backend("npu")


def present_kernel(name: str, key: str, *, namespace: str = "aten") -> Kernel:
    """The kernel that a key has so far. It stays the same when another is registered."""
    call = torch.library.get_kernel(f"{namespace}::{name}", key).call_boxed
    return functools.partial(call, torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key)))


def cpu_kernel(name: str) -> Kernel:
    """The CPU's kernel of an operator that touches no data, and so takes a device's tensor as it is."""
    return present_kernel(name, "CPU")


_set = cpu_kernel("set_.source_Storage_storage_offset")


def point(t: torch.Tensor, storage: torch.UntypedStorage, view: View) -> torch.Tensor:
    """Makes `t` a view of `storage`, which must be large enough."""
    _set(t, storage, view.offset, view.shape, view.strides)
    return t


def view_of(t: torch.Tensor) -> View:
    return View(tuple(t.size()), t.stride(), t.storage_offset())  # a lazy parameter refuses `shape`


def on_cpu(memory: torch.UntypedStorage, dtype: torch.dtype, view: View) -> torch.Tensor:
    """A CPU tensor over `memory`."""
    return empty(0, dtype=dtype, device=CPU).set_(memory, view.offset, view.shape, view.strides)


class _Bytes:
    """Shows a CPU storage to NumPy, and keeps it alive. `Tensor.numpy` would forbid any later resize."""

    def __init__(self, memory: torch.UntypedStorage) -> None:
        self._memory = memory
        address = memory.data_ptr()
        self.__array_interface__ = {"shape": (memory.nbytes(),), "typestr": "|u1", "data": (address, False)}


def as_vector(memory: torch.UntypedStorage, dtype: np.dtype) -> np.ndarray:
    """A NumPy vector that shares the whole elements of a CPU storage."""
    count = memory.nbytes() // dtype.itemsize
    if count == 0:  # it may have no address
        return np.empty(0, dtype)
    return np.asarray(_Bytes(memory))[: count * dtype.itemsize].view(dtype)


def copy_bytes(target: torch.UntypedStorage, source: torch.UntypedStorage) -> None:
    """Copies as many bytes as the shorter of two CPU storages has."""
    shared = View.whole((min(target.nbytes(), source.nbytes()),))
    on_cpu(target, torch.uint8, shared).copy_(on_cpu(source, torch.uint8, shared))


class _DLTensor(ctypes.Structure):
    """The first fields of DLPack's description of a tensor."""

    _fields_ = (("data", ctypes.c_void_p), ("device_type", ctypes.c_int32), ("index", ctypes.c_int32))


_DL_ADDED_DEVICE = 12  # kDLExtDev
_read_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(_DLTensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def blank(dtype: torch.dtype, index: int) -> torch.Tensor:
    """A tensor of a device, to be pointed at a storage."""
    if index == 0:
        return torch._C._acc.create_empty_tensor((0,), dtype)
    # PyTorch lets Python choose another index only by importing a tensor that claims to have it.
    capsule = torch._C._to_dlpack(empty(1, dtype=dtype, device=CPU))
    description = _read_capsule(capsule, b"dltensor").contents
    description.device_type = _DL_ADDED_DEVICE
    description.index = index
    t = torch._C._from_dlpack(capsule)
    if t.dtype != dtype:
        raise NotImplementedError(f"{dtype} is modelled only on npu:0")
    return t


def over(memory: torch.UntypedStorage, device: torch.device) -> torch.UntypedStorage:
    """A storage on `device` at the same address. It does not keep `memory` alive."""
    return torch._C._construct_storage_from_data_pointer(memory.data_ptr(), device, memory.nbytes())


def repoint(storage: torch.UntypedStorage, memory: torch.UntypedStorage) -> None:
    """Moves a storage, and with it all its views. A swap refuses two unequal sizes unless one is 0."""
    storage._swap_data_ptr_(over(torch.UntypedStorage(0), storage.device))
    storage._swap_data_ptr_(over(memory, storage.device))


def tensors_on(storage: torch.UntypedStorage) -> int:
    """How many tensors view a storage."""
    return torch._C._storage_Use_Count(storage._cdata) - 1  # the Python object is a user too


def with_lazy_signs(t: torch.Tensor, of: torch.Tensor) -> torch.Tensor:
    """`t`, marked as conjugated or negated if `of` is."""
    if of.is_conj():
        torch._C._set_conj(t, True)
    if of.is_neg():
        torch._C._set_neg(t, True)
    return t


def is_lazy_zeros(t: torch.Tensor) -> bool:
    """Whether `t` is zeros without a storage, such as some backward formulas make."""
    return t._is_zerotensor()


def is_traced(t: torch.Tensor) -> bool:
    """Whether Python computes `t`'s operators, as for a fake tensor or a DTensor. It then has no memory."""
    return t._python_dispatch


class UntraceableError(UnsupportedOperatorException):
    """Says that its argument needs real tensors. Dynamo knows the base class, and breaks the graph there."""

    def __str__(self) -> str:
        return f"{self.func} needs real tensors on the npu device, and not fake ones or DTensors"


def keep_out_of_graphs(function: Any) -> None:
    """Makes Dynamo break its graph at a call of `function`, where it would trace the Python code."""
    function._torchdynamo_disable = True


below_autograd = torch._C._AutoDispatchBelowAutograd
without_autocast = torch._C._DisableAutocast  # of any device, for the time of a `with` statement


def identity(generator: torch.Generator) -> int:
    """A number by which to know a generator, since a kernel gets another Python object for it."""
    return generator._cdata


def schema(operator: Operator) -> Any:
    return operator._schema


def takes_numbers_as_tensors(operator: Operator) -> bool:
    return torch._C._should_allow_numbers_as_tensors(operator.overloadpacket.__name__)


def operator_named(name: str) -> Operator:
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def argument_names(name: str) -> tuple[str, ...]:
    return tuple(argument.name for argument in schema(operator_named(name)).arguments)


@functools.cache
def out_arguments(name: str) -> frozenset[str]:
    """The `out=` arguments of an overload. One that is not ATen's can have only `out`."""
    try:
        arguments = schema(operator_named(name)).arguments
    except AttributeError:
        return frozenset({"out"})
    return frozenset(argument.name for argument in arguments if argument.is_out)


def unobserved() -> contextlib.AbstractContextManager[None]:
    """Within it no subclass, mode or autocast sees a call, as none sees the steps of a card's kernel."""
    if torch._C._is_any_autocast_enabled():  # the CPU's would cast the CPU tensors that a kernel works on
        return _unobserved_by_autocast_too()
    return torch._C.DisableTorchFunction()


@contextlib.contextmanager
def _unobserved_by_autocast_too() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), without_autocast():
        yield


has_storage = torch._C._has_storage
running_node = torch._C._current_autograd_node  # the step of a backward pass that this thread is in, or None
next_node_number = torch._C._autograd._get_sequence_nr  # each thread numbers the nodes that it makes


def node_number(node: torch.autograd.graph.Node) -> int:
    return node._sequence_nr()


def composites() -> Iterator[tuple[str, tuple[str, ...]]]:
    """Operators that PyTorch writes in other operators, each with the keys at which a device gets that."""
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    for name in torch._C._dispatch_get_all_op_names():
        if not name.startswith("aten::"):
            continue
        if any(has(name, key) for key in _COMPOSITES):
            yield name.removeprefix("aten::"), (BACKEND,)
        elif has(name, "CompositeImplicitAutograd"):
            yield name.removeprefix("aten::"), (BACKEND, AUTOGRAD)


def composites_with_cpu_kernels() -> Iterator[str]:
    """Operators whose generic kernel would outrank a device's fallback, and leave the CPU's strides."""
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("aten::") and has(name, "CPU") and any(has(name, key) for key in _COMPOSITES):
            yield name.removeprefix("aten::")
