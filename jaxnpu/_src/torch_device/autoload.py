"""Gives the device to any process that has JAXNPU_CHIP set, whether it imports torch or torch_npu first.

The wheel has this file at its top level too, as `_jaxnpu_autoload`. PyTorch loads that copy as a back end, so
without the variable `import torch` imports nothing else of jaxnpu. `autoload.pth` starts the finder.
"""

import importlib
import importlib.machinery
import os
import sys
from types import ModuleType

ORIGIN = "jaxnpu"  # tells the finder's torch_npu from a real one


def autoload() -> None:
    """PyTorch calls this at the end of `import torch`."""
    if os.environ.get("JAXNPU_CHIP"):
        from jaxnpu._src.torch_device.install import install_from_environment

        install_from_environment()


class _Finder:
    """Finds torch_npu until the device is installed, and installs that in order to load it."""

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != "torch_npu" or not os.environ.get("JAXNPU_CHIP"):
            return None
        # `importlib.abc.Loader` is no base, since importing it would slow the start of each process.
        return importlib.machinery.ModuleSpec(name, self, origin=ORIGIN, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType:
        autoload()
        return importlib.import_module(spec.name)  # the stand-in's own finder now comes first

    def exec_module(self, module: ModuleType) -> None:
        """The module is complete already."""


def offer_torch_npu() -> None:
    sys.meta_path.append(_Finder())  # last, so that a real torch_npu is found, and then refused
