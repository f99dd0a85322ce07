"""Tables of numbers as text, such as `np.savetxt` writes.

Comments and blank lines go first. Each line is then cut at one separator, whichever that is, and NumPy
reads the cells. Text that could mean two different tables is refused, with its line.
"""

import re
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxnpu._src.base.dtypes import is_float, limits
from jaxnpu._src.io.contents import Contents, StoredTensor
from jaxnpu._src.io.description import Description
from jaxnpu._src.io.inputs import reading
from jaxnpu._src.placement.allocation import place_default

Lines = dict[int, str]  # by their numbers, without comments and blank lines

_WHOLE_NUMBERS = re.compile(r'[-+\d\s,;"]*')
# Cells that each end in a semicolon. Each could have points between its thousands, and one has no point.
_GROUPED_BY_POINTS = re.compile(r"(?=(.*;)?-?\d+;)(-?(0|[1-9]\d{0,2}(\.\d{3})*);)+")


class Table(NamedTuple):
    """Lines whose cells lie between single separators."""

    lines: Lines
    separator: str

    def cells(self, number: int) -> list[str]:
        return [cell.strip().strip('"') for cell in self.lines[number].split(self.separator)]


def open_text(path: Path, told: Description) -> Contents:
    with reading(path, "a table of numbers"):
        table = _as_table(_lines(path))
        _refuse_ambiguity(table, has_shape=told.shape is not None)
        values = _values(table, told.dtype)
        if told.dtype is not None:
            values = _as_type(values, told.dtype)
    if told.shape is not None or told.layout_or_nd.spec.tiled:
        values = values.ravel()
    tensor = StoredTensor(values.dtype, place_default(values.shape), lambda: values)
    return Contents.single(path, tensor, is_flattened=told.shape is None)


def _lines(path: Path) -> Lines:
    not_text = ValueError("it is not UTF-8 text; save it as UTF-8, or name it .bin if it holds raw bytes")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise not_text from None
    if "\0" in text:
        raise not_text
    lines: Lines = {}
    for number, line in enumerate(text.split("\n"), 1):
        if "#" in line:
            line = _without_comment(line, number, below_values=bool(lines))
        if line.strip():
            lines[number] = line.strip(" \xa0")  # not tabs, which may stand beside an empty cell
    while lines and not lines[next(reversed(lines))].strip(",; \t"):  # a spreadsheet's empty rows
        lines.popitem()
    if not lines:
        raise ValueError("it holds no numbers")
    return lines


def _without_comment(line: str, number: int, *, below_values: bool) -> str:
    """Cuts a line at its #, unless that may stand for a value which a program could not write.

    Spreadsheets write errors such as #N/A in capitals, in every language, and ### where a column is too
    narrow. Microsoft's C library writes 1.#INF00.
    """
    values, _, comment = line.partition("#")
    word = re.split(r'[\s,;"]', comment)[0]
    is_too_narrow = below_values and len(word) > 1 and not word.strip("#")
    if word.isupper() or is_too_narrow or (values.endswith(".") and word[:1].isupper()):
        raise ValueError(
            f"line {number} has the spreadsheet error or unwritten value {'#' + word[:40]!r}; write nan or "
            "inf in its place, or a space after the # of a comment"
        )
    return values.rstrip()


def _as_table(lines: Lines) -> Table:
    """The first line shows the separator. In a line without tabs, each run of spaces counts as one tab."""
    first = next(iter(lines.values()))
    if ";" in first:
        separator = ";"
    elif "," in first and not re.search(r"\d\t", first):  # beside tabs, a comma is a decimal one
        separator = ","
    else:
        separator = "\t"
        lines = {number: line if "\t" in line else re.sub(" +", "\t", line) for number, line in lines.items()}
    if all(line.endswith(separator) for line in lines.values()):
        lines = {number: line.removesuffix(separator) for number, line in lines.items()}
    return Table(lines, separator)


