"""An `npu` device for PyTorch, and a stand-in for torch_npu. Importing this changes nothing in PyTorch."""

from jaxnpu._src.torch_device.install import install

__all__ = ["install"]
