"""Opens the two sides of a comparison, where a side that does not describe itself learns from the other.

A kernel's output is often a headerless .bin, and its golden file a .npy. The user should not have to repeat
the shape and the type that the .npy states. So the files are opened in three steps:

1. Each is opened with what the options and its own name say. Two headerless files pool what is known of them.
   If that leaves out only the shape, and they hold equally many values, they are two vectors.
2. One that could not be opened so borrows the shape from the other, and the type too if it is headerless.
3. One that could only be opened flat, such as a column of text, is opened again in the other's shape.

In `compare out.bin golden.npy --format NZ`, step 1 opens golden.npy as float16 [15, 17], and fails on
out.bin. Step 2 reads the 1,024 bytes of that as float16 [15, 17] in FRACTAL_NZ. A format is never borrowed,
since the two sides often differ in just that.
"""

import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.formats.table import spec_of
from jaxnpu._src.io.contents import Contents, NotToldError, Selection, StoredTensor
from jaxnpu._src.io.description import UNTOLD, Description
from jaxnpu._src.io.kinds.raw import WrongLengthError, open_flat
from jaxnpu._src.io.readers import HEADERLESS, TEXT, described, open_file, reader_for


class Side(NamedTuple):
    """One file of a comparison, with the layout and the type that were told of it alone."""

    path: Path
    layout: Layout
    dtype: np.dtype | None = None

    @property
    def told(self) -> Description:
        return Description(dtype=self.dtype, layout=self.layout)


class OpenSide(NamedTuple):
    """One file of a comparison, with its header read.

    Attributes:
      misfit: set if the file is headerless and has the wrong length. It is then read flat, since a tiled
        buffer is longer than its shape, and a diagnosis may say more than a count of bytes.
    """

    path: Path
    contents: Contents
    misfit: WrongLengthError | None = None

    def only_tensor(self) -> StoredTensor:
        """Gives the file's tensor, and raises if it has several or none."""
        tensors = self.contents.tensors
        if len(tensors) != 1:
            skipped = [f". {name!r} cannot be read: {why}" for name, why in self.contents.skipped.items()]
            raise ValueError(
                f"{self.path} holds {len(tensors)} tensors; choose one with --only{''.join(skipped)}"
            )
        return next(iter(tensors.values()))


class _Opener:
    """Opens one side with more or less help from the other.

    Attributes:
      told: what the options say of this side.
      known: that, with what the file's name adds.
    """

    def __init__(self, path: Path, told: Description, select: Selection) -> None:
        self.path = path
        self.told = told
        self.select = select
        self.reader = reader_for(path, told)
        self.known = described(path, told)

    def open_alone(self, other: "_Opener") -> OpenSide | None:
        """Opens the file without reading the other, or gives None if too little is known for that."""
        are_both_headerless = self.reader is HEADERLESS and other.reader is HEADERLESS
        try:
            return self._open(other.known if are_both_headerless else Description())
        except NotToldError:
            return None

    def open_beside(self, other: "_Opener", opened: OpenSide | None) -> OpenSide:
        """Opens the file with what the other holds, or with what is known of that if it is not `opened`."""
        if opened is None:
            return self._open(other.known)
        tensor = opened.only_tensor()
        # The length of a flattened file only counts its values, which is too little to undo a tiling.
        is_only_a_count = opened.contents.is_flattened and len(tensor.shape) < 2
        shape = None if is_only_a_count and self.known.layout_or_nd.spec.tiled else tensor.shape
        dtype = None if other.reader is TEXT else tensor.dtype  # text does not show its numbers' type
        return self._open(Description(shape, dtype))

    def _open(self, lent: Description) -> OpenSide:
        """Opens the file. `lent` fills in a missing shape, and the missing type of a headerless file."""
        shape = lent.shape if self.known.shape is None else None
        dtype = lent.dtype if self.known.dtype is None and self.reader is HEADERLESS else None
        told = self.told.or_else(Description(shape, dtype))
        try:
            return OpenSide(self.path, open_file(self.path, told, self._select_in_checkpoint))
        except WrongLengthError as misfit:
            dtype = described(self.path, told).dtype
            flat = None if dtype is None else open_flat(self.path, dtype)
            if flat is None:
                raise
            return OpenSide(self.path, flat, misfit)

    def _select_in_checkpoint(self, contents: Contents) -> Contents:
        """Leaves a nameless tensor alone, so that it can be compared with one that a checkpoint names."""
        return self.select(contents) if contents.is_checkpoint else contents


