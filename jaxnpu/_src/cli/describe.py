"""`explain` and `inspect`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jaxnpu._src.base.dtypes import bit_width, element_type
from jaxnpu._src.base.shapes import unravel
from jaxnpu._src.base.spelling import parse_numbers, parse_shape, printable
from jaxnpu._src.cli import options
from jaxnpu._src.cli.output import ALIGNMENT_ADVICE, print_fields, print_json, print_notes, save_figure
from jaxnpu._src.formats.ids import NZ_FAMILY
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.io.contents import UnreadableError
from jaxnpu._src.io.description import Description, told_layout
from jaxnpu._src.io.readers import open_file
from jaxnpu._src.io.summary import data_facts, layout_facts
from jaxnpu._src.placement.allocation import place_in_layout
from jaxnpu._src.placement.descriptor import AnyPlacement, CannDescriptor
from jaxnpu._src.plot.layout import draw_placement

IndexOption = Annotated[str | None, Option("--index", help="Show where this element lands, such as 3,16.")]


def explain(
    shape: Annotated[str, Argument(help="The logical shape, such as 4000x4001.")],
    dtype: Annotated[str, Argument(help="The element type, such as float16.")],
    format: Annotated[str, Argument(help="The format, such as NZ.")],
    index: IndexOption = None,
    c0: options.C0Option = None,
    axes: options.AxesOption = None,
    groups: options.GroupsOption = 1,
    plot: options.PlotOption = None,
    json: options.JsonOption = False,
) -> None:
    """Show how a format stores a shape: sizes, bytes, padding and places."""
    element = element_type(dtype)
    placement = place_in_layout(parse_shape(shape), Layout.parse(format, c0, groups, axes), element)
    facts = layout_facts(placement, element) | _place(placement, index, bit_width(element))
    if plot:
        save_figure(draw_placement(placement), plot)
    if json:
        print_json(facts)
        return
    print_fields(_readable(facts))
    if placement.descriptor.format in NZ_FAMILY and not facts["aligned"]:
        print(ALIGNMENT_ADVICE)
    if isinstance(placement.descriptor, CannDescriptor):
        print("This is CANN's layout. No torch_npu tensor holds this shape in this way.")


def inspect(
    file: Annotated[Path, Argument(help=options.INPUT_HELP)],
    shape: options.ShapeOption = None,
    dtype: options.DTypeOption = None,
    format: options.FormatOption = None,
    index: IndexOption = None,
    c0: options.C0Option = None,
    axes: options.AxesOption = None,
    groups: options.GroupsOption = 1,
    only: options.OnlyOption = None,
    plot: options.PlotOption = None,
    json: options.JsonOption = False,
) -> None:
    """Show a file's tensors: layout, value range, NaNs and padding."""
    contents = open_file(
        file, Description.parse(shape, dtype, told_layout(format, c0, groups, axes)), options.selecting(only)
    )
    if plot:
        if len(contents.tensors) != 1:
            raise ValueError(f"--plot draws one tensor, not {len(contents.tensors)}; choose it with --only")
        save_figure(draw_placement(next(iter(contents.tensors.values())).placement), plot)
    facts = {}
    for name, tensor in contents.tensors.items():
        place = _place(tensor.placement, index, bit_width(tensor.dtype))
        try:
            facts[name] = layout_facts(tensor.placement, tensor.dtype) | data_facts(tensor) | place
        except UnreadableError as error:
            contents.skipped[name] = str(error)
    print_notes(f"{name}: {note}" for name, note in contents.notes.items())
    if json:
        print_notes(f"{name}: not shown, since {reason}" for name, reason in contents.left_out.items())
        skipped = {name: {"skipped": reason} for name, reason in contents.skipped.items()}
        print_json(facts | skipped if contents.is_checkpoint else facts.popitem()[1])
        return
    for name, fields in facts.items():
        print(printable(name))
        print_fields(_readable(fields), indent="  ")
    for name, reason in contents.left_out.items():
        print(printable(f"{name}: not shown, since {reason}"))


def _place(placement: AnyPlacement, index: str | None, bits: int) -> dict[str, Any]:
    if index is None:
        return {}
    numbers = parse_numbers(index, "--index")
    position = placement.locate(placement.view.element(numbers))
    return {
        "index": numbers,
        "storage_index": unravel(position, placement.descriptor.storage_sizes),
        "position": position,
        "byte_offset": position * bits // 8,
    }


def _readable(facts: dict[str, Any]) -> dict[str, Any]:
    """Without what goes without saying."""
    shown = {name: value for name, value in facts.items() if value is not None}
    shown["padding_share"] = f"{facts['padding_share']:.2%}"
    if facts["base_sizes"] == facts["shape"] and not facts["offset"]:
        del shown["base_sizes"], shown["offset"], shown["origin_format"]
    if facts["padded_shape"] == facts["base_sizes"]:
        del shown["padded_shape"]
    return shown
