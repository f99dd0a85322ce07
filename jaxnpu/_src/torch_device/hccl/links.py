"""The exchange of bytes between the ranks of a group, on gloo's sends and receives.

Two ranks that take part in a call first greet each other with a header that describes it. So ranks that
disagree get an error, where a card would hang or mix their data.
"""

import contextlib
import json
import weakref
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as dist

from jaxnpu._src.torch_device.hccl.deadlocks import Wait, Watch

# Gloo's tags. Each kind of call has one for its headers, and is answered by the kind in `_COUNTERPARTS`.
_HEADER_TAGS = {"collective": 0, "send": 1, "recv": 2}
_COUNTERPARTS = {"collective": "collective", "send": "recv", "recv": "send"}
_DATA_TAG = 3
_UNANSWERED_TAG = 4
FIRST_FREE_TAG = 5

_HEADER_BYTES = 512
GROUPS_TIMEOUT = timedelta(0)  # as PyTorch spells "no timeout of the call's own"
_BY_NAME: "weakref.WeakValueDictionary[str, Link]" = weakref.WeakValueDictionary()


class Header(NamedTuple):
    """What one rank tells another about a call.

    Attributes:
      call: in words, all that the two must agree on.
      sent, expected: how many elements it has for the other, and needs from it.
      tag: the program's own, in a send or a receive.
    """

    call: str
    sent: int = 0
    expected: int = 0
    tag: int = 0


class Greeting(NamedTuple):
    """Two headers on their way: `mine` to `peer`, and the peer's into `answer`."""

    peer: int
    mine: Header
    answer: np.ndarray
    works: tuple[dist.Work, dist.Work]
    wait: Wait | None

    @property
    def is_answered(self) -> bool:
        """Gloo's works cannot be polled. But a header has no zero byte, and fills `answer` from the front."""
        return bool(self.answer[-1])


class Membership(NamedTuple):
    """A group's place in the job: its name, and the job's number for each of its ranks."""

    name: str
    ranks: Sequence[int]
    watch: Watch


