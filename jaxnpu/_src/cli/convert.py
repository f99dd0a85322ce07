"""`convert`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxnpu._src.cli import options
from jaxnpu._src.cli.output import printable
from jaxnpu._src.io.conversion import convert_checkpoint, converted
from jaxnpu._src.io.entry import Contents
from jaxnpu._src.io.files import holds_many, open_file, write_file
from jaxnpu._src.io.hints import Hints
from jaxnpu._src.layout.convert import Layout
from jaxnpu._src.layout.formats import Format
from jaxnpu._src.layout.table import row_of

_GROUPED = (Format.FRACTAL_Z, Format.FRACTAL_Z_3D)


def convert(
    source: Annotated[
        Path, Argument(metavar="IN", help="A .bin, .npy, .npz, .safetensors or .pt file, or a folder.")
    ],
    destination: Annotated[Path, Argument(metavar="OUT", help="A .bin, .npy or .safetensors file.")],
    to: Annotated[str, Option("--to", metavar="FORMAT", help="The format to write.")],
    format: Annotated[
        str | None, Option("--from", metavar="FORMAT", help="The format that IN is in.")
    ] = None,
    shape: options.ShapeOption = None,
    dtype: options.DTypeOption = None,
    c0: options.C0Option = None,
    from_c0: Annotated[
        int | None, Option(help="IN's block, where both sides are tiled and --c0 is OUT's.")
    ] = None,
    axes: options.AxesOption = None,
    groups: options.GroupsOption = 1,
    only: options.OnlyOption = None,
) -> None:
    """Convert a tensor or a checkpoint to another format, keeping every bit."""
    told = options.parse_hints(shape, dtype, format, from_c0, 1, None)
    hints, target = _share_out(source, told, Layout.parse(to, c0, groups, axes))
    keeps_the_rest = holds_many(destination)
    contents = open_file(source, hints, options.selecting(None if keeps_the_rest else only))
    names, left = options.chosen(contents, only), dict[str, str]()
    if contents.is_checkpoint and keeps_the_rest:
        contents, left = convert_checkpoint(contents, names, target)
        if len(left) == len(contents.entries):
            reason = f"; for {names[0]!r}, {left[names[0]]}" if names else ""
            raise ValueError(f"no tensor of {source} can be converted to {target.format.name}{reason}")
    elif len(names) == 1:
        contents = replace(contents, entries={names[0]: converted(contents.entries[names[0]], target)})
    else:
        raise ValueError(
            f"{destination} holds one tensor, not {len(names)}: use --only, or write .safetensors"
        )

    _write(destination, contents)
    for name, reason in left.items():
        print(printable(f"left {name} as it was: {reason}"))
    for name, reason in contents.skipped.items():
        print(printable(f"left out {name}: {reason}"))
    if contents.is_checkpoint and keeps_the_rest:
        done = (
            f"{len(contents.entries) - len(left)} of {len(contents.entries)} tensors in {target.format.name}"
        )
    else:
        (entry,) = contents.entries.values()
        held = entry.arrangement
        done = f"{entry.dtype} {held.shape} in {held}, stored as {held.storage_sizes}"
    print(printable(f"wrote {destination}: {done}"))


def _share_out(source: Path, hints: Hints, target: Layout) -> tuple[Hints, Layout]:
    """--c0, --groups and --axes go to each side whose format takes them. OUT has the first claim on --c0."""
    format = hints.with_name(source).format
    if target.format == Format.NHWC and format in (Format.NCHW, Format.NC1HWC0, Format.FRACTAL_Z):
        target = replace(target, axes=target.axes or "NCHW")
    if format is not None:
        hints = replace(hints, axes=target.axes)
    if format in _GROUPED:
        hints = replace(hints, groups=target.groups)
        target = target if target.format in _GROUPED else replace(target, groups=1)
    if not row_of(target.format).tiled:
        hints, target = hints.or_else(Hints(c0=target.c0)), target.with_c0(None)
    return hints, target


def _write(path: Path, contents: Contents) -> None:
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), DownloadColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("converting", total=sum(entry.nbytes for entry in contents.entries.values()))
        write_file(path, contents, lambda count: progress.advance(task, count))
