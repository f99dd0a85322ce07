"""`convert`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxnpu._src.base.spelling import printable
from jaxnpu._src.cli import options
from jaxnpu._src.cli.output import ALIGNMENT_ADVICE, print_notes
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.io.contents import Contents
from jaxnpu._src.io.conversion import convert_checkpoint, converted, padded_in_nz, share_options
from jaxnpu._src.io.description import Description, told_layout
from jaxnpu._src.io.readers import open_file
from jaxnpu._src.io.writers import holds_many, write_file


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
    told = Description.parse(shape, dtype, told_layout(format, from_c0))
    told, target = share_options(source, told, Layout.parse(to, c0, groups, axes), groups)
    keeps_the_rest = holds_many(destination)
    contents = open_file(source, told, options.selecting(None if keeps_the_rest else only))
    names, left = options.chosen(contents, only), dict[str, str]()
    if contents.is_checkpoint and keeps_the_rest:
        contents, left = convert_checkpoint(contents, names, target)
        if len(left) == len(contents.tensors):
            reasons = [f"; for {name!r}, {(left | contents.skipped)[name]}" for name in names[:1]]
            raise ValueError(
                f"no tensor of {source} can be converted to {target.format.name}{''.join(reasons)}"
            )
    elif len(names) == 1 and contents.skipped:
        raise ValueError(f"{names[0]!r} in {source} cannot be read: {contents.skipped[names[0]]}")
    elif len(contents.tensors) == 1:
        ((name, tensor),) = contents.tensors.items()
        contents = replace(contents, tensors={name: converted(tensor, target)})
    else:
        raise ValueError(
            f"{destination} holds one tensor, not {len(names)}: use --only, or write .safetensors"
        )

    _write(destination, contents)
    for name, reason in left.items():
        print(printable(f"left {name} as it was: {reason}"))
    for name, reason in contents.left_out.items():
        print(printable(f"left out {name}: {reason}"))
    print_notes(f"{name}: {note}" for name, note in contents.notes.items())
    if padded := [name for name in padded_in_nz(contents) if name not in left]:
        some = ", ".join(padded[:5]) + f" and {len(padded) - 5} more" * (len(padded) > 5)
        print(printable(f"note: the tiles of {some} have padding, which operators may reject."))
        print(ALIGNMENT_ADVICE)
    if contents.is_checkpoint and keeps_the_rest:
        done = (
            f"{len(contents.tensors) - len(left)} of {len(contents.tensors)} tensors in {target.format.name}"
        )
    else:
        (tensor,) = contents.tensors.values()
        held = tensor.placement.descriptor
        done = f"{tensor.dtype} {tensor.shape} in {held.layout}, stored as {held.storage_sizes}"
    print(printable(f"wrote {destination}: {done}"))


def _write(path: Path, contents: Contents) -> None:
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), DownloadColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(
            "converting", total=sum(tensor.nbytes for tensor in contents.tensors.values())
        )
        write_file(path, contents, lambda count: progress.advance(task, count))
