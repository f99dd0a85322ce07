"""Threads take turns on the device, as their kernels would on a card's one default stream."""

import functools
import os
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from jaxnpu._src.torch_device.internals import unobserved

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

TURN = threading.RLock()  # reentrant, since one kernel calls others

# A forked child has only the thread that forked, so no other may hold the lock at that moment.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=TURN.acquire, after_in_parent=TURN.release, after_in_child=TURN.release)


def in_turn(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """`function`, made to wait until no other thread uses the device's memory or generators.

    Use it only below autograd. That has locks of its own, and holds them while it calls kernels.
    """

    @functools.wraps(function)
    def waiting(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        with TURN, unobserved():
            return function(*args, **kwargs)

    return waiting
