"""What a file holds: known from its header, and read on demand."""

import contextlib
import math
import reprlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from jaxnpu._src.base.dtypes import byte_count
from jaxnpu._src.base.memory import from_bytes
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.placement.buffers import HostBuffer
from jaxnpu._src.placement.descriptor import AnyPlacement

_T = TypeVar("_T")
FROM_PYTORCH = {"format": "pt"}  # the metadata by which transformers knows PyTorch's weights
_MOST_NAMED = 8  # items in one message
_MOST_EXPANSION = 1 << 30  # bytes by which the values of a view may exceed its storage


class DeviceHeader(NamedTuple):
    """What one of Ascend's own headers says of a buffer. It may be too little to place the values."""

    format: int  # an id, which may have no name here
    groups: int = 1
    shape: Shape | None = None  # the logical one
    axes: str | None = None


@dataclass(frozen=True)
class StoredTensor:
    """One tensor of a file.

    Attributes:
      fetch: reads its data, shaped as the storage.
      header: set by a reader that gives the bare storage, and leaves the placing to `device_headers`.
      is_label: whether the file holds plain values, and the placement only says where a device had them.
    """

    dtype: np.dtype
    placement: AnyPlacement
    fetch: Callable[[], np.ndarray]
    header: DeviceHeader | None = None
    is_label: bool = False

    @property
    def shape(self) -> Shape:
        return self.placement.view.shape

    @property
    def nbytes(self) -> int:
        return byte_count(math.prod(self.placement.descriptor.storage_sizes), self.dtype)

    def read(self) -> HostBuffer:
        return HostBuffer(self.fetch(), self.placement)

    def check_expansion(self) -> None:
        """To be asked before any work on each of its values."""
        check_expansion(byte_count(self.placement.view.size, self.dtype), self.nbytes)


@dataclass(frozen=True)
class Contents:
    """A file's tensors by name.

    Attributes:
      tensors: those that can be read.
      is_checkpoint: false for a kind of file that holds one tensor and gives it no name.
      metadata: the text that a safetensors file carries for other programs.
      skipped: the reason for each tensor that cannot be read.
      others: the items that are no tensors, such as an epoch's number.
      notes: what a user should know about a tensor that was read.
      is_flattened: whether the file cannot record a shape, so that its tensor may take another.
    """

    tensors: dict[str, StoredTensor]
    is_checkpoint: bool = True
    metadata: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    others: dict[str, object] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    is_flattened: bool = False

    @staticmethod
    def single(path: Path, tensor: StoredTensor, is_flattened: bool = False) -> "Contents":
        return Contents({path.stem: tensor}, is_checkpoint=False, is_flattened=is_flattened)

    @property
    def names(self) -> list[str]:
        """Of every tensor, whether it can be read or not."""
        return [*self.tensors, *self.skipped]

    def only(self, names: Collection[str]) -> "Contents":
        def kept(items: dict[str, _T]) -> dict[str, _T]:
            return {name: item for name, item in items.items() if name in names}

        return replace(
            self, tensors=kept(self.tensors), skipped=kept(self.skipped), others={}, notes=kept(self.notes)
        )

    @property
    def left_out(self) -> dict[str, str]:
        """The reason for each item that is not among `tensors`."""
        return self.skipped | no_tensors(self.others)


def no_tensors(items: dict[str, object]) -> dict[str, str]:
    """Why items are left out: a reason for each name, or one for all, as for the entries of a long list."""
    if len(items) > _MOST_NAMED:
        return {some_of(list(items)): "they are no tensors"}
    return {name: f"it is no tensor, but {reprlib.repr(item)}" for name, item in items.items()}


def some_of(names: Sequence[str]) -> str:
    """Names for a message: the first of them, and a count of the rest."""
    shown = ", ".join(names[:_MOST_NAMED])
    rest = len(names) - _MOST_NAMED
    return f"{shown} and {rest:,} more" if rest > 0 else shown


class UnreadableError(ValueError):
    """One tensor cannot be read, though the file is sound."""


def check_expansion(values_bytes: int, storage_bytes: int) -> None:
    """Refuses to spell out a view that repeats its elements so often that a small file would fill memory."""
    if values_bytes > storage_bytes + _MOST_EXPANSION:
        raise UnreadableError(
            f"it claims {values_bytes} bytes, far more than the {storage_bytes} that the file holds for it; "
            "save it before it is expanded"
        )


class NotToldError(ValueError):
    """A file cannot be read without a shape or a type that it does not record."""


@contextlib.contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turns whatever a parser raises on a damaged file into a ValueError that names the file."""
    try:
        yield
    except (ImportError, MemoryError, PermissionError):
        raise
    except Exception as error:
        raise ValueError(f"cannot read {path} as {kind}: {str(error) or type(error).__name__}") from error


def read_array(path: Path, start: int, dtype: np.dtype, shape: Shape) -> np.ndarray:
    """Device bytes from a file. They are copied, not mapped, so that memory follows one tensor."""
    count = byte_count(math.prod(shape), dtype)
    data = np.fromfile(path, np.uint8, count, offset=start)
    if data.size != count:
        raise ValueError(f"{path} has shrunk while it was being read")
    return from_bytes(data, dtype, shape)
