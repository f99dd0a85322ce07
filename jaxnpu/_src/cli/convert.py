"""The command `convert`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxnpu._src.cli import options
from jaxnpu._src.cli.output import ALIGNMENT_ADVICE, print_line, print_notes_on_tensors
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.io.contents import Contents, StoredTensor, some_of
from jaxnpu._src.io.conversion import Conversion, convert_checkpoint, converted, share_options
from jaxnpu._src.io.description import Description, told_layout
from jaxnpu._src.io.readers import open_file
from jaxnpu._src.io.writers import check_extension, holds_many, write_file

_MOST_PADDED_NAMED = 5  # tensors, in the note on padding


def convert(
    source: Annotated[Path, Argument(metavar="IN", help=options.INPUT_HELP)],
    destination: Annotated[Path, Argument(metavar="OUT", help="A .bin, .npy or .safetensors file.")],
    to: Annotated[str, Option("--to", metavar="FORMAT", help="The format to write.")],
    format: Annotated[
        str | None, Option("--from", metavar="FORMAT", help="The format that IN is in.")
    ] = None,
    shape: options.ShapeOption = None,
    dtype: options.DTypeOption = None,
    c0: options.C0Option = None,
    from_c0: Annotated[
        int | None,
        Option(max=options.MAX_C0, help="IN's block, where both sides are tiled and --c0 is OUT's."),
    ] = None,
    axes: options.AxesOption = None,
    groups: options.GroupsOption = 1,
    only: options.OnlyOption = None,
) -> None:
    """Convert a tensor or a checkpoint to another format, keeping every bit."""
    told = Description.parse(shape, dtype, told_layout(format, c0=from_c0))
    told, target = share_options(source, told, Layout.parse(to, c0, groups, axes), groups=groups)
    check_extension(destination)
    # A file that holds many tensors also takes those that are not chosen, as they are.
    keeps_the_rest = holds_many(destination)
    contents = open_file(source, told, None if keeps_the_rest else options.selecting(only))
    names = options.chosen(contents, only)

    if contents.is_checkpoint and keeps_the_rest:
        conversion = convert_checkpoint(contents, names, target)
        _check_any_converted(conversion, names, source, target)
        count = len(conversion.converted_names)
        summary = f"{count} of {len(contents.tensors)} tensors in {target.format.name}"
    else:
        _check_one_tensor(contents, names, source, destination)
        name, tensor = next(iter(contents.tensors.items()))
        tensor = converted(tensor, target)
        conversion = Conversion(replace(contents, tensors={name: tensor}), unchanged={})
        summary = _summary_of(tensor)

    _write_with_progress(destination, conversion.contents)
    _print_remarks(conversion)
    print_line(f"wrote {destination}: {summary}")


def _check_any_converted(conversion: Conversion, names: list[str], source: Path, target: Layout) -> None:
    """Raises if nothing would change, with the reason of the first tensor that was chosen."""
    if conversion.converted_names:
        return
    message = f"no tensor of {source} can be converted to {target.format.name}"
    if names:
        reasons = conversion.unchanged | conversion.contents.skipped
        message += f"; for {names[0]!r}, {reasons[names[0]]}"
    raise ValueError(message)


def _check_one_tensor(contents: Contents, names: list[str], source: Path, destination: Path) -> None:
    if len(names) == 1 and contents.skipped:
        raise ValueError(f"{names[0]!r} in {source} cannot be read: {contents.skipped[names[0]]}")
    if len(contents.tensors) != 1:
        raise ValueError(
            f"{destination} holds one tensor, not {len(names)}: use --only, or write .safetensors"
        )


def _summary_of(tensor: StoredTensor) -> str:
    descriptor = tensor.placement.descriptor
    return f"{tensor.dtype} {tensor.shape} in {descriptor.layout}, stored as {descriptor.storage_sizes}"


def _write_with_progress(path: Path, contents: Contents) -> None:
    """Writes the file, with a bar of progress if a terminal is there to show it."""
    from rich.console import Console  # here, so that the other commands start without it
    from rich.progress import DownloadColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), DownloadColumn())
    total_bytes = sum(tensor.nbytes for tensor in contents.tensors.values())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("converting", total=total_bytes)
        write_file(path, contents, lambda nbytes: progress.advance(task, nbytes))


def _print_remarks(conversion: Conversion) -> None:
    """Names whatever was not converted, and the tensors whose padding may cause trouble."""
    for name, reason in conversion.unchanged.items():
        print_line(f"left {name} as it was: {reason}")
    for name, reason in conversion.contents.left_out.items():
        print_line(f"left out {name}: {reason}")
    print_notes_on_tensors(conversion.contents)
    padded = conversion.padded_names
    if padded:
        some = some_of(padded, most=_MOST_PADDED_NAMED)
        print_line(f"note: the tiles of {some} have padding, which operators may reject.")
        print(ALIGNMENT_ADVICE)
