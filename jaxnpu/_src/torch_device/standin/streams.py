"""Streams and events. Every operator has finished when it returns, so nothing ever waits."""

import contextlib
import functools
import itertools
import threading
import time
from collections.abc import Iterator
from typing import Any, Self

import torch

from jaxnpu._src.torch_device import devices, internals
from jaxnpu._src.torch_device.devices import CURRENT, DeviceLike, index_of

__all__ = ["Event", "Stream", "StreamContext", "current_stream", "default_stream", "set_stream", "stream"]

_PYTORCHS_EVENT = torch.Event
_PYTORCHS_STREAM = torch.Stream
_IDS = itertools.count(1)  # 0 is each device's default stream


class _Substitute(type):
    """For a class that takes the place of its base: whatever is an instance of that, is one of this too."""

    def __subclasscheck__(cls, subclass: type) -> bool:
        if cls in (AnyEvent, AnyStream):
            return issubclass(subclass, cls.__bases__[0])
        return super().__subclasscheck__(subclass)

    def __instancecheck__(cls, instance: object) -> bool:
        return issubclass(type(instance), cls)


def _means_npu(device: DeviceLike) -> bool:
    return isinstance(device, int | None) or torch.device(device).type == "npu"


class AnyEvent(torch.Event, metaclass=_Substitute):
    """Takes the place of `torch.Event`, whose C++ cannot wait for the device or time it."""

    def __new__(cls, device: DeviceLike = None, **options: bool) -> Any:
        if cls is not AnyEvent:
            return super().__new__(cls, device, **options)
        return Event(**options) if _means_npu(device) else _PYTORCHS_EVENT(device, **options)


class AnyStream(torch.Stream, metaclass=_Substitute):
    """Takes the place of `torch.Stream`, whose C++ knows only one stream, on npu:0."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is not AnyStream:
            return super().__new__(cls, *args, **kwargs)
        names_a_stream = len(args) > 1 or "stream_id" in kwargs
        if names_a_stream or not _means_npu(args[0] if args else kwargs.get("device")):
            return _PYTORCHS_STREAM(*args, **kwargs)
        return Stream(*args, **kwargs)


class _Finished:
    device: torch.device | None

    def query(self) -> bool:
        return True

    def synchronize(self, *_: object, **__: object) -> None:
        """There is nothing to wait for."""

    def __repr__(self) -> str:
        return f"<torch_npu.npu.{type(self).__name__} on {self.device}>"


class Event(_Finished, _PYTORCHS_EVENT):  # type: ignore[misc, valid-type]
    wait = _Finished.synchronize
    device = None  # the base's cannot be set
    _seconds: float | None = None

    def __new__(cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> Self:
        event = super().__new__(cls, "npu")
        event.device = devices.npu(CURRENT.index)
        return event

    def record(self, stream: torch.Stream | None = None) -> None:
        self._seconds = time.perf_counter()
        self.device = (stream or current_stream()).device

    def elapsed_time(self, end_event: "Event") -> float:
        """Milliseconds of the host's time, which say nothing of a device's."""
        if self._seconds is None or end_event._seconds is None:
            raise RuntimeError("both events must be recorded first")
        return 1e3 * (end_event._seconds - self._seconds)


class Stream(_Finished, _PYTORCHS_STREAM):  # type: ignore[misc, valid-type]
    wait_stream = wait_event = _Finished.synchronize

    def __new__(cls, device: DeviceLike = None, priority: int = 0, **known: int) -> Self:
        """`known` may give the `stream_id` and the `device_index` of a stream that exists."""
        stream_id = known["stream_id"] if "stream_id" in known else next(_IDS)
        index = index_of(known.get("device_index", device))
        stream = super().__new__(cls, stream_id, index, internals.DEVICE_TYPE)
        stream.npu_stream = stream_id
        stream.priority = priority
        return stream

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def is_capturing(self) -> bool:
        return False

    def __enter__(self) -> Self:
        _THREAD.blocks.append(stream(self))
        _THREAD.blocks[-1].__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        _THREAD.blocks.pop().__exit__(*error)


class _Thread(threading.local):
    """As on a card, each thread has its own current stream on each device."""

    def __init__(self) -> None:
        self.current: dict[int, torch.Stream] = {}
        self.blocks: list[contextlib.AbstractContextManager[Any]] = []  # the open `with` blocks of streams


_THREAD = _Thread()


@functools.cache
def _default_stream(index: int) -> Stream:
    return Stream(stream_id=0, device_index=index)


def default_stream(device: DeviceLike = None) -> Stream:
    return _default_stream(index_of(device))


def current_stream(device: DeviceLike = None) -> Stream:
    index = index_of(device)
    return _THREAD.current.get(index) or _default_stream(index)


def set_stream(stream: torch.Stream | None) -> None:
    """Also makes the stream's device the current one."""
    if stream is not None:
        CURRENT.index = index_of(stream.device)
        _THREAD.current[CURRENT.index] = stream


@contextlib.contextmanager
def _using(stream: torch.Stream | None) -> Iterator[None]:
    if stream is None:
        yield
        return
    with devices.using(stream.device):
        before = current_stream()
        set_stream(stream)
        try:
            yield
        finally:
            set_stream(before)


class StreamContext(contextlib.ExitStack):
    """A class, since Dynamo gives it to `isinstance` once it is in `torch.cuda`."""

    def __init__(self, stream: torch.Stream | None) -> None:
        super().__init__()
        self.stream = stream

    def __enter__(self) -> Self:
        self.enter_context(_using(self.stream))
        return self


def stream(stream: torch.Stream | None) -> StreamContext:
    return StreamContext(stream)
