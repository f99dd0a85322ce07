"""Where a new tensor lies: how torch_npu turns a request for a format into a descriptor.

A request is not always met. torch_npu first corrects the format to the rank: that is the *granted* format.
A vector for which FRACTAL_NZ was asked is stored as ND, for example, and four axes in ND become NCHW. The
rules are those of torch_npu/csrc/framework/InferFormat.cpp.
"""

import numpy as np

from jaxnpu._src.base.caller import warn
from jaxnpu._src.base.dtypes import ElementType
from jaxnpu._src.base.shapes import Shape, row_major
from jaxnpu._src.formats.ids import NZ_FAMILY, Format, FormatLike
from jaxnpu._src.formats.layout import Layout, axis_names, recipe_for
from jaxnpu._src.formats.table import ORIGIN_OF, PLAIN_FORMATS
from jaxnpu._src.placement.chips import Chip
from jaxnpu._src.placement.descriptor import (
    AnyPlacement,
    CannDescriptor,
    Descriptor,
    Placement,
    default_descriptor,
    default_format,
    exact_descriptor,
)
from jaxnpu._src.views.view import View


def check_tensor_layout(layout: Layout) -> None:
    """Refuses a layout that CANN has but no torch_npu tensor can have."""
    if layout.format not in ORIGIN_OF or layout.groups > 1:
        grouped = f" with {layout.groups} groups" if layout.groups > 1 else ""
        raise ValueError(
            f"torch_npu cannot hold a tensor in {layout.format.name}{grouped}; it takes, without groups, "
            f"{', '.join(f.name for f in ORIGIN_OF)}. to_physical and to_logical convert plain arrays in more"
        )


def granted_format(sizes: Shape, format: Format) -> Format:
    """The format that torch_npu grants to a request for `format`, which may not suit the rank."""
    rank = len(sizes)
    if format == Format.NCDHW:
        return default_format(rank)
    if format in (Format.NCHW, Format.ND):
        return Format.NCHW if rank == 4 else Format.ND
    if rank == 0:
        return Format.ND
    # FRACTAL_NZ itself takes no vector. Its variants take any but a single element.
    if rank == 1 and (format == Format.FRACTAL_NZ or (format in NZ_FAMILY and sizes == (1,))):
        return Format.ND
    return format


def _refusal(sizes: Shape, format: Format) -> str | None:
    """Says why a format cannot hold these sizes, or gives None if it can.

    Surplus axes are refused here. torch_npu drops them, and allocates too little.
    """
    rank = len(sizes)
    if format == Format.FRACTAL_NZ_C0_8:
        return "torch_npu cannot allocate FRACTAL_NZ_C0_8; use FRACTAL_NZ with c0=8"
    if format == Format.NHWC and rank != 4:
        return f"NHWC needs 4 axes, got shape {sizes}"
    if ORIGIN_OF[format] == Format.NCHW and rank > 4:
        return f"{format.name} holds at most 4 axes, got shape {sizes}"
    if ORIGIN_OF[format] == Format.NCDHW and rank != 5:
        return f"{format.name} needs 5 axes, got shape {sizes}"
    return None


def can_hold(format: Format, sizes: Shape) -> bool:
    """Whether a new tensor of these sizes can have exactly this format."""
    return format in ORIGIN_OF and granted_format(sizes, format) == format and not _refusal(sizes, format)


def requested_descriptor(sizes: Shape, layout: Layout, dtype: np.dtype) -> Descriptor:
    """The descriptor that torch_npu's `empty_with_format` gives to a request for `layout`."""
    check_tensor_layout(layout)
    layout.for_type(dtype)  # refuses a C0 that the format does not take, even if another format is granted
    granted = granted_format(sizes, layout.format)
    reason = _refusal(sizes, granted)
    if reason:
        raise ValueError(reason)
    if layout.format == Format.FRACTAL_NZ and granted != layout.format:
        warn(f"FRACTAL_NZ needs two axes, so shape {sizes} is stored as ND")
    return exact_descriptor(sizes, layout._replace(format=granted), dtype)


def permitted_format(format: Format, chip: Chip) -> Format:
    """Gives `format` back, or its plain origin where internal formats are switched off."""
    return format if chip.allow_internal_format else ORIGIN_OF[format]


def place_default(sizes: Shape) -> Placement:
    """A whole, row-major tensor in the format of its rank, as `empty` and aclnn's operators allocate it."""
    return Placement.whole(default_descriptor(sizes))


def place_new(sizes: Shape, format: FormatLike | None, dtype: np.dtype, c0: int | None = None) -> Placement:
    """A whole tensor from a factory. Its format follows its rank unless one is asked for."""
    layout = Layout.parse(default_format(len(sizes)) if format is None else format, c0)
    return Placement.whole(requested_descriptor(sizes, layout, dtype))


