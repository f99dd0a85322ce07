"""Streams and events. Every operator has finished when it returns, so nothing ever waits."""

import contextlib
import contextvars
import itertools
import time
from collections.abc import Iterator

from jaxnpu._src.torch_device.memory import npu
from jaxnpu._src.torch_device.standin.device import DeviceLike, set_device

__all__ = ["Event", "Stream", "current_stream", "default_stream", "set_stream", "stream"]

_IDS = itertools.count()


class _Finished:
    def query(self) -> bool:
        return True

    def synchronize(self, *_: object) -> None:
        """There is nothing to wait for."""

    @property
    def device(self) -> object:
        return npu()

    def __repr__(self) -> str:
        return f"<torch_npu.npu.{type(self).__name__} on npu:0>"


class Event(_Finished):
    wait = _Finished.synchronize

    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        self.recorded: float | None = None

    def record(self, stream: "Stream | None" = None) -> None:
        self.recorded = time.perf_counter()

    def elapsed_time(self, end_event: "Event") -> float:
        """Milliseconds of the host's time, which say nothing of a device's."""
        if self.recorded is None or end_event.recorded is None:
            raise RuntimeError("both events must be recorded first")
        return 1e3 * (end_event.recorded - self.recorded)


class Stream(_Finished):
    wait_stream = wait_event = _Finished.synchronize

    def __init__(self, device: DeviceLike = None, priority: int = 0) -> None:
        self.npu_stream = self.stream_id = next(_IDS)
        if device is not None:
            set_device(device)

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event


_DEFAULT = Stream()
_CURRENT = contextvars.ContextVar("current_stream", default=_DEFAULT)  # as on a card, each thread has its own


def default_stream(device: DeviceLike = None) -> Stream:
    return _DEFAULT


def current_stream(device: DeviceLike = None) -> Stream:
    return _CURRENT.get()


def set_stream(stream: Stream | None) -> None:
    if stream is not None:
        _CURRENT.set(stream)


@contextlib.contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    before = current_stream()
    set_stream(stream)
    try:
        yield
    finally:
        set_stream(before)
