"""Opens the two sides of a comparison, where a side that does not describe itself learns from the other."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from jaxnpu._src.io.entry import Contents, Entry
from jaxnpu._src.io.files import is_headerless, open_file
from jaxnpu._src.io.hints import Hints
from jaxnpu._src.io.raw import WrongLengthError, open_raw
from jaxnpu._src.layout.dtypes import bit_width
from jaxnpu._src.layout.formats import Format
from jaxnpu._src.layout.table import row_of


@dataclass(frozen=True)
class Pairs:
    """The tensors to compare: by name for two checkpoints, or else one pair under None.

    `misfit` is set if a headerless side has the wrong length. That side is then read flat, since a
    tiled buffer is longer than its shape, and a diagnosis may say more than a count of bytes.
    """

    entries: dict[str | None, tuple[Entry | None, Entry | None]]
    misfit: WrongLengthError | None = None


def open_pairs(
    paths: tuple[Path, Path],
    told: Hints,
    formats: tuple[Format | None, Format | None],
    select: Callable[[Contents], Contents],
) -> Pairs:
    """`told` describes each headerless side, or the first if both have headers. `formats` win over it."""
    raw = [is_headerless(path) for path in paths]
    addressed = raw if any(raw) else [True, False]
    hints = [
        _hints(path, told, format, own) for path, format, own in zip(paths, formats, addressed, strict=True)
    ]
    if told.c0 is not None and all(side.c0 is None for side in hints):
        raise ValueError(f"c0={told.c0} was given, but no side is said to be in a tiled format")
    shapeless = [
        h.shape is None and (r or row_of(h.layout.format).tiled) for h, r in zip(hints, raw, strict=True)
    ]
    sides: dict[int, Contents] = {}
    misfit = None
    for side in sorted((0, 1), key=lambda side: (shapeless[side], raw[side])):
        other = hints[1 - side]
        if 1 - side in sides and (shapeless[side] or raw[side]):
            known = _single(paths[1 - side], sides[1 - side])
            other = Hints(known.arrangement.shape, known.dtype)
        own = hints[side].or_else(
            Hints(other.shape if shapeless[side] else None, other.dtype if raw[side] else None)
        )
        try:
            sides[side] = open_file(paths[side], own, lambda c: select(c) if c.is_checkpoint else c)
        except WrongLengthError as error:
            if misfit or own.dtype is None:
                raise
            count, rest = divmod(8 * paths[side].stat().st_size, bit_width(own.dtype))
            if rest:
                raise
            misfit, flat = error, open_raw(paths[side], Hints((count,), own.dtype))
            sides[side] = Contents({"": flat}, is_checkpoint=False)
    actual, expected = sides[0].entries, sides[1].entries
    if (
        sides[0].is_checkpoint
        and sides[1].is_checkpoint
        and (len(actual | expected) == 1 or len(actual) + len(expected) > 2)
    ):
        return Pairs({name: (actual.get(name), expected.get(name)) for name in expected | actual})
    return Pairs({None: (_single(paths[0], sides[0]), _single(paths[1], sides[1]))}, misfit)


def _hints(path: Path, told: Hints, format: Format | None, addressed: bool) -> Hints:
    hints = Hints(format=format).or_else(Hints(told.shape, told.dtype, told.format) if addressed else Hints())
    hints = hints.with_name(path)
    if hints.format in (None, Format.ND):
        return hints
    c0 = told.c0 if row_of(hints.layout.format).tiled else None
    return Hints(c0=c0, groups=told.groups, axes=told.axes).or_else(hints)


def _single(path: Path, contents: Contents) -> Entry:
    if len(contents.entries) != 1:
        raise ValueError(f"{path} holds {len(contents.entries)} tensors; choose one with --only")
    return next(iter(contents.entries.values()))
