"""Opens the two sides of a comparison, where a side that does not describe itself learns from the other."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from jaxnpu._src.base.dtypes import bit_width
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.io.contents import Contents, NotToldError, StoredTensor, reasons_for_others
from jaxnpu._src.io.description import Description
from jaxnpu._src.io.kinds.raw import WrongLengthError, open_raw
from jaxnpu._src.io.readers import HEADERLESS, TEXT, described, open_file, reader_for

_SIDES = ("actual", "expected")


@dataclass(frozen=True)
class Pairs:
    """What to compare.

    Attributes:
      tensors: by name for two checkpoints, or else one pair under None.
      failures: the reason for each item that fails without being compared.
      notes: lines about items that do not decide the verdict.
      misfit: set if a headerless side has the wrong length. That side is then read flat, since a tiled
        buffer is longer than its shape, and a diagnosis may say more than a count of bytes.
    """

    tensors: dict[str | None, tuple[StoredTensor, StoredTensor]]
    failures: dict[str, str]
    notes: list[str]
    misfit: WrongLengthError | None = None


class _Side:
    """One file, with its contents once enough is known to open it."""

    def __init__(self, path: Path, told: Description, select: Callable[[Contents], Contents]) -> None:
        self.path, self.told, self.select = path, told, select
        self.is_raw, self.known = reader_for(path, told) is HEADERLESS, described(path, told)
        self.misfit: WrongLengthError | None = None

    def open(self, lent: Description) -> Contents:
        """`lent` fills in a missing shape, and the type of a headerless file."""
        shape = lent.shape if self.known.shape is None else None
        dtype = lent.dtype if self.is_raw and self.known.dtype is None else None
        told = self.told.or_else(Description(shape, dtype))
        try:
            return open_file(self.path, told, lambda c: self.select(c) if c.is_checkpoint else c)
        except WrongLengthError as error:
            if (dtype := described(self.path, told).dtype) is None:
                raise
            count, rest = divmod(8 * self.path.stat().st_size, bit_width(dtype))
            if rest:
                raise
            self.misfit = error
            return open_raw(self.path, Description((count,), dtype))

    def open_alone(self, other: "_Side") -> Contents | None:
        try:
            return self.open(other.known if self.is_raw and other.is_raw else Description())
        except NotToldError:
            return None

    def open_beside(self, other: "_Side", theirs: Contents | None) -> Contents:
        if theirs is None:
            return self.open(other.known)
        tensor = _single(other.path, theirs)
        is_count = theirs.is_flattened and len(tensor.shape) < 2 and self.known.layout_or_nd.spec.tiled
        is_text = reader_for(other.path, other.told) is TEXT  # which does not show its numbers' type
        return self.open(Description(None if is_count else tensor.shape, None if is_text else tensor.dtype))


def open_pairs(
    paths: tuple[Path, Path],
    told: Description,
    layouts: tuple[Layout, Layout],
    select: Callable[[Contents], Contents],
) -> Pairs:
    """`told` describes each headerless side, or the first if both have headers. `layouts` win over it."""
    readers = [
        reader_for(path, Description(layout=layout).or_else(told))
        for path, layout in zip(paths, layouts, strict=True)
    ]
    raw = [reader is HEADERLESS for reader in readers]
    addressed = raw if any(raw) else [True, all(reader.has_device_headers for reader in readers)]
    a, b = (
        _Side(path, _description(path, told, layout, own), select)
        for path, layout, own in zip(paths, layouts, addressed, strict=True)
    )
    if told.layout.c0 is not None and a.told.layout.c0 is None and b.told.layout.c0 is None:
        raise ValueError(f"c0={told.layout.c0} was given, but no side is said to be in a tiled format")
    ours, theirs = a.open_alone(b), b.open_alone(a)
    ours = ours or a.open_beside(b, theirs)
    theirs = theirs or b.open_beside(a, ours)
    if a.misfit and b.misfit:
        raise b.misfit
    if ours.is_flattened and _unfolds(_single(a.path, ours).shape, _single(b.path, theirs).shape):
        ours = a.open_beside(b, theirs)
    elif theirs.is_flattened and _unfolds(_single(b.path, theirs).shape, _single(a.path, ours).shape):
        theirs = b.open_beside(a, ours)
    return replace(_paired(paths, ours, theirs), misfit=a.misfit or b.misfit)


def _unfolds(flat: Shape, shape: Shape) -> bool:
    """Whether `flat` is `shape` with axes merged, as a vector or a table of text has them."""
    rows = [math.prod(shape[axis:]) for axis in range(len(shape))]
    return (
        len(flat) < len(shape) and math.prod(flat) == math.prod(shape) and (len(flat) < 2 or flat[1] in rows)
    )


def _description(path: Path, told: Description, layout: Layout, addressed: bool) -> Description:
    """What the options say of one side."""
    own = Description(layout=layout)
    if addressed:
        own = own.or_else(replace(told, layout=Layout(told.layout.format)))
    format = described(path, own).format
    if format is None and reader_for(path, own).has_device_headers:
        return own.or_else(Description(layout=Layout(own.layout.format, axes=told.layout.axes)))
    if format is None or format == Format.ND:
        return own
    options = told.layout._replace(format=own.layout.format)
    return own.or_else(Description(layout=options if Layout(format).spec.tiled else options.with_c0(None)))


def _paired(paths: tuple[Path, Path], actual: Contents, expected: Contents) -> Pairs:
    failures, notes = {}, []
    for side, contents, other in zip(_SIDES, (actual, expected), (expected, actual), strict=True):
        notes += [f"{name} on the {side} side: {note}" for name, note in contents.notes.items()]
        for name, reason in contents.skipped.items():
            failures[name] = f"not compared, since the {side} side cannot be read: {reason}"
        unmatched = {name: item for name, item in contents.others.items() if name not in other.others}
        for name, reason in reasons_for_others(unmatched).items():
            notes.append(f"{name} on the {side} side is not compared: {reason}")
    for name in (name for name in expected.others if name in actual.others):
        ours, theirs = actual.others[name], expected.others[name]
        if ours != theirs and repr(ours) != repr(theirs):  # NaN is unequal to itself
            failures[name] = f"it is no tensor, and is {ours!r:.80}, not {theirs!r:.80}"
    names = dict.fromkeys([*expected.names, *actual.names])
    if not names:
        raise ValueError(f"neither {paths[0]} nor {paths[1]} holds a tensor")
    by_name = actual.is_checkpoint and expected.is_checkpoint
    if not (by_name and (len(names) == 1 or len(actual.names) + len(expected.names) > 2)):
        if failures and not (actual.tensors and expected.tensors):
            return Pairs({}, failures, notes)
        pair = _single(paths[0], actual), _single(paths[1], expected)
        return Pairs({next(iter(expected.tensors)) if failures else None: pair}, failures, notes)
    tensors: dict[str | None, tuple[StoredTensor, StoredTensor]] = {}
    for name in (name for name in names if name not in failures):
        if name in actual.tensors and name in expected.tensors:
            tensors[name] = actual.tensors[name], expected.tensors[name]
        else:
            failures[name] = f"only the {_SIDES[name in expected.tensors]} side has this tensor"
    return Pairs(tensors, failures, notes)


def _single(path: Path, contents: Contents) -> StoredTensor:
    if len(contents.tensors) != 1:
        skipped = "".join(f". {name!r} cannot be read: {why}" for name, why in contents.skipped.items())
        raise ValueError(f"{path} holds {len(contents.tensors)} tensors; choose one with --only{skipped}")
    return next(iter(contents.tensors.values()))
