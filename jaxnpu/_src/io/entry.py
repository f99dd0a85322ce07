"""What a file holds, known from its header and read on demand."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from jaxnpu._src.layout import nibbles
from jaxnpu._src.layout.arrangement import Arrangement
from jaxnpu._src.layout.dtypes import byte_count
from jaxnpu._src.layout.executor import run
from jaxnpu._src.layout.shapes import Shape


@dataclass(frozen=True)
class Entry:
    """One tensor. `fetch` reads its buffer, shaped as the storage."""

    dtype: np.dtype
    arrangement: Arrangement
    fetch: Callable[[], np.ndarray]

    @property
    def nbytes(self) -> int:
        return byte_count(math.prod(self.arrangement.storage_sizes), self.dtype)

    def values(self) -> np.ndarray:
        return self.arrangement.read(self.fetch())

    def rearranged(self, target: Arrangement) -> "Entry":
        """The same values in another layout, converted when they are fetched."""
        if target == self.arrangement:
            return self
        return Entry(self.dtype, target, lambda: run(target.recipe, self.values()))


@dataclass(frozen=True)
class Contents:
    """A file's tensors by name. `skipped` gives the reason for each item that is no tensor."""

    entries: dict[str, Entry]
    is_checkpoint: bool = True
    metadata: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)


@contextlib.contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turns whatever a parser raises on a damaged file into a ValueError that names the file."""
    try:
        yield
    except (ImportError, MemoryError, PermissionError):
        raise
    except Exception as error:
        raise ValueError(f"cannot read {path} as {kind}: {error or type(error).__name__}") from error


def read_array(path: Path, start: int, dtype: np.dtype, shape: Shape) -> np.ndarray:
    """Device bytes from a file. They are copied, not mapped, so that memory follows one tensor."""
    count = byte_count(math.prod(shape), dtype)
    data = np.fromfile(path, np.uint8, count, offset=start)
    if data.size != count:
        raise ValueError(f"{path} has shrunk while it was being read")
    return nibbles.from_bytes(data, dtype, shape)
