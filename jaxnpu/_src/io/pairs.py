"""Opens the two sides of a comparison, where a side that does not describe itself learns from the other."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from jaxnpu._src.base.dtypes import bit_width
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.io.contents import Contents, StoredTensor
from jaxnpu._src.io.description import Description, told_layout
from jaxnpu._src.io.kinds.raw import WrongLengthError, open_raw
from jaxnpu._src.io.msprobe_names import with_name
from jaxnpu._src.io.readers import HEADERLESS, open_file, reader_for


@dataclass(frozen=True)
class Pairs:
    """The tensors to compare: by name for two checkpoints, or else one pair under None.

    `misfit` is set if a headerless side has the wrong length. That side is then read flat, since a
    tiled buffer is longer than its shape, and a diagnosis may say more than a count of bytes.
    """

    tensors: dict[str | None, tuple[StoredTensor | None, StoredTensor | None]]
    misfit: WrongLengthError | None = None


def open_pairs(
    paths: tuple[Path, Path],
    told: Description,
    formats: tuple[Format | None, Format | None],
    select: Callable[[Contents], Contents],
) -> Pairs:
    """`told` describes each headerless side, or the first if both have headers. `formats` win over it."""
    raw = [reader_for(path) is HEADERLESS for path in paths]
    addressed = raw if any(raw) else [True, False]
    described = [
        _description(path, told, format, own)
        for path, format, own in zip(paths, formats, addressed, strict=True)
    ]
    if told.layout.c0 is not None and all(side.layout.c0 is None for side in described):
        raise ValueError(f"c0={told.layout.c0} was given, but no side is said to be in a tiled format")
    shapeless = [
        h.shape is None and (r or h.layout_or_nd.spec.tiled) for h, r in zip(described, raw, strict=True)
    ]
    sides: dict[int, Contents] = {}
    misfit = None
    for side in sorted((0, 1), key=lambda side: (shapeless[side], raw[side])):
        other = described[1 - side]
        if 1 - side in sides and (shapeless[side] or raw[side]):
            known = _single(paths[1 - side], sides[1 - side])
            other = Description(known.shape, known.dtype)
        own = described[side].or_else(
            Description(other.shape if shapeless[side] else None, other.dtype if raw[side] else None)
        )
        try:
            sides[side] = open_file(paths[side], own, lambda c: select(c) if c.is_checkpoint else c)
        except WrongLengthError as error:
            if misfit or own.dtype is None:
                raise
            count, rest = divmod(8 * paths[side].stat().st_size, bit_width(own.dtype))
            if rest:
                raise
            misfit, sides[side] = error, open_raw(paths[side], Description((count,), own.dtype))
    actual, expected = sides[0].tensors, sides[1].tensors
    if (
        sides[0].is_checkpoint
        and sides[1].is_checkpoint
        and (len(actual | expected) == 1 or len(actual) + len(expected) > 2)
    ):
        return Pairs({name: (actual.get(name), expected.get(name)) for name in expected | actual})
    return Pairs({None: (_single(paths[0], sides[0]), _single(paths[1], sides[1]))}, misfit)


def _description(path: Path, told: Description, format: Format | None, addressed: bool) -> Description:
    """What is known of one side before any file is opened."""
    own = Description(layout=told_layout(format))
    if addressed:
        own = own.or_else(replace(told, layout=Layout(told.layout.format)))
    own = with_name(own, path)
    if own.format is None or own.format == Format.ND:
        return own
    layout = told.layout._replace(format=own.format)
    return Description(layout=layout if layout.spec.tiled else layout.with_c0(None)).or_else(own)


def _single(path: Path, contents: Contents) -> StoredTensor:
    if len(contents.tensors) != 1:
        raise ValueError(f"{path} holds {len(contents.tensors)} tensors; choose one with --only")
    return next(iter(contents.tensors.values()))
