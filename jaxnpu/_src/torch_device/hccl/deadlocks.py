"""Finds ranks that wait for each other, as one in a `send` and one in an `all_reduce` do.

A rank that has waited for a while writes to the job's store what it waits for, and which calls it has begun.
It then follows the waits from rank to rank. If they lead back to a call that it has not begun itself, the
rank that needs this call is still waiting, and so has begun nothing since it wrote. The same then holds for
the rank before that one, and so on around the circle. So a slow rank is never taken for one that is stuck.
"""

import collections
import contextlib
import json
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch.distributed as dist

_PATIENCE_SECONDS = 1.0


class Wait(NamedTuple):
    """A call that cannot end until another rank has begun its counterpart. Ranks are those of the whole job.

    Attributes:
      call: the call, in words.
      group: the name of its group.
      rank: the rank that waits.
      peer: the rank that it waits for.
      series: the peer's name for its calls of the kind that is needed.
      number: how many of these the peer must have begun.
    """

    call: str
    group: str
    rank: int
    peer: int
    series: str
    number: int


class Watch:
    """One rank's part in the search, for all the groups of a job."""

    def __init__(self, store: dist.Store, rank: int) -> None:
        self._store = dist.PrefixStore("waits", store)
        self._key = str(rank)
        self._begun: dict[str, int] = collections.defaultdict(int)
        self._threads: set[int] = set()
        self._store.set(self._key, "")  # a store can outlive a job that was killed

    def begin(self, series: str) -> int:
        """Counts a call, and returns its number in the series."""
        self._threads.add(threading.get_ident())
        self._begun[series] += 1
        return self._begun[series]

    @contextlib.contextmanager
    def during(self, wait: Wait, on_deadlock: Callable[[list[Wait]], None]) -> Iterator[None]:
        """Searches while the block waits. Another thread calls `on_deadlock`, which must end the wait."""
        is_over = threading.Event()
        searcher = threading.Thread(target=self._search, args=(wait, is_over, on_deadlock), daemon=True)
        searcher.start()
        try:
            yield
        finally:
            is_over.set()
            searcher.join()

    def _search(
        self, wait: Wait, is_over: threading.Event, on_deadlock: Callable[[list[Wait]], None]
    ) -> None:
        if is_over.wait(_PATIENCE_SECONDS):
            return
        if len(self._threads) > 1:  # while one thread waits, another may yet make the call that is needed
            return
        # The store ends with the rank that serves it, and the wait then fails by itself.
        with contextlib.suppress(RuntimeError):
            self._store.set(self._key, json.dumps([wait, self._begun]))
            while not is_over.wait(_PATIENCE_SECONDS / 4):
                circle = self._circle_from(wait)
                if circle:
                    on_deadlock(circle)
                    break
            self._store.set(self._key, "")

    def _circle_from(self, first: Wait) -> list[Wait]:
        """The waits that lead from this rank back to it, or none."""
        circle = [first]
        while circle[-1].peer != first.rank:
            last = circle[-1]
            if any(wait.rank == last.peer for wait in circle):  # a circle of others, who will find it
                return []
            written = self._store.get(str(last.peer))  # every rank has set its key before it connected
            if not written:
                return []
            fields, begun = json.loads(written)
            if begun.get(last.series, 0) >= last.number:
                return []
            circle.append(Wait(*fields))
        last = circle[-1]
        return circle if self._begun.get(last.series, 0) < last.number else []
