"""The one place at which the device asks what the card would do with a call, and acts on the answer.

Only calls that the card would see are asked about. Where it has one kernel and the device runs several
operators, those are *inner* calls. So are the steps of their backward pass.
"""

import os
import re
import threading
from collections.abc import Sequence
from typing import Any

import torch

from jaxnpu._src.base import caller
from jaxnpu._src.support.lookup import Support
from jaxnpu._src.torch_device import internals, questions, verdicts
from jaxnpu._src.torch_device.internals import Kernel
from jaxnpu._src.torch_device.record import RECORD, CallSite, ReportedWarning
from jaxnpu._src.torch_device.settings import SETTINGS

_FORBIDS_FALLBACK = "TORCH_NPU_FALLBACK_CPU_DISABLE"
_IS_INNER = "jaxnpu_inner"  # a key in the metadata of autograd's nodes
# torch_npu replaces PyTorch's formula for these by one operator (op-plugin's derivatives.yaml).
_REPLACED_STEPS = {"BinaryCrossEntropyWithLogitsBackward0", "GatherBackward0", "RenormBackward0"}


class _Thread(threading.local):
    is_in_kernel = False


_THREAD = _Thread()
_WARNED_AS_SLOW: set[str] = set()  # the overloads whose fallback to the CPU has had its one warning


def checked(overload: str, names: Sequence[str], kernel: Kernel, *, has_graph: bool = False) -> Kernel:
    """`kernel`, as what the card runs whole for `overload`: its calls are checked, and its inner ones not.

    Args:
      names: those of its positional arguments.
      has_graph: whether autograd records its inner calls.
    """

    def checking(*args: Any, **kwargs: Any) -> Any:
        if _THREAD.is_in_kernel or not SETTINGS.asks:
            return kernel(*args, **kwargs)
        check(overload, dict(zip(names, args, strict=False), **kwargs))
        first_node = internals.next_node_number() if has_graph else None
        _THREAD.is_in_kernel = True
        try:
            results = kernel(*args, **kwargs)
        finally:
            _THREAD.is_in_kernel = False
        if first_node is not None:
            _mark_as_inner(results, range(first_node, internals.next_node_number()))
        return results

    return checking


def _mark_as_inner(results: Any, numbers: range) -> None:
    """Marks the nodes of autograd that a kernel has made, which are those with these numbers."""
    if not numbers:
        return
    parts = results if isinstance(results, tuple | list) else [results]
    nodes = [part.grad_fn for part in parts if isinstance(part, torch.Tensor)]
    while nodes:
        node = nodes.pop()
        if node is not None and internals.node_number(node) in numbers and _IS_INNER not in node.metadata:
            node.metadata[_IS_INNER] = True
            nodes += [earlier for earlier, _ in node.next_functions]


def check(overload: str, arguments: dict[str, Any]) -> bool:
    """Records, warns or raises, as the card's verdict and the settings ask.

    Returns:
      Whether the call was listed as one that the card itself runs on the CPU.
    """
    if _THREAD.is_in_kernel or not SETTINGS.asks:
        return False
    node = internals.running_node()
    if node is not None and (_IS_INNER in node.metadata or node.name() in _REPLACED_STEPS):
        return False
    support = verdicts.verdict_on(overload, arguments)
    if support.verdict == "passes":
        RECORD.passed.add(overload)
    elif support.verdict == "unknown":
        RECORD.unknown.add(overload)
    elif support.verdict == "cpu":
        _fall_back(overload, support)
    else:
        refuse(overload, support, questions.better_types(overload, arguments))
    return support.verdict == "cpu"


def refuse(overload: str, support: Support, better_types: tuple[str, ...] = ()) -> None:
    """Meets a call that the card refuses as the setting `refusals` says."""
    if not SETTINGS.asks:
        return
    site = CallSite(_users_line(), overload, support.reason, support.source, better_types)
    RECORD.refused.add(site)
    message = f"an NPU would refuse this call: {site.explanation}"
    if SETTINGS.raises:
        raise RuntimeError(message)
    caller.warn(message, SETTINGS.torch_folder, category=ReportedWarning)


def _fall_back(overload: str, support: Support) -> None:
    site = CallSite(_users_line(), overload, support.reason, support.source)
    # torch_npu's variable guards only operators that have no kernel, and no kernel that chooses the CPU.
    has_no_kernel = questions.ask(overload, questions.Question(None)).verdict == "cpu"
    if has_no_kernel and _forbids_fallback():
        site = site._replace(reason=f"{support.reason}, and {_FORBIDS_FALLBACK} forbids the CPU")
        RECORD.refused.add(site)
        raise RuntimeError(f"an NPU would refuse this call: {site.explanation}")
    RECORD.slow.add(site)
    if overload not in _WARNED_AS_SLOW:
        _WARNED_AS_SLOW.add(overload)
        message = f"an NPU would fall back to the CPU here, which is slow: {support.reason}"
        caller.warn(message, SETTINGS.torch_folder, category=ReportedWarning)


def _forbids_fallback() -> bool:
    """Reads the variable as torch_npu does: it is on if it starts with a number other than 0."""
    return re.match(r"\s*[+-]?0*[1-9]", os.environ.get(_FORBIDS_FALLBACK, "")) is not None


def _users_line() -> str:
    _, line = caller.caller(SETTINGS.torch_folder)
    node = internals.running_node()
    if node is None:
        return line
    # A thread of autograd's own has no line of the user's, and elsewhere the line only says `backward()`.
    return f"{line}, in {node.name()}"
