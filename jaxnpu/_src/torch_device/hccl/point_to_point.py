"""Sends and receives. Each begins at once, and blocks only in `wait`."""

import collections
import zlib
from collections.abc import Callable, Sequence
from datetime import timedelta

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from jaxnpu._src.torch_device.hccl import elements, rules
from jaxnpu._src.torch_device.hccl.links import FIRST_FREE_TAG, GROUPS_TIMEOUT, Header, Link
from jaxnpu._src.torch_device.record import warn

# C++ keeps only its own half of a work that is written in Python, so the other half is kept here.
_UNFINISHED: set["Pending"] = set()


class Pending(dist.Work):
    """The work of a call that is still to be finished.

    Args:
      tensors: its result.
      finish: waits for at most so long, and ends the call.
      is_ready: tells whether the other side has begun, so that `finish` would not wait for it.
    """

    def __init__(
        self, tensors: list[Tensor], finish: Callable[[timedelta], None], is_ready: Callable[[], bool]
    ) -> None:
        super().__init__()
        self._tensors = tensors
        self._finish: Callable[[timedelta], None] | None = finish
        self._is_ready = is_ready
        self._error: RuntimeError | None = None
        _UNFINISHED.add(self)

    def wait(self, timeout: timedelta = GROUPS_TIMEOUT) -> bool:
        finish = self._finish
        self._finish = None  # gloo's own works can be waited for only once
        _UNFINISHED.discard(self)
        if finish:
            try:
                finish(timeout)
            except RuntimeError as error:
                self._error = error
        if self._error:
            raise self._error
        return True

    def is_completed(self) -> bool:
        if self._finish and not self._is_ready():
            return False
        return self.wait()

    def result(self) -> list[Tensor]:
        self.wait()
        return self._tensors

    def get_future(self) -> torch.futures.Future:
        future = torch.futures.Future()
        future.set_result(self.result())
        return future


def together(works: Sequence[Pending]) -> Pending:
    """One work that stands for several."""

    def finish(timeout: timedelta) -> None:
        for work in works:
            work.wait(timeout)

    return Pending([], finish, lambda: all(work.is_completed() for work in works))


class Post:
    """One rank's sends and receives in a group. As in HCCL, they meet in order, whatever their tags.

    Attributes:
      batch: within a block that coalesces calls, their works so far.
    """

    def __init__(self, link: Link) -> None:
        self.batch: list[Pending] | None = None
        self._link = link
        self._begun: collections.Counter[tuple[str, int]] = collections.Counter()
        # Gloo has no connection from a rank to itself, so such calls wait here, by their kind and number.
        self._to_itself: dict[tuple[str, int], tuple[Header, np.ndarray]] = {}

    def send(self, t: Tensor, peer: int, tag: int) -> Pending:
        rules.check_tensors("send", inputs=[t])
        return self._begin("send", t, elements.untiled(t).copy(), peer, tag)

    def recv(self, t: Tensor, peer: int, tag: int) -> Pending:
        rules.check_tensors("recv", outputs=[t])
        room = elements.untiled(t)
        return self._begin("recv", t, room, peer, tag)

    def _begin(self, kind: str, t: Tensor, values: np.ndarray, peer: int, tag: int) -> Pending:
        rules.check_rank(kind, peer, self._link.size)
        self._begun[kind, peer] += 1
        header = Header(f"{kind} of {values.size} elements of {t.dtype}", tag=tag)
        begin = self._with_itself if peer == self._link.rank else self._with_another
        work = begin(kind, t, values, peer, header)
        if self.batch is not None:
            self.batch.append(work)
        return work

    def _with_another(self, kind: str, t: Tensor, values: np.ndarray, peer: int, header: Header) -> Pending:
        link = self._link
        # Gloo aborts the process if a message is longer than its room. With the size in the tag, a send and
        # a receive that disagree never meet, and only their headers do.
        checksum = zlib.crc32(f"{self._begun[kind, peer]} {_contents(header)}".encode())
        data_tag = FIRST_FREE_TAG + checksum % 2**30
        with link.reaching(peer, header.call):
            data = link.send(values, peer, data_tag) if kind == "send" else link.recv(values, peer, data_tag)
        greeting = link.greet(kind, peer, header)

        def finish(timeout: timedelta) -> None:
            self._compare(peer, header, link.answer_to(greeting, timeout))
            link.finish([data], peer, header.call, timeout)
            _deliver(kind, t, values)

        return Pending([t], finish, lambda: greeting.is_answered)

    def _with_itself(self, kind: str, t: Tensor, values: np.ndarray, peer: int, header: Header) -> Pending:
        number = self._begun[kind, peer]
        self._to_itself[kind, number] = (header, values)
        counterpart = ("recv" if kind == "send" else "send", number)

        def finish(timeout: timedelta) -> None:
            if counterpart not in self._to_itself:
                raise RuntimeError(
                    f"this rank waits for itself in {header.call}, and on a card would hang; "
                    "begin both sides first, as batch_isend_irecv does"
                )
            other_header, other_values = self._to_itself.pop(counterpart)
            self._compare(peer, header, other_header)
            if kind == "recv":
                values[:] = other_values
            _deliver(kind, t, values)

        return Pending([t], finish, lambda: counterpart in self._to_itself)

    def _compare(self, peer: int, mine: Header, theirs: Header) -> None:
        if _contents(mine) != _contents(theirs):
            raise self._link.disagreement(peer, f"called {mine.call}", f"called {theirs.call}")
        if mine.tag != theirs.tag:
            warn("HCCL ignores tags, so a send has met a recv with another tag: they meet in their order")


def _contents(header: Header) -> str:
    """The size and the type, without the kind of call."""
    _, _, contents = header.call.partition(" of ")
    return contents


def _deliver(kind: str, t: Tensor, values: np.ndarray) -> None:
    """A plain tensor has received into its own memory, and a tiled one into a copy."""
    if kind == "recv" and elements.is_tiled(t):
        elements.store_by_rows(t, values)
