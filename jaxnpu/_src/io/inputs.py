"""What all readers share: reading a file's bytes, and refusing one that is empty, damaged or changing."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxnpu._src.base.dtypes import byte_count
from jaxnpu._src.base.memory import from_bytes
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.io.contents import Contents, StoredTensor

ZIP_MAGIC = b"PK\x03\x04"
_SIGNATURE_BYTES = 512


def first_bytes(path: Path) -> bytes:
    """Reads enough of a file to know its signature."""
    if not path.is_file():
        raise ValueError(f"{path} is no regular file; save its data in one first")
    with path.open("rb") as file:
        start = file.read(_SIGNATURE_BYTES)
    if start.startswith(b"version https://git-lfs."):
        raise ValueError(f"{path} is a Git LFS pointer, not the data; fetch that with git lfs pull")
    return start


def check_not_empty(path: Path) -> None:
    if not first_bytes(path):
        raise ValueError(f"{path} is empty; was it saved or downloaded completely?")


def read_array(path: Path, start: int, dtype: np.dtype, shape: Shape) -> np.ndarray:
    """Reads the device bytes at `start`. They are copied, since mapped pages would pile up in memory."""
    nbytes = byte_count(math.prod(shape), dtype)
    data = np.fromfile(path, np.uint8, nbytes, offset=start)
    if data.size != nbytes:
        raise ValueError(f"{path} has shrunk while it was being read")
    return from_bytes(data, dtype, shape)


@contextlib.contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turns whatever a parser raises on a damaged file into a ValueError that names the file."""
    try:
        yield
    except (ImportError, MemoryError, PermissionError):
        raise  # these are not the fault of the file's contents
    except Exception as error:
        raise ValueError(f"cannot read {path} as {kind}: {str(error) or type(error).__name__}") from error


def open_watched(path: Path, open: Callable[[], Contents]) -> Contents:
    """Calls `open`, and makes each tensor raise if the file is no longer the one whose header was read."""
    stamp = _stamp(path)
    contents = open()

    def check_unchanged() -> None:
        if _stamp(path) != stamp:
            raise ValueError(f"{path} was changed while it was being read; run again")

    def watched(tensor: StoredTensor) -> StoredTensor:
        def fetch() -> np.ndarray:
            check_unchanged()
            data = tensor.fetch()
            check_unchanged()
            return data

        return replace(tensor, fetch=fetch)

    return replace(contents, tensors={name: watched(tensor) for name, tensor in contents.tensors.items()})


def _stamp(path: Path) -> tuple[int, ...]:
    """Gives numbers that change when a file is written or replaced."""
    stat = path.stat()
    return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns
