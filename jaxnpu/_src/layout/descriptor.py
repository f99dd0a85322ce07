"""The record that torch_npu keeps of a storage, and how it picks a format for a new one.

The rules are those of torch_npu/csrc/framework/InferFormat.cpp and StorageDescHelper.cpp.
"""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxnpu._src.layout.chips import Chip
from jaxnpu._src.layout.executor import run
from jaxnpu._src.layout.formats import (
    BASE_FORMATS,
    BASE_OF,
    NZ_FAMILY,
    Format,
    FormatLike,
    by_rank,
    parse_format,
)
from jaxnpu._src.layout.recipe import Recipe
from jaxnpu._src.layout.shapes import Shape, unravel
from jaxnpu._src.layout.table import ROWS, choose_c0, recipe_for
from jaxnpu._src.layout.view import View


class Descriptor(NamedTuple):
    """How a storage of `storage_sizes` holds the logical array of `base_sizes`."""

    format: Format
    origin_format: Format
    base_sizes: Shape
    storage_sizes: Shape

    @property
    def c0(self) -> int | None:
        return self.storage_sizes[-1] if ROWS[self.format].tiled else None

    @property
    def is_private(self) -> bool:
        return self.format not in BASE_FORMATS

    @property
    def elements(self) -> int:
        """The elements that views can address."""
        return math.prod(self.base_sizes)

    def recipe(self) -> Recipe:
        """The steps from the logical base to the storage."""
        if self.is_private:
            return _private_recipe(self.format, self.base_sizes, self.c0)
        return Recipe(self.base_sizes).then("reshape", self.storage_sizes)


class Placement(NamedTuple):
    """Everything about a tensor but its data."""

    descriptor: Descriptor
    view: View

    @staticmethod
    def whole(descriptor: Descriptor) -> "Placement":
        return Placement(descriptor, View.whole(descriptor.base_sizes))

    @property
    def is_whole(self) -> bool:
        return self.view == View.whole(self.descriptor.base_sizes)

    def locate(self, index: Sequence[Any]) -> Any:
        """The flat place in the storage of an element of the view. Takes integers or NumPy arrays."""
        position = self.view.offset + sum(i * s for i, s in zip(index, self.view.strides, strict=True))
        return self.descriptor.recipe().locate(unravel(position, self.descriptor.base_sizes))

    def read(self, data: np.ndarray) -> np.ndarray:
        """The view's values from a storage on the host. They may share its memory."""
        descriptor, view = self
        if not descriptor.is_private:
            return view.over(data)
        if 0 < view.size < descriptor.elements // 64:  # a small part is not worth untiling the whole
            places = self.locate(np.indices(view.shape, sparse=True))
            return np.asarray(data.reshape(-1)[places])
        return view.over(run(descriptor.recipe().inverse(), data))


def _private_recipe(format: Format, sizes: Shape, c0: int | None) -> Recipe:
    if format in NZ_FAMILY and len(sizes) == 1:  # a column for torch_npu, where CANN's converters read a row
        column = Recipe(sizes).then("reshape", (*sizes, 1))
        return column.followed_by(recipe_for(format, column.sizes, c0))
    return recipe_for(format, sizes, c0)


def plain(sizes: Shape) -> Descriptor:
    """The descriptor of `empty(sizes)`."""
    format = by_rank(len(sizes))
    return Descriptor(format, format, sizes, sizes)


def describe(sizes: Shape, format: Format, dtype: np.dtype, c0: int | None = None) -> Descriptor:
    """The descriptor for exactly this format."""
    if format in BASE_FORMATS:
        return Descriptor(format, format, sizes, sizes)
    storage = _private_recipe(format, sizes, choose_c0(format, dtype, c0)).sizes
    return Descriptor(format, BASE_OF[format], sizes, storage)


def check_known(format: Format) -> None:
    if format not in BASE_OF:
        raise ValueError(
            f"torch_npu cannot hold a tensor in {format.name}; it takes "
            f"{', '.join(f.name for f in sorted(BASE_OF))}. to_physical converts plain arrays to more"
        )


def corrected(sizes: Shape, format: Format) -> Format:
    """The format that a request for `format` yields at this rank."""
    rank = len(sizes)
    if format == Format.NCDHW:
        return by_rank(rank)
    if format in (Format.NCHW, Format.ND):
        return Format.NCHW if rank == 4 else Format.ND
    if rank == 0 or (format == Format.FRACTAL_NZ and rank < 2) or (format in NZ_FAMILY and sizes == (1,)):
        return Format.ND
    return format


def _refusal(sizes: Shape, format: Format) -> str | None:
    """Why a format cannot hold these sizes. Upstream drops surplus axes and allocates too little."""
    rank = len(sizes)
    if format == Format.FRACTAL_NZ_C0_8:
        return "torch_npu cannot allocate FRACTAL_NZ_C0_8; use FRACTAL_NZ with c0=8"
    if format == Format.NHWC and rank != 4:
        return f"NHWC needs 4 axes, got shape {sizes}"
    if BASE_OF[format] == Format.NCHW and rank > 4:
        return f"{format.name} holds at most 4 axes, got shape {sizes}"
    if BASE_OF[format] == Format.NCDHW and rank != 5:
        return f"{format.name} needs 5 axes, got shape {sizes}"
    return None


def holds(format: Format, sizes: Shape) -> bool:
    """Whether a new tensor of these sizes can have exactly this format."""
    return corrected(sizes, format) == format and not _refusal(sizes, format)


def fit(sizes: Shape, format: Format, dtype: np.dtype, c0: int | None = None) -> Descriptor:
    """The descriptor of `empty_with_format`, which corrects a request that does not suit the rank."""
    check_known(format)
    choose_c0(format, dtype, c0)
    chosen = corrected(sizes, format)
    if reason := _refusal(sizes, chosen):
        raise ValueError(reason)
    if format == Format.FRACTAL_NZ and chosen != format:
        warnings.warn(f"FRACTAL_NZ needs two axes, so shape {sizes} is stored as ND", stacklevel=4)
    return describe(sizes, chosen, dtype, c0)


def permitted(format: Format, chip: Chip) -> Format:
    return format if chip.allow_internal_format else BASE_OF[format]


def allocate(sizes: Shape, format: Format, dtype: np.dtype, chip: Chip) -> Descriptor:
    """The descriptor of a legacy operator's result, which asks for the format of an input.

    A view can have a rank that its format cannot hold. The result's format then follows the rank.
    """
    chosen = corrected(sizes, permitted(format, chip))
    return plain(sizes) if _refusal(sizes, chosen) else describe(sizes, chosen, dtype)


def place_strided(view: View) -> Placement:
    """The placement of `empty_strided`. A storage with gaps or overlap is one flat stretch."""
    if view.span == view.size:
        return Placement(plain(view.shape), view)
    return Placement(Descriptor(Format.ND, by_rank(len(view.shape)), (view.span,), (view.span,)), view)


def place_new(sizes: Shape, format: FormatLike | None, dtype: np.dtype, c0: int | None = None) -> Placement:
    """The placement of a new, whole tensor. Its format follows its rank unless one is asked for."""
    return Placement.whole(
        fit(sizes, by_rank(len(sizes)) if format is None else parse_format(format), dtype, c0)
    )