class Link:
    """One rank's connections to the others of a group.

    Args:
      gloo: the back end, which owns this link.
      membership: None for a group that was made by hand, outside any job.
    """

    def __init__(self, gloo: dist.ProcessGroupGloo, membership: Membership | None) -> None:
        self.rank = gloo.rank()
        self.size = gloo.size()
        self._gloo = weakref.proxy(gloo)  # so that the sockets close as soon as the group is destroyed
        self.membership = membership
        self._peers = [rank for rank in range(self.size) if rank != self.rank]
        self._deadlock = ""
        if membership:
            _BY_NAME[membership.name] = self

    def exchange(self, call: str, parts: Sequence[np.ndarray], counts: Sequence[int]) -> list[np.ndarray]:
        """Sends each rank its part, and returns new vectors with the `counts` elements that each has sent."""
        dtype = parts[0].dtype
        mine = [Header(call, part.size, count) for part, count in zip(parts, counts, strict=True)]
        greetings = [self.greet("collective", peer, mine[peer]) for peer in self._peers]
        theirs = [self.answer_to(greeting) for greeting in greetings]
        theirs.insert(self.rank, mine[self.rank])
        for rank, header in enumerate(theirs):
            if header.call != call:
                raise self.disagreement(rank, f"called {call}", f"called {header.call}")

        # A wrong count shows to two ranks only. They exchange parts anyway, so no third is left waiting.
        received = [np.empty(header.sent, dtype) for header in theirs]
        received[self.rank][:] = parts[self.rank]
        works = {}
        for peer in self._peers:
            with self.reaching(peer, call):
                works[peer] = (
                    self.recv(received[peer], peer, _DATA_TAG),
                    self.send(parts[peer], peer, _DATA_TAG),
                )
        for peer in self._peers:
            self.finish(works[peer], peer, call)

        for rank, (own, other) in enumerate(zip(mine, theirs, strict=True)):
            if own.expected != other.sent:
                raise self.disagreement(
                    rank, f"expects {own.expected} elements in {call}", f"sends {other.sent}"
                )
            if own.sent != other.expected:
                raise self.disagreement(
                    rank, f"sends {own.sent} elements in {call}", f"expects {other.expected}"
                )
        return received

    def greet(self, kind: str, peer: int, header: Header) -> Greeting:
        """Begins a call with a peer, and does not wait. Calls of one kind meet in their order."""
        text = json.dumps(header).ljust(_HEADER_BYTES)
        answer = np.zeros(_HEADER_BYTES, np.uint8)
        wait = self._count(kind, peer, header.call)
        with self.reaching(peer, header.call):
            receiving = self.recv(answer, peer, _HEADER_TAGS[_COUNTERPARTS[kind]])
            sending = self.send(np.frombuffer(bytearray(text, "ascii"), np.uint8), peer, _HEADER_TAGS[kind])
        return Greeting(peer, header, answer, (receiving, sending), wait)

    def answer_to(self, greeting: Greeting, timeout: timedelta = GROUPS_TIMEOUT) -> Header:
        """Waits until the peer has begun its side of the call."""
        with contextlib.ExitStack() as stack:
            if self.membership and greeting.wait and not greeting.is_answered:
                stack.enter_context(self.membership.watch.during(greeting.wait, self._end_deadlock))
            self.finish(greeting.works, greeting.peer, greeting.mine.call, timeout)
        return Header(*json.loads(greeting.answer.tobytes()))

    def send(self, values: np.ndarray, peer: int, tag: int) -> dist.Work:
        return self._gloo.send([torch.from_numpy(values.view(np.uint8))], peer, tag)

    def recv(self, room: np.ndarray, peer: int, tag: int) -> dist.Work:
        return self._gloo.recv([torch.from_numpy(room.view(np.uint8))], peer, tag)

    def finish(
        self, works: Iterable[dist.Work], peer: int, call: str, timeout: timedelta = GROUPS_TIMEOUT
    ) -> None:
        with self.reaching(peer, call):
            for work in works:
                work.wait(timeout)

    def disagreement(self, peer: int, mine: str, theirs: str) -> RuntimeError:
        return RuntimeError(
            f"the ranks disagree, and on a card would hang or mix their data: "
            f"rank {self._in_job(self.rank)} {mine}, but rank {self._in_job(peer)} {theirs}"
        )

    def _in_job(self, rank: int) -> int:
        return self.membership.ranks[rank] if self.membership else rank

    def _count(self, kind: str, peer: int, call: str) -> Wait | None:
        """Tells the search for deadlocks of a call, and returns what that call will wait for."""
        if self.membership is None:
            return None
        name, ranks, watch = self.membership
        number = watch.begin(f"{name} {kind} {ranks[peer]}")
        needed = f"{name} {_COUNTERPARTS[kind]} {ranks[self.rank]}"
        return Wait(call, name, ranks[self.rank], ranks[peer], needed, number)

    @contextlib.contextmanager
    def reaching(self, peer: int, call: str) -> Iterator[None]:
        """Explains a failure of gloo's, and passes it on to the other ranks."""
        try:
            yield
        except RuntimeError as error:
            self._close()
            lost = (
                f"rank {self._in_job(self.rank)} cannot finish {call}: rank {self._in_job(peer)} has died, "
                "has left the group after an error or at its end, or has not come within the timeout"
            )
            raise dist.DistBackendError(self._deadlock or lost) from error

    def _end_deadlock(self, circle: list[Wait]) -> None:
        """Ends this rank's wait, and that of the rank which waits for it, perhaps in another group."""
        waits = [f"rank {wait.rank} waits for rank {wait.peer} in {wait.call}" for wait in circle]
        self._deadlock = f"the ranks are in a deadlock, and on a card would hang: {'; '.join(waits)}"
        if len({wait.group for wait in circle}) > 1:
            self._deadlock += ". These calls are not all in the same group"
        _BY_NAME.get(circle[-1].group, self)._close()
        self._close()

    def _close(self) -> None:
        """Fails every call on this link, at both ends. Gloo does that only when a wait times out."""
        for peer in self._peers:
            with contextlib.suppress(RuntimeError, ReferenceError):
                self.recv(np.empty(1, np.uint8), peer, _UNANSWERED_TAG).wait(timedelta(milliseconds=1))