def place_inheriting(sizes: Shape, format: Format, dtype: np.dtype, chip: Chip) -> Placement:
    """The result of a legacy operator, which asks for the format of an input.

    A view can have a rank that its format cannot hold. The result's format then follows the rank.
    """
    granted = granted_format(sizes, permitted_format(format, chip))
    if _refusal(sizes, granted):
        return place_default(sizes)
    return Placement.whole(exact_descriptor(sizes, Layout(granted), dtype))


def place_strided(view: View) -> Placement:
    """The result of `empty_strided`. A storage with gaps or overlap is one flat stretch."""
    if view.span == view.size:
        return Placement(default_descriptor(view.shape), view)
    flat = (view.span,)
    origin = default_format(len(view.shape))
    return Placement(Descriptor(Format.ND, origin, flat, flat), view)


def place_buffer(buffer: Shape, layout: Layout, shape: Shape, dtype: np.dtype) -> Placement:
    """A tensor over a device buffer, which is shaped as the storage or flat."""
    format = layout.format
    check_tensor_layout(layout)
    if format in PLAIN_FORMATS:
        layout._replace(format=Format.ND).of_buffer(buffer, shape, dtype)  # checks the buffer's shape
        return place_new(shape, format, dtype)
    if granted_format(shape, format) != format:
        raise ValueError(f"torch_npu stores shape {shape} as ND, not {format.name}; read it with to_logical")
    is_column = format in NZ_FAMILY and len(shape) == 1  # torch_npu tiles a vector as a column
    c0 = layout.of_buffer(buffer, (*shape, 1) if is_column else shape, dtype).c0
    return place_new(shape, format, dtype, c0)


def place_in_layout(shape: Shape, layout: Layout, dtype: np.dtype | ElementType) -> AnyPlacement:
    """A whole array in any of CANN's layouts, with a tensor's descriptor if one would lie the same way."""
    layout = layout.for_type(dtype)
    format = layout.format
    recipe = recipe_for(layout, shape)
    if not recipe.steps and not layout.only_permutes:
        return place_default(shape)
    if format not in PLAIN_FORMATS and can_hold(format, shape):
        descriptor = Descriptor(format, ORIGIN_OF[format], shape, recipe.sizes)
        if descriptor.recipe() == recipe:
            return Placement.whole(descriptor)
    return Placement.whole(CannDescriptor(layout, shape))


def as_tensor_placement(placement: AnyPlacement) -> Placement | None:
    """The placement of a tensor that holds the same storage, if one can."""
    descriptor, view = placement
    if isinstance(descriptor, Descriptor):
        return Placement(descriptor, view)
    if descriptor.recipe().steps:
        return _as_permuted_view(descriptor)
    if descriptor.format in PLAIN_FORMATS:
        return Placement.whole(Descriptor(descriptor.format, descriptor.format, view.shape, view.shape))
    return place_default(view.shape)


def _as_permuted_view(held: CannDescriptor) -> Placement | None:
    """Places a tiled storage whose axes were named in another order than its format's.

    An image in NC1HWC0 with the axes NHWC, for example, is a permuted view of a tensor with the axes NCHW.
    """
    layout, shape = held
    axes = layout.axes or ""
    logical = layout.spec.logical
    if not layout.spec.tiled or layout.groups > 1 or sorted(axes) != sorted(logical):
        return None
    base, view = _base_and_view(shape, axis_names(layout, shape), base_axes=logical)
    if not can_hold(layout.format, base):
        return None
    return Placement(Descriptor(layout.format, ORIGIN_OF[layout.format], base, held.storage_sizes), view)


def place_with_axes(shape: Shape, layout: Layout, dtype: np.dtype) -> Placement:
    """A new tensor of `shape`, as a view of a base whose axes are in the order that the format needs."""
    check_tensor_layout(layout)
    layout.recipe(shape, dtype)  # checks the axes
    format = layout.format
    axes = layout.axes or ""
    if format == Format.FRACTAL_Z and axes == "ND":
        axes = "CN"  # a matrix in FRACTAL_Z lies as a 1 x 1 convolution's weight does
    if layout.spec.logical.startswith("*") or axes == "ND":
        return place_new(shape, format, dtype, layout.c0)
    if axes == layout.spec.logical:
        axes = axis_names(layout, shape)  # a shape with fewer axes has only some of those letters
    # To a tensor NHWC is only a label, so its base has the channels last already.
    base_axes = "NHWC" if format == Format.NHWC else layout.spec.logical
    base, view = _base_and_view(shape, axes, base_axes=base_axes)
    return Placement(place_new(base, format, dtype, layout.c0).descriptor, view)


def _base_and_view(shape: Shape, axes: str, *, base_axes: str) -> tuple[Shape, View]:
    """Gives the shape of a base with `base_axes`, and the view of it that has `shape` and `axes`.

    An axis of the base that `axes` lacks has one element.
    """
    base = tuple(shape[axes.index(name)] if name in axes else 1 for name in base_axes)
    base_strides = row_major(base)
    strides = tuple(base_strides[base_axes.index(name)] for name in axes)
    return base, View(shape, strides)
