"""What the caller says about a buffer that does not describe itself, and the tensor that this makes of it.

Throughout this room, `told` is such a description: the keywords of `load`, or a command's options.
"""

from dataclasses import dataclass

import numpy as np

from jaxnpu._src.base.dtypes import DTypeLike, parse_dtype
from jaxnpu._src.base.shapes import Shape, ShapeLike, as_shape
from jaxnpu._src.base.spelling import check_shape, parse_shape
from jaxnpu._src.formats.ids import Format, FormatLike
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.formats.table import spec_of
from jaxnpu._src.io.contents import NotToldError, StoredTensor
from jaxnpu._src.placement.allocation import place_in_layout
from jaxnpu._src.placement.descriptor import AnyPlacement

UNTOLD = Layout(Format.UNDEFINED)  # each field has the value that stands for "not told"


@dataclass(frozen=True)
class Description:
    """The logical shape, the type and the layout. What was not told is None, or as in `UNTOLD`."""

    shape: Shape | None = None
    dtype: np.dtype | None = None
    layout: Layout = UNTOLD

    @staticmethod
    def parse(shape: ShapeLike | str | None, dtype: DTypeLike | None, layout: Layout) -> "Description":
        if isinstance(shape, str):
            shape = parse_shape(shape)
        elif shape is not None:
            shape = check_shape(as_shape(shape))
        return Description(shape, None if dtype is None else parse_dtype(dtype), layout)

    @property
    def format(self) -> Format | None:
        return None if self.layout.format == UNTOLD.format else self.layout.format

    @property
    def layout_or_nd(self) -> Layout:
        """The layout, in ND if no format was told."""
        return self.layout._replace(format=Format.ND) if self.format is None else self.layout

    def or_else(self, other: "Description") -> "Description":
        """Takes from `other` whatever this one does not tell, down to single fields of the layout."""
        shape = other.shape if self.shape is None else self.shape
        dtype = other.dtype if self.dtype is None else self.dtype
        fields = zip(self.layout, other.layout, UNTOLD, strict=True)
        layout = Layout._make(theirs if ours == untold else ours for ours, theirs, untold in fields)
        return Description(shape, dtype, layout)

    def apply(self, tensor: StoredTensor) -> StoredTensor:
        """Reads a plain array as told. A tensor whose file gave it a placement is only checked."""
        if not tensor.is_plain_array:
            self.check(tensor, tensor.placement.descriptor.layout)
            return tensor
        self._check_type(tensor)
        return tensor.as_storage_of(self._place(tensor.shape, tensor.dtype))

    def check(self, tensor: StoredTensor, stated: Layout) -> None:
        """Raises if this contradicts the tensor, or the layout that its file states. It may repeat them."""
        self._check_type(tensor)
        agrees = (
            self.shape in (None, tensor.shape)
            and self.format in (None, stated.format)
            and self.layout.c0 in (None, stated.c0)
            and self.layout.groups in (1, stated.groups)
        )
        if not agrees:
            raise ValueError(
                f"the file itself says that it is {stated}, of shape {tensor.shape}; leave that out"
            )

    def _check_type(self, tensor: StoredTensor) -> None:
        if self.dtype is not None and self.dtype != tensor.dtype:
            raise ValueError(f"it is {tensor.dtype}, not {self.dtype}; dtype describes, it does not convert")

    def _place(self, buffer_sizes: Shape, dtype: np.dtype) -> AnyPlacement:
        """Works out how a buffer, flat or shaped as the storage, holds its values."""
        layout = self.layout_or_nd
        shape = self.shape
        if shape is None:
            if layout.spec.tiled:
                raise NotToldError(
                    f"data in {layout.format.name} does not show its logical shape; pass shape (--shape)"
                )
            layout, shape = layout.of_stored_sizes(buffer_sizes)
        return place_in_layout(shape, layout.of_buffer(buffer_sizes, shape, dtype), dtype)


def told_layout(
    format: FormatLike | None, *, c0: int | None = None, groups: int = 1, axes: str | None = None
) -> Layout:
    """Parses the layout of a `Description` from options, of which even the format may be missing."""
    if format is None:
        return Layout.parse(UNTOLD.format, c0, groups, axes)
    layout = Layout.parse(format, c0, groups, axes)
    spec_of(layout.format)  # raises for a format whose element order is not known
    return layout
