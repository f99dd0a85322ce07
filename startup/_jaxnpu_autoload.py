"""Gives the device to any process that has JAXNPU_CHIP set, whether it imports torch or torch_npu first.

PyTorch loads this module as a back end. It is installed beside the package, so that without the variable
`import torch` imports nothing else of jaxnpu. The `.pth` file of the same name starts the finder.
"""

import importlib
import importlib.machinery
import os
import sys
from types import ModuleType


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
        # By the origin, `install` tells this from a real torch_npu.
        # `importlib.abc.Loader` is no base, since importing it would slow the start of each process.
        return importlib.machinery.ModuleSpec(name, self, origin="jaxnpu", is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType:
        autoload()
        return importlib.import_module(spec.name)  # the stand-in's own finder now comes first

    def exec_module(self, module: ModuleType) -> None:
        """The module is complete already."""


def offer_torch_npu() -> None:
    sys.meta_path.append(_Finder())  # last, so that a real torch_npu is found, and then refused