def open_sides(
    actual: Side, expected: Side, told: Description, select: Selection
) -> tuple[OpenSide, OpenSide]:
    """Opens the actual and the expected side. A side's own options win over `told`, which both share."""
    actual_opener, expected_opener = _openers(actual, expected, told, select)

    open_actual = actual_opener.open_alone(expected_opener)
    open_expected = expected_opener.open_alone(actual_opener)

    if open_actual is None and open_expected is None:
        vectors = _open_as_vectors(actual_opener, expected_opener)
        if vectors:
            return vectors
    if open_actual is None:
        open_actual = actual_opener.open_beside(expected_opener, open_expected)
    if open_expected is None:
        open_expected = expected_opener.open_beside(actual_opener, open_actual)
    if open_actual.misfit and open_expected.misfit:
        raise open_expected.misfit

    if _can_take_shape(open_actual, of=open_expected):
        open_actual = actual_opener.open_beside(expected_opener, open_expected)
    elif _can_take_shape(open_expected, of=open_actual):
        open_expected = expected_opener.open_beside(actual_opener, open_actual)
    return open_actual, open_expected


def _open_as_vectors(actual: _Opener, expected: _Opener) -> tuple[OpenSide, OpenSide] | None:
    """Opens two headerless files that lack only a shape. Tiles have padding, so they do need one."""
    sides = []
    for opener, other in ((actual, expected), (expected, actual)):
        known = opener.known
        dtype = other.known.dtype if known.dtype is None else known.dtype
        if (
            opener.reader is not HEADERLESS
            or known.shape is not None
            or known.format not in (None, Format.ND)
        ):
            return None
        if dtype is None:
            raise NotToldError(
                f"{actual.path} and {expected.path} have no header, so they need their type (--dtype), "
                "or one each (--actual-dtype and --expected-dtype). Without --shape, they are vectors"
            )
        contents = open_flat(opener.path, dtype)
        if contents is None:
            nbytes = opener.path.stat().st_size
            raise ValueError(f"{opener.path} has {nbytes} bytes, which are no whole number of {dtype} values")
        sides.append(OpenSide(opener.path, contents))

    ours, golden = (side.only_tensor() for side in sides)
    if ours.shape != golden.shape:
        raise NotToldError(
            f"{actual.path} holds {ours.shape[0]} values of {ours.dtype}, but {expected.path} holds "
            f"{golden.shape[0]} of {golden.dtype}; pass their logical shape (--shape), "
            "or a type for each (--actual-dtype and --expected-dtype)"
        )
    return sides[0], sides[1]


def _openers(actual: Side, expected: Side, told: Description, select: Selection) -> tuple[_Opener, _Opener]:
    """Decides which side the shared options are about."""
    actual_reader = reader_for(actual.path, actual.told.or_else(told))
    expected_reader = reader_for(expected.path, expected.told.or_else(told))
    if actual_reader is HEADERLESS or expected_reader is HEADERLESS:
        means_actual = actual_reader is HEADERLESS
        means_expected = expected_reader is HEADERLESS
    else:
        means_actual = True
        # Two dumps of one operator lack the same facts.
        means_expected = actual_reader.has_device_headers and expected_reader.has_device_headers

    actual_opener = _Opener(actual.path, _told_of(actual, told, is_meant=means_actual), select)
    expected_opener = _Opener(expected.path, _told_of(expected, told, is_meant=means_expected), select)

    is_c0_taken = actual_opener.told.layout.c0 is not None or expected_opener.told.layout.c0 is not None
    if told.layout.c0 is not None and not is_c0_taken:
        raise ValueError(f"c0={told.layout.c0} was given, but no side is said to be in a tiled format")
    return actual_opener, expected_opener


def _told_of(side: Side, shared: Description, *, is_meant: bool) -> Description:
    """Gives what the options say of one side.

    The shared shape, type and format go to a side that `is_meant`. C0, groups and axes go to any side
    whose format has a use for them.
    """
    own = side.told
    if is_meant:
        own = own.or_else(replace(shared, layout=Layout(shared.layout.format)))

    format = described(side.path, own).format
    if format is None and reader_for(side.path, own).has_device_headers:
        return own.or_else(Description(layout=UNTOLD._replace(axes=shared.layout.axes)))
    if format is None or format == Format.ND:
        return own
    details = shared.layout._replace(format=UNTOLD.format)
    if not spec_of(format).tiled:
        details = details.with_c0(None)
    return own.or_else(Description(layout=details))


def _can_take_shape(side: OpenSide, *, of: OpenSide) -> bool:
    """Whether a side whose file cannot record a shape holds the other's shape with axes merged."""
    return side.contents.is_flattened and _has_axes_merged(side.only_tensor().shape, of.only_tensor().shape)


def _has_axes_merged(flat: Shape, shape: Shape) -> bool:
    """Whether a vector or a table is `shape` with axes merged, as [24], [2, 12] and [6, 4] are [2, 3, 4]."""
    if len(flat) >= len(shape) or math.prod(flat) != math.prod(shape):
        return False
    row_lengths = [math.prod(shape[axis:]) for axis in range(len(shape))]
    return len(flat) < 2 or flat[1] in row_lengths
