"""`torch.compile`: Dynamo traces the program, and each graph then runs operator by operator."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import jaxnpu
from jaxnpu._src.torch_device.devices import is_npu
from jaxnpu._src.torch_device.patches.patch import Original
from jaxnpu._src.torch_device.record import warn

_TORCH_NPUS_BACKENDS = ("npu", "npugraph_ex", "npugraphs")
_SOURCE = str(Path(jaxnpu.__file__).with_name("_src"))


def run_eagerly(graph: torch.fx.GraphModule, inputs: list[Any], **options: Any) -> Callable[..., Any]:
    """A back end. It does not split operators further, so it computes what the program would without it."""
    warn("torch.compile traced the program, but runs it eagerly: the card's compilers are not modelled")
    return graph.forward


def without_inductor(
    original: Original, compiler: object, graph: torch.fx.GraphModule, inputs: list[Any], **kwargs: Any
) -> Any:
    # A graph without inputs on the device may still make tensors there.
    values = [node.meta.get("example_value") for node in graph.graph.nodes]
    if any(map(is_npu, [*inputs, *values])):
        return run_eagerly(graph, inputs)
    return original(compiler, graph, inputs, **kwargs)


def with_npu_backends(original: Original, compiler_fn: Any) -> Any:
    is_torch_npus = isinstance(compiler_fn, str) and compiler_fn in _TORCH_NPUS_BACKENDS
    return run_eagerly if is_torch_npus else original(compiler_fn)


def without_own_frames(original: Original, converter: object, frame: Any, *args: Any, **kwargs: Any) -> Any:
    """Dynamo asks once for each function. The answer stays on its code, and covers all that it calls."""
    if not frame.f_code.co_filename.startswith(_SOURCE):
        return original(converter, frame, *args, **kwargs)
    from torch._dynamo.types import ConvertFrameReturn, FrameAction, FrameExecStrategy  # loaded by now

    return ConvertFrameReturn(FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP))
