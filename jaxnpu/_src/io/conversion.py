"""Which tensors of a file a conversion changes, and to what."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxnpu._src.formats.executor import run
from jaxnpu._src.formats.ids import NZ_FAMILY
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.formats.table import spec_of
from jaxnpu._src.io.contents import Contents, StoredTensor
from jaxnpu._src.io.description import Description
from jaxnpu._src.io.readers import described, reader_for
from jaxnpu._src.placement.allocation import place_default, place_in_layout


class Conversion(NamedTuple):
    """What a conversion is going to write.

    Attributes:
      contents: every tensor, converted or not. No data has been read yet.
      unchanged: the reason for each tensor that is left as it was.
    """

    contents: Contents
    unchanged: dict[str, str]

    @property
    def converted_names(self) -> list[str]:
        return [name for name in self.contents.tensors if name not in self.unchanged]

    @property
    def padded_names(self) -> list[str]:
        """The tensors that are converted to FRACTAL_NZ with padding, which some operators reject."""
        return [name for name in self.converted_names if _is_padded_nz(self.contents.tensors[name])]


def _is_padded_nz(tensor: StoredTensor) -> bool:
    descriptor = tensor.placement.descriptor
    return descriptor.format in NZ_FAMILY and descriptor.recipe().pads


def share_options(
    source: Path, told: Description, target: Layout, *, groups: int
) -> tuple[Description, Layout]:
    """Hands the options `c0`, `groups` and `axes` to each side of a conversion whose format takes them.

    The command has each of them once, and they arrive in `target`. From FRACTAL_NZ to ND, for example,
    `c0` can only be meant for the source. Where both sides are tiled, it stays with the target.

    Returns:
      The description of the source, and the layout of the target.
    """
    layout = told.layout
    source_format = described(source, told).format
    if reader_for(source, told).has_device_headers:
        layout = layout._replace(axes=target.axes)
    if source_format is not None:
        target = target.coming_from_format(source_format)
        layout = layout._replace(axes=target.axes)
        if spec_of(source_format).takes_groups:
            if layout.groups == 1:  # otherwise the format was spelt with its own, as in FRACTAL_Z:32
                layout = layout._replace(groups=groups)
            if not target.spec.takes_groups:
                target = target._replace(groups=1)
    if not target.spec.tiled:
        if layout.c0 is None:
            layout = layout.with_c0(target.c0)
        target = target.with_c0(None)
    return replace(told, layout=layout), target


def converted(tensor: StoredTensor, target: Layout) -> StoredTensor:
    """Gives the same values in the target layout. They are rearranged when they are fetched."""
    layout = target.coming_from(tensor.placement.descriptor.layout)
    placement = place_in_layout(tensor.shape, layout, tensor.dtype)
    if placement == tensor.placement:
        return tensor
    tensor.check_expansion()

    def fetch() -> np.ndarray:
        return run(placement.descriptor.recipe(), tensor.read().values())

    return StoredTensor(tensor.dtype, placement, fetch)


def convert_checkpoint(contents: Contents, names: Iterable[str], target: Layout) -> Conversion:
    """Converts those of the named tensors that can be converted, and keeps all the others."""
    chosen = set(names)
    tensors: dict[str, StoredTensor] = {}
    unchanged: dict[str, str] = {}
    for name, tensor in contents.tensors.items():
        if name not in chosen:
            unchanged[name] = "it matches no pattern"
        elif target.format in NZ_FAMILY and len(tensor.shape) < 2:
            unchanged[name] = f"{target.format.name} needs two axes, and it has shape {tensor.shape}"
        else:
            try:
                tensors[name] = converted(tensor, target)
            except ValueError as error:
                unchanged[name] = str(error)
        if name in unchanged:
            tensors[name] = _as_saved(tensor)
    return Conversion(replace(contents, tensors=tensors), unchanged)


def _as_saved(tensor: StoredTensor) -> StoredTensor:
    """Gives a tensor the shape that other programs see in its file.

    A checkpoint of torch_npu's holds plain values, which the reader tiles as their label says. If they
    were written so, a tensor that is "left as it was" would change for everyone else.
    """
    placement = tensor.placement
    if not tensor.is_label:
        return tensor
    if placement.is_whole and placement.descriptor.storage_sizes == tensor.shape:
        return tensor
    return StoredTensor(tensor.dtype, place_default(tensor.shape), lambda: tensor.read().values())
