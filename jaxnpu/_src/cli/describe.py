"""The commands `explain` and `inspect`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxnpu._src.base.dtypes import bit_width, element_type
from jaxnpu._src.base.shapes import unravel
from jaxnpu._src.base.spelling import parse_numbers, parse_shape
from jaxnpu._src.cli import options
from jaxnpu._src.cli.output import (
    ALIGNMENT_ADVICE,
    print_fields,
    print_json,
    print_line,
    print_notes,
    print_notes_on_tensors,
    save_figure,
)
from jaxnpu._src.formats.ids import NZ_FAMILY
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.io.contents import Contents, UnreadableError
from jaxnpu._src.io.description import Description, told_layout
from jaxnpu._src.io.readers import open_file
from jaxnpu._src.io.summary import Facts, data_facts, layout_facts
from jaxnpu._src.placement.allocation import place_in_layout
from jaxnpu._src.placement.descriptor import AnyPlacement, CannDescriptor
from jaxnpu._src.plot.layout import draw_placement

IndexOption = Annotated[str | None, Option("--index", help="Show where this element lands, such as 3,16.")]
ByteOption = Annotated[
    str | None, Option("--byte", help="Show which element is at this byte, such as 608 or 0x260.")
]


def explain(
    shape: Annotated[str, Argument(help="The logical shape, such as 4000x4001.")],
    dtype: Annotated[str, Argument(help="The element type, such as float16.")],
    format: Annotated[str, Argument(help="The format, such as NZ.")],
    index: IndexOption = None,
    byte: ByteOption = None,
    c0: options.C0Option = None,
    axes: options.AxesOption = None,
    groups: options.GroupsOption = 1,
    plot: options.PlotOption = None,
    json: options.JsonOption = False,
) -> None:
    """Show how a format stores a shape: sizes, bytes, padding and places."""
    if index is not None and byte is not None:
        raise ValueError("--index and --byte ask opposite questions; give one of them")
    element = element_type(dtype)
    sizes = parse_shape(shape)
    placement = place_in_layout(sizes, Layout.parse(format, c0, groups, axes), element)
    facts = layout_facts(placement, element) | _index_facts(placement, index, bits=bit_width(element))
    if byte is not None:
        facts |= _byte_facts(placement, _parse_byte(byte, facts["nbytes"]), bits=bit_width(element))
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
    told = Description.parse(shape, dtype, told_layout(format, c0=c0, groups=groups, axes=axes))
    contents = open_file(file, told, options.selecting(only))
    if plot:
        _plot_only_tensor(contents, plot)

    facts_by_name: dict[str, Facts] = {}
    for name, tensor in contents.tensors.items():
        index_facts = _index_facts(tensor.placement, index, bits=bit_width(tensor.dtype))
        try:
            facts_by_name[name] = (
                layout_facts(tensor.placement, tensor.dtype) | data_facts(tensor) | index_facts
            )
        except UnreadableError as error:
            contents.skipped[name] = str(error)

    print_notes_on_tensors(contents)
    not_shown = [f"{name}: not shown, since {reason}" for name, reason in contents.left_out.items()]
    if json:
        print_notes(not_shown)
        print_json(_as_json(contents, facts_by_name))
        return
    for name, facts in facts_by_name.items():
        print_line(name)
        print_fields(_readable(facts), indent="  ")
    for line in not_shown:
        print_line(line)


def _plot_only_tensor(contents: Contents, path: Path) -> None:
    if len(contents.tensors) != 1:
        raise ValueError(f"--plot draws one tensor, not {len(contents.tensors)}; choose it with --only")
    (tensor,) = contents.tensors.values()
    save_figure(draw_placement(tensor.placement), path)


def _index_facts(placement: AnyPlacement, index: str | None, *, bits: int) -> Facts:
    """Says where the element that --index names lies in a storage whose elements are `bits` wide."""
    if index is None:
        return {}
    numbers = parse_numbers(index, "--index")
    position = placement.locate(placement.view.element(numbers))
    return {"index": numbers} | _position_facts(placement, position, bits=bits)


def _parse_byte(text: str, nbytes: int) -> int:
    is_hexadecimal = text.strip().lower().startswith("0x")
    try:
        byte = int(text, 16 if is_hexadecimal else 10)
    except ValueError:
        raise ValueError(f"--byte must be a whole number, such as 608 or 0x260, got {text!r}") from None
    if not 0 <= byte < nbytes:
        raise ValueError(f"--byte {text} is outside the storage, whose {nbytes} bytes are counted from 0")
    return byte


def _byte_facts(placement: AnyPlacement, byte: int, *, bits: int) -> Facts:
    """Says which element a byte belongs to. Of two four-bit elements, the first is in its low half."""
    position = byte * 8 // bits
    facts: Facts = {"index": placement.index_at(position)}
    if bits == 4:
        facts["high_half_index"] = placement.index_at(position + 1)
    return facts | _position_facts(placement, position, bits=bits)


def _position_facts(placement: AnyPlacement, position: int, *, bits: int) -> Facts:
    return {
        "storage_index": unravel(position, placement.descriptor.storage_sizes),
        "position": position,
        "byte_offset": position * bits // 8,
    }


def _as_json(contents: Contents, facts_by_name: dict[str, Facts]) -> Facts:
    if not contents.is_checkpoint:
        (facts,) = facts_by_name.values()
        return facts
    skipped = {name: {"skipped": reason} for name, reason in contents.skipped.items()}
    return facts_by_name | skipped


def _readable(facts: Facts) -> Facts:
    """Prepares facts for people, and leaves out those that only repeat others."""
    shown = {}
    for name, value in facts.items():
        if value is not None:
            shown[name] = value
        elif name in ("index", "high_half_index"):
            shown[name] = "none: this is padding"
    shown["padding_share"] = f"{facts['padding_share']:.2%}"
    if facts["base_sizes"] == facts["shape"] and not facts["offset"]:
        del shown["base_sizes"], shown["offset"], shown["origin_format"]
    if facts["padded_shape"] == facts["base_sizes"]:
        del shown["padded_shape"]
    return shown
