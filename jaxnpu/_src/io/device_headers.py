"""Places a buffer from what an operator dump or an ATB file says of it, and from what the caller adds."""

import itertools
import math
from dataclasses import replace
from pathlib import Path

from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.formats.layout import Layout, same_places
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
    """A tensor that cannot be placed is skipped, unless that leaves none."""
    tensors, failures = {}, dict[str, ValueError]()
    fills_in = any(_lacks_shape(tensor.header) for tensor in contents.tensors.values())
    for name, tensor in contents.tensors.items():
        own = replace(told, shape=None) if fills_in and not _lacks_shape(tensor.header) else told
        try:
            tensors[name] = _placed(tensor, own)
        except (NotToldError, UnreadableError) as error:
            failures[name] = error
        except ValueError as error:
            raise ValueError(f"{name!r} in {path}: {error}") from None
    if failures and not tensors:
        name, failure = next(iter(failures.items()))
        raise type(failure)(f"{name!r} in {path}: {failure}")
    skipped = contents.skipped | {name: str(failure) for name, failure in failures.items()}
    return replace(contents, tensors=tensors, skipped=skipped)


def _lacks_shape(header: DeviceHeader | None) -> bool:
    return bool(
        header and header.shape is None and header.format in FORMATS and FORMATS[Format(header.format)].tiled
    )


def _placed(tensor: StoredTensor, told: Description) -> StoredTensor:
    header, sizes = tensor.header or DeviceHeader(Format.ND), tensor.shape
    if header.format not in (*FORMATS, *_ROW_MAJOR):
        name = Format(header.format).name if header.format in list(Format) else f"number {header.format}"
        raise UnreadableError(f"it is in the format {name}, whose element order no source gives")
    layout = Layout(Format.ND if header.format in _ROW_MAJOR else Format(header.format))
    shape = told.shape if header.shape is None else header.shape
    axes = header.axes or told.layout.axes
    if layout.spec.tiled:
        if shape is None:
            raise NotToldError(
                f"it is {layout.format.name}, stored as {sizes}, and the file does not record its logical "
                "shape; pass shape (--shape)"
            )
        groups = max(header.groups, told.layout.groups if header.groups == 1 else 1)
        layout = Layout(
            layout.format, sizes[-1] if sizes else None, groups if layout.spec.takes_groups else 1
        )
        placement = _rearranged(tensor, layout, shape, axes)
    elif (shape in (None, sizes) and axes in (None, layout.format.name)) or not _names_axes(layout, sizes):
        placement = _as_it_lies(tensor, layout.format, sizes if shape is None else shape)
    else:
        placement = _rearranged(tensor, layout, sizes if shape is None else shape, axes)
    placed = replace(
        tensor, placement=placement, fetch=lambda: tensor.fetch().reshape(placement.descriptor.storage_sizes)
    )
    told.check(placed, layout)
    return placed


def _names_axes(layout: Layout, sizes: Shape) -> bool:
    """CANN also puts labels such as NCHW on arrays of another rank."""
    return layout.format != Format.ND and len(sizes) == len(layout.spec.logical)


def _as_it_lies(tensor: StoredTensor, format: Format, shape: Shape) -> AnyPlacement:
    if math.prod(shape) != math.prod(tensor.shape):
        raise UnreadableError(
            f"it is stored as {tensor.shape}, which does not hold the logical shape {shape}"
        )
    if format == Format.ND:
        return Placement.whole(Descriptor(format, format, shape, shape))
    if _names_axes(Layout(format), shape):
        return place_in_layout(shape, Layout(format, axes=format.name), tensor.dtype)
    return place_default(shape)


def _rearranged(tensor: StoredTensor, layout: Layout, shape: Shape, axes: str | None) -> AnyPlacement:
    """With the axes that are named, if those fit; or else with any that fit, if all of those agree."""
    orders = [order for order in AXIS_ORDERS.values() if sorted(order) == sorted(layout.spec.logical)]
    for candidates in ([axes] if axes else [], [*orders, "ND"]):
        fitting = {}
        for name in itertools.chain(*(_namings(order, len(shape)) for order in candidates)):
            named = layout._replace(axes=None if name == "ND" and layout.spec.logical[0] == "*" else name)
            try:
                recipe = named.recipe(shape, tensor.dtype)
            except ValueError:
                continue
            if layout.is_stated_as(recipe.sizes, tensor.shape):
                fitting[named] = recipe
        if fitting:
            first, recipe = next(iter(fitting.items()))
            if not all(same_places(recipe, other) for other in fitting.values()):
                raise ValueError(
                    f"the file does not say what the axes of shape {shape} mean, and "
                    f"{' and '.join(str(each.axes) for each in fitting)} fit with different results; "
                    "pass axes (--axes)"
                )
            return place_in_layout(shape, first, tensor.dtype)
    raise UnreadableError(f"{layout} does not store the logical shape {shape} as {tensor.shape}")


def _namings(order: str, rank: int) -> list[str]:
    """An array of a lower rank has some of the axes, in the same order."""
    return ["ND"] if order == "ND" else ["".join(letters) for letters in itertools.combinations(order, rank)]
