"""Modules that exist only so that they can be imported."""

import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import NoReturn


def add_stubs(module_name: str, *functions: str) -> None:
    """Makes a module whose functions raise when they are called."""
    module = _module(module_name)
    for name in functions:
        setattr(module, name, _refusing(f"{module_name}.{name}"))


def _module(name: str) -> ModuleType:
    """The module if it is imported already, and else an empty package, inside its parents."""
    if name not in sys.modules:
        spec = importlib.machinery.ModuleSpec(name, loader=None, is_package=True)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        parent, _, own_name = name.rpartition(".")
        if parent:
            setattr(_module(parent), own_name, sys.modules[name])
    return sys.modules[name]


def _refusing(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(f"{name} is only a stub in jaxnpu's example")

    return refuse
