"""Places a buffer from what an operator dump or an ATB file says of it, and from what the caller adds.

Such a file gives each storage with its sizes and its format. It may lack the logical shape, which the
caller must then tell. More often it does not say what the logical axes mean. Every usual order of axes is
then tried, and those are kept that would be stored in the sizes that the file gives.

Take a float16 storage [2, 1, 4, 5, 16] in NC1HWC0 with the logical shape [2, 4, 5, 3]. As NCHW that would be
stored as [2, 1, 5, 3, 16], so it is NHWC. But the shape [1, 3, 3, 3] is stored as [1, 1, 3, 3, 16] in both
orders, with its elements in different places, and so the caller must name the axes.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.formats.layout import Layout, same_places
from jaxnpu._src.formats.recipe import Recipe
from jaxnpu._src.formats.table import FORMATS
from jaxnpu._src.io.contents import Contents, DeviceHeader, NotToldError, StoredTensor, UnreadableError
from jaxnpu._src.io.description import Description
from jaxnpu._src.placement.allocation import place_default, place_in_layout
from jaxnpu._src.placement.descriptor import AnyPlacement, Descriptor, Placement

# The orders in which frameworks hand their axes to CANN, by the ids of their formats.
AXIS_ORDERS = {0: "NCHW", 1: "NHWC", 16: "HWCN", 30: "NCDHW", 27: "NDHWC", 31: "DHWCN"}
# Ids that only name the axes of a row-major array: CHWN, DHWCN, CN, NC, DHWNC, "reserved" and NCL.
_ROW_MAJOR = (14, 31, 34, 35, 36, 40, 47)


def place_all(path: Path, contents: Contents, told: Description) -> Contents:
    """Places every tensor of a file. One that cannot be placed is skipped, unless that leaves none."""
    # If some tensors lack their shape, the one that was told is meant for them, and not for the others.
    shapeless = {name for name, tensor in contents.tensors.items() if _lacks_shape(tensor)}
    told_of_others = replace(told, shape=None) if shapeless else told

    tensors: dict[str, StoredTensor] = {}
    failures: dict[str, ValueError] = {}
    for name, tensor in contents.tensors.items():
        try:
            tensors[name] = _placed(tensor, told if name in shapeless else told_of_others)
        except (NotToldError, UnreadableError) as error:
            failures[name] = error
        except ValueError as error:
            raise ValueError(f"{name!r} in {path}: {error}") from None
    if failures and not tensors:
        name, failure = next(iter(failures.items()))
        raise type(failure)(f"{name!r} in {path}: {failure}")
    skipped = contents.skipped | {name: str(failure) for name, failure in failures.items()}
    return replace(contents, tensors=tensors, skipped=skipped)


def _header_of(tensor: StoredTensor) -> DeviceHeader:
    return tensor.header or DeviceHeader(Format.ND)


def _lacks_shape(tensor: StoredTensor) -> bool:
    """Whether the storage is tiled, and the file does not record its logical shape."""
    header = _header_of(tensor)
    is_tiled = header.format in FORMATS and FORMATS[Format(header.format)].tiled
    return is_tiled and header.shape is None


def _placed(bare: StoredTensor, told: Description) -> StoredTensor:
    """Turns a bare storage, whose `shape` is its storage sizes, into the tensor that it holds."""
    header = _header_of(bare)
    layout = _stated_layout(header, bare.shape, told)
    axes = header.axes or told.layout.axes
    shape = told.shape if header.shape is None else header.shape
    if shape is None:
        if layout.spec.tiled:
            raise NotToldError(
                f"it is {layout.format.name}, stored as {bare.shape}, and the file does not record its "
                "logical shape; pass shape (--shape)"
            )
        shape = bare.shape

    is_in_logical_order = shape == bare.shape and axes in (None, layout.format.name)
    is_permuted = _names_axes(layout, bare.shape) and not is_in_logical_order
    if layout.spec.tiled or is_permuted:
        placement = _place_rearranged(bare, layout, shape, axes)
    else:
        placement = _place_as_it_lies(bare, layout, shape)
    placed = bare.as_storage_of(placement)
    told.check(placed, layout)
    return placed


def _stated_layout(header: DeviceHeader, storage_sizes: Shape, told: Description) -> Layout:
    """Works out the format, C0 and group count of a storage. Its axes stay open."""
    if header.format in _ROW_MAJOR:
        return Layout(Format.ND)
    if header.format not in FORMATS:
        name = Format(header.format).name if header.format in list(Format) else f"number {header.format}"
        raise UnreadableError(f"it is in the format {name}, whose element order no source gives")
    layout = Layout(Format(header.format))
    if layout.spec.tiled and storage_sizes:
        layout = layout.with_c0(storage_sizes[-1])
    if layout.spec.takes_groups:
        layout = layout._replace(groups=told.layout.groups if header.groups == 1 else header.groups)
    return layout


def _names_axes(layout: Layout, sizes: Shape) -> bool:
    """Whether the format has a letter for each axis. CANN also labels arrays of other ranks as NCHW."""
    return layout.format != Format.ND and len(sizes) == len(layout.spec.logical)


def _place_as_it_lies(bare: StoredTensor, layout: Layout, shape: Shape) -> AnyPlacement:
    """Places a storage that holds the values of `shape` in row-major order."""
    if math.prod(shape) != math.prod(bare.shape):
        raise UnreadableError(f"it is stored as {bare.shape}, which does not hold the logical shape {shape}")
    if layout.format == Format.ND:  # which stays ND, even at a rank whose default is NCHW
        return Placement.whole(Descriptor(Format.ND, Format.ND, shape, shape))
    if _names_axes(layout, shape):
        return place_in_layout(shape, layout._replace(axes=layout.format.name), bare.dtype)
    return place_default(shape)


def _place_rearranged(bare: StoredTensor, layout: Layout, shape: Shape, axes: str | None) -> AnyPlacement:
    """Places a tiled or permuted storage: by `axes` if they fit, or else by the usual orders of axes."""
    fitting = _fitting_layouts(bare, layout, shape, [axes]) if axes else {}
    if not fitting:
        usual = [order for order in AXIS_ORDERS.values() if sorted(order) == sorted(layout.spec.logical)]
        fitting = _fitting_layouts(bare, layout, shape, [*usual, "ND"])
    if not fitting:
        raise UnreadableError(f"{layout} does not store the logical shape {shape} as {bare.shape}")

    first = next(iter(fitting))
    if not all(same_places(fitting[first], recipe) for recipe in fitting.values()):
        choices = " and ".join(str(each.axes) for each in fitting)
        raise ValueError(
            f"the file does not say what the axes of shape {shape} mean, and {choices} fit with different "
            "results; pass axes (--axes)"
        )
    return place_in_layout(shape, first, bare.dtype)


def _fitting_layouts(
    bare: StoredTensor, layout: Layout, shape: Shape, orders: list[str]
) -> dict[Layout, Recipe]:
    """Tries the layout with each order of axes, and keeps those that store `shape` in the storage's sizes."""
    has_nameless_axes = layout.spec.logical.startswith("*")  # as in FRACTAL_NZ, where "ND" goes unsaid
    fitting = {}
    for axes in _axis_names(orders, len(shape)):
        candidate = layout._replace(axes=None if axes == "ND" and has_nameless_axes else axes)
        try:
            recipe = candidate.recipe(shape, bare.dtype)
        except ValueError:
            continue
        if layout.is_stated_as(recipe.sizes, bare.shape):
            fitting[candidate] = recipe
    return fitting


def _axis_names(orders: list[str], rank: int) -> Iterator[str]:
    """Yields each way to name `rank` axes in an order. Three of NCHW are NCH, NCW, NHW or CHW."""
    for order in orders:
        if order == "ND":
            yield order
        else:
            yield from map("".join, itertools.combinations(order, rank))
