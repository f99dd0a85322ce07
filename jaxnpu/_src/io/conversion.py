"""Which tensors of a file a conversion changes, and to what."""

from dataclasses import replace
from pathlib import Path

from jaxnpu._src.formats.executor import run
from jaxnpu._src.formats.ids import NZ_FAMILY
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.formats.table import spec_of
from jaxnpu._src.io.contents import Contents, StoredTensor
from jaxnpu._src.io.description import Description
from jaxnpu._src.io.readers import described, reader_for
from jaxnpu._src.placement.allocation import place_default, place_in_layout


def converted(tensor: StoredTensor, target: Layout) -> StoredTensor:
    """The same values in the target layout. They are rearranged when they are fetched."""
    layout = target.coming_from(tensor.placement.descriptor.layout)
    placement = place_in_layout(tensor.shape, layout, tensor.dtype)
    if placement == tensor.placement:
        return tensor
    tensor.check_expansion()
    return StoredTensor(
        tensor.dtype, placement, lambda: run(placement.descriptor.recipe(), tensor.read().values())
    )


def as_saved(tensor: StoredTensor) -> StoredTensor:
    """The tensor with the shape that other programs see in its file."""
    if not tensor.is_label or (
        tensor.placement.is_whole and tensor.placement.descriptor.storage_sizes == tensor.shape
    ):
        return tensor
    return StoredTensor(tensor.dtype, place_default(tensor.shape), lambda: tensor.read().values())


def share_options(source: Path, told: Description, target: Layout, groups: int) -> tuple[Description, Layout]:
    """Hands `c0`, `groups` and `axes` to each side whose format takes them. The target has C0 first."""
    layout, format = told.layout, described(source, told).format
    if reader_for(source, told).has_device_headers:
        layout = layout._replace(axes=target.axes)
    if format is not None:
        target = target.coming_from_format(format)
        layout = layout._replace(axes=target.axes)
        if spec_of(format).takes_groups:
            layout = layout._replace(groups=groups if layout.groups == 1 else layout.groups)
            target = target if target.spec.takes_groups else target._replace(groups=1)
    if not target.spec.tiled:
        layout, target = layout.with_c0(target.c0 if layout.c0 is None else layout.c0), target.with_c0(None)
    return replace(told, layout=layout), target


def convert_checkpoint(
    contents: Contents, names: list[str], target: Layout
) -> tuple[Contents, dict[str, str]]:
    """Converts the named tensors where it can. Also returns the reason for each that is left as it was."""
    tensors, left, chosen = dict(contents.tensors), {}, set(names)
    for name, tensor in contents.tensors.items():
        if name not in chosen:
            left[name] = "it matches no pattern"
        elif target.format in NZ_FAMILY and len(tensor.shape) < 2:
            left[name] = f"{target.format.name} needs two axes, and it has shape {tensor.shape}"
        else:
            try:
                tensors[name] = converted(tensor, target)
            except ValueError as error:
                left[name] = str(error)
    return replace(contents, tensors=tensors | {name: as_saved(tensors[name]) for name in left}), left


def padded_in_nz(contents: Contents) -> list[str]:
    """The tensors whose tiles have padding, which some operators reject."""
    return [
        name
        for name, tensor in contents.tensors.items()
        if tensor.placement.descriptor.format in NZ_FAMILY and tensor.placement.descriptor.recipe().pads
    ]
