"""A pure-functional model of Huawei Ascend NPU tensors."""

import importlib
from typing import Any

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name in ("plot", "random", "rnn", "testing"):
        return importlib.import_module(f"jaxnpu.{name}")
    raise AttributeError(f"module 'jaxnpu' has no attribute {name!r}")
