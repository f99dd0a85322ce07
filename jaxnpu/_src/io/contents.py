"""What a file holds: known from its header, and read on demand."""

import math
import reprlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from jaxnpu._src.base.dtypes import byte_count
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.placement.allocation import place_default
from jaxnpu._src.placement.buffers import HostBuffer
from jaxnpu._src.placement.descriptor import AnyPlacement

_T = TypeVar("_T")

FROM_PYTORCH = {"format": "pt"}  # the metadata by which Hugging Face's loaders know PyTorch's weights
MOST_NAMED = 8  # items in one message
_MOST_EXPANSION = 1 << 30  # bytes by which the values of a view may exceed its storage


class UnreadableError(ValueError):
    """One tensor cannot be read, though the file is sound."""


class NotToldError(ValueError):
    """A file cannot be read without a shape or a type that it does not record."""


class DeviceHeader(NamedTuple):
    """What an operator dump or an ATB file says of a buffer. It may be too little to place the values.

    Attributes:
      format: CANN's id of the format, which may have no name here.
      groups: the group count of a convolution weight.
      shape: the logical shape, if the file records it.
      axes: what the logical axes mean, such as "NHWC", if the file records it.
    """

    format: int
    groups: int = 1
    shape: Shape | None = None
    axes: str | None = None


@dataclass(frozen=True)
class StoredTensor:
    """One tensor of a file.

    Attributes:
      dtype: the element type.
      placement: how the storage holds the values.
      fetch: reads the data, shaped as the storage.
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
        """The bytes of the storage, padding included."""
        return byte_count(math.prod(self.placement.descriptor.storage_sizes), self.dtype)

    @property
    def is_plain_array(self) -> bool:
        """Whether it is a whole row-major array, of whose format nothing was said."""
        return self.placement == place_default(self.shape)

    def read(self) -> HostBuffer:
        return HostBuffer(self.fetch(), self.placement)

    def as_storage_of(self, placement: AnyPlacement) -> "StoredTensor":
        """Takes the same data, in the same order, for the storage of another placement."""

        def fetch() -> np.ndarray:
            return self.fetch().reshape(placement.descriptor.storage_sizes)

        return StoredTensor(self.dtype, placement, fetch, self.header)

    def check_expansion(self) -> None:
        """Raises if the view has far more values than the storage. Call it before spelling them all out."""
        check_expansion(byte_count(self.placement.view.size, self.dtype), self.nbytes)


def check_expansion(values_bytes: int, storage_bytes: int) -> None:
    """Refuses to spell out a view that repeats its elements so often that a small file would fill memory."""
    if values_bytes > storage_bytes + _MOST_EXPANSION:
        raise UnreadableError(
            f"it claims {values_bytes} bytes, far more than the {storage_bytes} that the file holds for it; "
            "save it before it is expanded"
        )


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
    def single(path: Path, tensor: StoredTensor, *, is_flattened: bool = False) -> "Contents":
        """The contents of a file that holds one nameless tensor, which takes the file's name."""
        return Contents({path.stem: tensor}, is_checkpoint=False, is_flattened=is_flattened)

    @property
    def names(self) -> list[str]:
        """The name of every tensor, whether it can be read or not."""
        return [*self.tensors, *self.skipped]

    @property
    def left_out(self) -> dict[str, str]:
        """The reason for each item that is not among `tensors`."""
        return self.skipped | reasons_for_others(self.others)

    def only(self, names: Collection[str]) -> "Contents":
        """Keeps the named tensors, and drops the items that are no tensors."""

        def kept(items: dict[str, _T]) -> dict[str, _T]:
            return {name: item for name, item in items.items() if name in names}

        return replace(
            self, tensors=kept(self.tensors), skipped=kept(self.skipped), others={}, notes=kept(self.notes)
        )


Selection = Callable[[Contents], Contents]  # leaves the tensors that the caller wants


def reasons_for_others(others: dict[str, object]) -> dict[str, str]:
    """Says why items that are no tensors are left out. Many, as of a long list, share one reason."""
    if len(others) > MOST_NAMED:
        return {some_of(list(others)): "they are no tensors"}
    return {name: f"it is no tensor, but {reprlib.repr(item)}" for name, item in others.items()}


def some_of(names: Sequence[str], *, most: int = MOST_NAMED) -> str:
    """Lists the first `most` names for a message, and counts the rest."""
    shown = ", ".join(names[:most])
    rest = len(names) - most
    return f"{shown} and {rest:,} more" if rest > 0 else shown
