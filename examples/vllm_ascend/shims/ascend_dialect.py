"""Lets the interpreter of stock Triton 3.6 run, in NumPy, kernels that are written for Ascend's fork."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import triton
import triton._utils
import triton.backends
import triton.language as tl
import wrapt
from stubs import add_stubs
from triton.language.semantic import TritonSemantic
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle


class Driver:
    """vLLM uses Triton only if one driver is active, and vllm-ascend sizes its grids by the cores."""

    # The interpreter runs a grid's programs in turn, so more cores would gain nothing.
    utils = SimpleNamespace(get_device_properties=lambda device: {"num_aicore": 1, "num_vectorcore": 1})

    @staticmethod
    def is_active() -> bool:
        return True


def arange_of_any_length(
    semantic: TritonSemantic, start: int, end: int, *, ret_ty: object = None
) -> tl.tensor:
    block = tl.block_type(tl.int32, [end - start])
    handle = semantic.builder.create_make_range(block.to_ir(semantic.builder), start, end)
    return semantic.tensor(handle, block)


def with_boolean_comparisons(
    binary_op: Callable[..., TensorHandle], builder: object, args: Any, kwargs: Any
) -> TensorHandle:
    """The interpreter gives a comparison its operands' type, so that `mask & (scale != 0.0)` fails."""
    result = binary_op(*args, **kwargs)
    return TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result


def apply() -> None:
    triton.backends.backends.clear()
    triton.backends.backends["ascend"] = SimpleNamespace(driver=Driver)
    triton.runtime.driver.set_active(Driver())

    # These are imported at start-up, but SmolLM2's kernels do not call them.
    add_stubs("triton.language.extra.cann.extension", "extract_slice", "get_element", "insert_slice")

    # In Ascend's dialect, the length of a block need not be a power of two.
    triton._utils.is_power_of_two = lambda length: True
    TritonSemantic.arange = arange_of_any_length

    wrapt.wrap_function_wrapper(InterpreterBuilder, "binary_op", with_boolean_comparisons)
