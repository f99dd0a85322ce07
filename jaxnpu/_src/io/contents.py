"""What a file holds: known from its header, and read on demand."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from jaxnpu._src.base.dtypes import byte_count
from jaxnpu._src.base.memory import from_bytes
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.placement.buffers import HostBuffer
from jaxnpu._src.placement.descriptor import AnyPlacement


@dataclass(frozen=True)
class StoredTensor:
    """One tensor of a file. `fetch` reads its data, shaped as the storage."""

    dtype: np.dtype
    placement: AnyPlacement
    fetch: Callable[[], np.ndarray]

    @property
    def shape(self) -> Shape:
        return self.placement.view.shape

    @property
    def nbytes(self) -> int:
        return byte_count(math.prod(self.placement.descriptor.storage_sizes), self.dtype)

    def read(self) -> HostBuffer:
        return HostBuffer(self.fetch(), self.placement)


@dataclass(frozen=True)
class Contents:
    """A file's tensors by name.

    Attributes:
      tensors: those that can be read.
      is_checkpoint: false for a kind of file that holds one tensor and gives it no name.
      metadata: the text that a safetensors file carries for other programs.
      skipped: the reason for each item that is no tensor.
    """

    tensors: dict[str, StoredTensor]
    is_checkpoint: bool = True
    metadata: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def single(path: Path, tensor: StoredTensor) -> "Contents":
        return Contents({path.stem: tensor}, is_checkpoint=False)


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
    return from_bytes(data, dtype, shape)