def _refuse_ambiguity(table: Table, *, has_shape: bool) -> None:
    first, *others = table.lines
    is_whole = [bool(_WHOLE_NUMBERS.fullmatch(table.lines[number])) for number in others]
    top = table.cells(first)
    if len(top) > 1:
        may_be_header = not all(is_whole)
    else:  # Many a column begins with 0. But pandas writes no float as a whole number, and a shape counts.
        may_be_header = bool(others) and not any(is_whole) and not has_shape
    if may_be_header and top == [str(column) for column in range(len(top))]:
        raise ValueError(
            f"line {first}, {table.lines[first][:40]!r}, may be values or the column numbers that pandas "
            "writes; put # before a header, or write the values with decimal points"
        )
    if table.separator == ";":
        cells = ";".join(table.lines.values()) + ";"
        if "." in cells and _GROUPED_BY_POINTS.fullmatch(cells):
            raise ValueError(
                "its points may be decimal points or thousands separators; leave out the latter, "
                "or separate the values with commas"
            )
    if table.separator == ",":
        for number, line in table.lines.items():
            if found := re.search(r"\d+,0\d[\d.]*", line):
                raise ValueError(
                    f"line {number} has {found[0]!r}, which may be one number or two; write numbers with a "
                    "decimal point, and with no thousands separators or leading zeros"
                )


def _values(table: Table, wanted: np.dtype | None) -> np.ndarray:
    """Whole numbers are read as 64-bit integers, unless fractions are wanted: those reach further."""
    lines = list(table.lines.values())
    wants_fractions = wanted is not None and (is_float(wanted) or wanted.kind == "c")
    if any("j" in line for line in lines):
        dtypes: list[type] = [np.complex128]
    elif all(map(_WHOLE_NUMBERS.fullmatch, lines)) and not wants_fractions:
        dtypes = [np.int64, np.uint64]
    else:
        dtypes = [np.float64]
    for dtype in dtypes:
        try:
            # NumPy 2.0 only warns of an overflow, and every version of a line that is one empty cell.
            with warnings.catch_warnings(action="error"):
                return np.loadtxt(lines, dtype, delimiter=table.separator, quotechar='"')
        except (ValueError, OverflowError, Warning) as error:
            failure = str(error)
    if np.int64 in dtypes:
        failure = "no integer type holds all of its whole numbers; pass a floating dtype (--dtype)"
    raise ValueError(_first_fault(table) or failure)


def _first_fault(table: Table) -> str | None:
    """NumPy's own messages count rows, not lines, and give no remedy."""
    first = next(iter(table.lines))
    width = len(table.cells(first))
    for number in table.lines:
        cells = table.cells(number)
        for cell in cells:
            if not _is_number(cell):
                found = repr(cell[:40]) if cell else "an empty cell"
                return f"line {number} has {found}, not a number; {_remedy(cell)}"
        if len(cells) != width:
            return f"line {number} has {len(cells)} values, but line {first} has {width}"
    return None


def _is_number(cell: str) -> bool:
    parse = complex if "j" in cell else float
    try:
        parse(cell)
    except ValueError:
        return False
    return cell.isascii() and "_" not in cell  # Python reads more than NumPy does


def _remedy(cell: str) -> str:
    if re.fullmatch(r"[-+\d.,eE\s_']*\d", cell):
        return "write numbers with a decimal point and no thousands separators"
    return "put # before a header or a title, and write nan for a missing value"


def _as_type(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Decimals are rounded to a floating type. A value that the type cannot hold is an error."""
    if values.dtype.kind == "c" and dtype.kind != "c":
        raise ValueError(f"it holds complex numbers, not {dtype}")
    with np.errstate(all="ignore"):
        typed = values.astype(dtype)
        back = typed.astype(values.dtype)
        if dtype.kind == "c":
            lost = np.isfinite(values) != np.isfinite(typed)
        elif is_float(dtype):
            # A narrow type may lack infinities or NaN, and then takes its largest value or the other instead.
            lost = (np.isnan(values) != np.isnan(back)) | (np.isinf(values) != np.isinf(back))
            lost |= np.isfinite(values) & (np.abs(values) > _rounds_to_largest(dtype))
        else:
            lost = (back != values) | ((values < 0) != (typed.astype(float) < 0))
    if lost.any():
        raise ValueError(f"{dtype} cannot hold its value {values[lost].flat[0]}")
    return typed


def _rounds_to_largest(dtype: np.dtype) -> float:
    """The bound of what rounds to a floating type's largest value: that, and half of its last place."""
    room = limits(dtype)
    _, exponent = np.frexp(float(room.max))
    last_place = 2.0 ** (int(exponent) - 1 - room.nmant)
    return float(room.max) + last_place / 2
