"""What a patch of PyTorch is, and how it is applied."""

import enum
import functools
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import wrapt
from torch.jit import _builtins
from torch.overrides import handle_torch_function, has_torch_function
from torch.utils import _device

Original = Callable[..., Any]


class When(enum.Enum):
    """The occasion on which a patch is applied."""

    INSTALL = enum.auto()
    SEVERAL_DEVICES = enum.auto()  # at the first use of a device, if there are several
    TRANSFER = enum.auto()  # when the program imports `transfer_to_npu`


class Wrapper(NamedTuple):
    """Takes the place of a function, and is given the original as its first argument."""

    function: Callable[..., Any]


@dataclass(frozen=True)
class Patch:
    """One row of the table.

    Attributes:
      name: its test is `test_patch_NAME`.
      reason: why PyTorch's own code cannot serve.
      changes: for each dotted name, a `Wrapper` or the value that replaces it. With a colon after its module,
        as in "torch._dynamo:reset", a name is changed only once the program has imported that module.
      when: the occasion.
    """

    name: str
    reason: str
    changes: Mapping[str, Any]
    when: When = When.INSTALL

    def apply(self) -> None:
        for target, value in self.changes.items():
            module, colon, _ = target.partition(":")
            if colon:
                wrapt.register_post_import_hook(functools.partial(_change_within, target, value), module)
            else:
                owner, _, name = target.rpartition(".")
                _change(pkgutil.resolve_name(owner), name, value)


def wrapped(function: Callable[..., Any], *targets: str) -> dict[str, Wrapper]:
    """The changes that put one wrapper around each of these dotted names."""
    return dict.fromkeys(targets, Wrapper(function))


def _change_within(target: str, value: Any, module: Any) -> None:
    _, _, path = target.partition(":")
    *owners, name = path.split(".")
    _change(functools.reduce(getattr, owners, module), name, value)


def _change(owner: Any, name: str, value: Any) -> None:
    if not isinstance(value, Wrapper):
        setattr(owner, name, value)
        return
    original = getattr(owner, name)
    # Before the first change, so that it lists the originals.
    factories = _device._device_constructors()
    is_operator = inspect.ismodule(owner) and inspect.isbuiltin(inspect.unwrap(original))
    around = _around_operator if is_operator else _around
    new = around(original, value.function)

    # These parts of PyTorch know functions by identity.
    if is_operator and original in factories:
        factories.add(new)
    script_name = _builtins._find_builtin(original) if is_operator else None
    if script_name:
        _builtins._register_builtin(new, script_name)
    for_lazy_parameters = torch.nn.parameter.UninitializedTensorMixin._allowed_methods
    if original in for_lazy_parameters:
        for_lazy_parameters.append(new)
    setattr(owner, name, new)


def _around(original: Original, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return function(original, *args, **kwargs)

    return wrapper


def _around_operator(original: Original, function: Callable[..., Any]) -> Callable[..., Any]:
    """Shows itself to `__torch_function__`, which asks such things as `func is torch.empty_like`."""

    @functools.wraps(original)
    def operator(*args: Any, **kwargs: Any) -> Any:
        given = (*args, *kwargs.values())
        if has_torch_function(given):
            return handle_torch_function(operator, given, *args, **kwargs)
        return function(original, *args, **kwargs)

    operator.__qualname__ = original.__name__  # by which pickle finds it in its module
    return operator
