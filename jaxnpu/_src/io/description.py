"""What the caller says about a buffer that does not describe itself, and the tensor that this makes of it."""

from dataclasses import dataclass

import numpy as np

from jaxnpu._src.base.dtypes import DTypeLike, parse_dtype
from jaxnpu._src.base.shapes import Shape, ShapeLike, as_shape
from jaxnpu._src.base.spelling import check_shape, parse_shape
from jaxnpu._src.formats.ids import Format, FormatLike
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.formats.table import spec_of
from jaxnpu._src.io.contents import NotToldError, StoredTensor
from jaxnpu._src.placement.allocation import place_default, place_in_layout
from jaxnpu._src.placement.descriptor import AnyPlacement

UNTOLD = Layout(Format.UNDEFINED)


@dataclass(frozen=True)
class Description:
    """The logical shape, the type and the layout. What was not told is None, or as in `UNTOLD`."""

    shape: Shape | None = None
    dtype: np.dtype | None = None
    layout: Layout = UNTOLD

    @staticmethod
    def parse(shape: ShapeLike | str | None, dtype: DTypeLike | None, layout: Layout) -> "Description":
        if shape is not None:
            shape = parse_shape(shape) if isinstance(shape, str) else check_shape(as_shape(shape))
        return Description(shape, None if dtype is None else parse_dtype(dtype), layout)

    @property
    def format(self) -> Format | None:
        return None if self.layout.format == UNTOLD.format else self.layout.format

    @property
    def layout_or_nd(self) -> Layout:
        return self.layout._replace(format=Format.ND) if self.format is None else self.layout

    def or_else(self, other: "Description") -> "Description":
        """Takes from `other` whatever this one does not tell."""
        fields = zip(self.layout, other.layout, UNTOLD, strict=True)
        return Description(
            other.shape if self.shape is None else self.shape,
            other.dtype if self.dtype is None else self.dtype,
            Layout._make(theirs if ours == untold else ours for ours, theirs, untold in fields),
        )

    def apply(self, tensor: StoredTensor) -> StoredTensor:
        """A plain array, read as told. What a header states may be repeated, but not contradicted."""
        if tensor.placement != place_default(tensor.shape):
            self.check(tensor, tensor.placement.descriptor.layout)
            return tensor
        self.check_type(tensor)
        placement = self._place(tensor.shape, tensor.dtype)
        return StoredTensor(
            tensor.dtype, placement, lambda: tensor.fetch().reshape(placement.descriptor.storage_sizes)
        )

    def check_type(self, tensor: StoredTensor) -> None:
        if self.dtype is not None and self.dtype != tensor.dtype:
            raise ValueError(f"it is {tensor.dtype}, not {self.dtype}; dtype describes, it does not convert")

    def check(self, tensor: StoredTensor, stated: Layout) -> None:
        """Raises if this contradicts a header."""
        self.check_type(tensor)
        pairs = (self.shape, tensor.shape), (self.format, stated.format), (self.layout.c0, stated.c0)
        other_groups = self.layout.groups not in (1, stated.groups)
        if other_groups or any(told not in (None, known) for told, known in pairs):
            raise ValueError(
                f"the file itself says that it is {stated}, of shape {tensor.shape}; leave that out"
            )

    def _place(self, buffer: Shape, dtype: np.dtype) -> AnyPlacement:
        """How a buffer of shape `buffer`, flat or shaped as the storage, holds its values."""
        layout, shape = self.layout_or_nd, self.shape
        if shape is None:
            if layout.spec.tiled:
                raise NotToldError(
                    f"data in {layout.format.name} does not show its logical shape; pass shape (--shape)"
                )
            layout, shape = layout.of_stored_sizes(buffer)
        return place_in_layout(shape, layout.of_buffer(buffer, shape, dtype), dtype)


def told_layout(
    format: FormatLike | None, c0: int | None = None, groups: int = 1, axes: str | None = None
) -> Layout:
    """The layout of a `Description`, from options of which even the format may be missing."""
    layout = Layout.parse(UNTOLD.format if format is None else format, c0, groups, axes)
    if format is not None:
        spec_of(layout.format)
    return layout
