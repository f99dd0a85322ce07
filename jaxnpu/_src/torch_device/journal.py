"""The file in which a child process keeps its counts, for the report of the process that began the job.

Pools and launchers end their workers by a signal, so nothing can wait for a child's exit: each count is
written as it changes. An entry is a count, the length of a key, and that key, pickled.
"""

import os
import pickle
import struct
import tempfile
import threading
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

_COUNT = struct.Struct("<q")
_HEAD = struct.Struct("<qq")


class Journal:
    """Makes its file in `folder` only when it is first given a count."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: int | None = None
        self._length = 0
        self._places: dict[Hashable, int] = {}
        self._lock = threading.RLock()  # a signal handler may use the device too

    def set(self, key: Hashable, count: int) -> None:
        with self._lock:
            if self._file is None:
                try:
                    self._file, _ = tempfile.mkstemp(dir=self._folder)
                except FileNotFoundError:  # this process has outlived the report
                    return
            if key in self._places:
                os.pwrite(self._file, _COUNT.pack(count), self._places[key])
                return
            pickled = pickle.dumps(key)
            self._places[key] = self._length
            self._length += os.pwrite(self._file, _HEAD.pack(count, len(pickled)) + pickled, self._length)


def entries(file: Path) -> Iterator[tuple[Any, int]]:
    """The keys and counts of a journal. Its folder is the user's alone, so the pickles can be trusted."""
    content = file.read_bytes()
    place = 0
    while place + _HEAD.size <= len(content):
        count, length = _HEAD.unpack_from(content, place)
        place += _HEAD.size + length
        if place <= len(content):  # a process that still runs may be writing its last entry
            yield pickle.loads(content[place - length : place]), count
