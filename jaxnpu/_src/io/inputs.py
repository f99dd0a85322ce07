"""What is asked of every input file: that it holds data, and that it stays as it is while it is read."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxnpu._src.io.contents import Contents, StoredTensor


def first_bytes(path: Path) -> bytes:
    """Enough of a file to know its signature."""
    if not path.is_file():
        raise ValueError(f"{path} is no regular file; save its data in one first")
    with path.open("rb") as file:
        start = file.read(512)
    if start.startswith(b"version https://git-lfs."):
        raise ValueError(f"{path} is a Git LFS pointer, not the data; fetch that with git lfs pull")
    return start


def check_not_empty(path: Path) -> None:
    if not first_bytes(path):
        raise ValueError(f"{path} is empty; was it saved or downloaded completely?")


def open_watched(path: Path, open: Callable[[], Contents]) -> Contents:
    """Contents whose tensors raise if the file is no longer the one whose header was read."""

    def stamp() -> tuple[int, ...]:
        stat = path.stat()
        return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns

    def check() -> None:
        if stamp() != before:
            raise ValueError(f"{path} was changed while it was being read; run again")

    def watched(tensor: StoredTensor) -> StoredTensor:
        def fetch() -> np.ndarray:
            check()
            data = tensor.fetch()
            check()
            return data

        return replace(tensor, fetch=fetch)

    before, contents = stamp(), open()
    return replace(contents, tensors={name: watched(tensor) for name, tensor in contents.tensors.items()})
