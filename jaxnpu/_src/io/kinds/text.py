"""Tables of numbers as text, such as `np.savetxt` writes."""

import re
import warnings
from pathlib import Path

import numpy as np

from jaxnpu._src.base.dtypes import is_float
from jaxnpu._src.io.contents import Contents, StoredTensor, reading
from jaxnpu._src.io.description import Description
from jaxnpu._src.placement.allocation import place_default

Lines = dict[int, str]  # by their numbers, without comments and blank lines
_SPREADSHEET_ERROR = r"#(N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!)"
_GROUPED_BY_POINTS = r"(?=(.*;)?-?\d+;)(-?(0|[1-9]\d{0,2}(\.\d{3})*);)+"


def open_text(path: Path, told: Description) -> Contents:
    with reading(path, "a table of numbers"):
        values = _table(_lines(path))
        if told.dtype is not None:
            values = _as_type(values, told.dtype)
    if told.shape is not None or told.layout_or_nd.spec.tiled:
        values = values.ravel()
    tensor = StoredTensor(values.dtype, place_default(values.shape), lambda: values)
    return Contents.single(path, tensor, is_flattened=told.shape is None)


def _lines(path: Path) -> Lines:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError("it is not UTF-8 text; save it as UTF-8, or name it .bin if it holds raw bytes")
    if error := re.search(_SPREADSHEET_ERROR, text):  # it would pass for a comment
        number = text.count("\n", 0, error.start()) + 1
        raise ValueError(f"line {number} has the spreadsheet error {error[0]}; write nan for a missing value")
    bare = (line.partition("#")[0].strip(" \xa0") for line in text.split("\n"))
    lines = {number: line for number, line in enumerate(bare, 1) if line.strip()}
    while lines and not lines[next(reversed(lines))].strip(",; \t"):  # a spreadsheet's empty rows
        lines.popitem()
    if not lines:
        raise ValueError("it holds no numbers")
    return lines


def _table(lines: Lines) -> np.ndarray:
    """The first line shows the separator. Whole numbers are read as int64, and others as float64."""
    first = next(iter(lines.values()))
    separator = ";" if ";" in first else "," if "," in first and not re.search(r"\d\t", first) else None
    if separator and all(line.endswith(separator) for line in lines.values()):
        lines = {number: line[:-1] for number, line in lines.items()}
    text = "\n".join(lines.values())
    whole = not re.search(r'[^-+\d\s,;"]', text)
    _refuse_ambiguity(lines, separator, whole)
    for dtype in (np.int64, np.uint64) if whole else (np.complex128 if "j" in text else np.float64,):
        try:
            with warnings.catch_warnings(action="error"):  # NumPy 2.0 only warns of an overflow
                return np.loadtxt(list(lines.values()), dtype, delimiter=separator, quotechar='"')
        except (ValueError, OverflowError, DeprecationWarning) as error:
            failure = error
    raise ValueError(_first_fault(lines, separator) or failure)


def _cells(line: str, separator: str | None) -> list[str]:
    return [cell.strip().strip('"') for cell in line.split(separator)]


def _refuse_ambiguity(lines: Lines, separator: str | None, whole: bool) -> None:
    number, first = next(iter(lines.items()))
    cells = _cells(first, separator)
    if not whole and separator and len(cells) > 1 and cells == [str(at) for at in range(len(cells))]:
        raise ValueError(
            f"line {number}, {first[:40]!r}, may be values or the column numbers that pandas writes; "
            "put # before a header, or write the values with decimal points"
        )
    if separator == ";" and not whole and re.fullmatch(_GROUPED_BY_POINTS, ";".join(lines.values()) + ";"):
        raise ValueError(
            "its points may be decimal points or thousands separators; leave out the latter, "
            "or separate the values with commas"
        )
    for number, line in lines.items() if separator == "," else ():
        if found := re.search(r"\d+,0\d[\d.]*", line):
            raise ValueError(
                f"line {number} has {found[0]!r}, which may be one number or two; write numbers with a "
                "decimal point, and with no thousands separators or leading zeros"
            )


def _first_fault(lines: Lines, separator: str | None) -> str | None:
    """NumPy's own messages count rows, not lines, and give no remedy."""
    first = next(iter(lines))
    width = len(_cells(lines[first], separator))
    for number, line in lines.items():
        for cell in (cells := _cells(line, separator)):
            if not _is_number(cell):
                remedy = (
                    "write numbers with a decimal point and no thousands separators"
                    if re.fullmatch(r"[-+\d.,eE ]*\d", cell)
                    else "put # before a header or a title, and write nan for a missing value"
                )
                found = repr(cell[:40]) if cell else "an empty cell"
                return f"line {number} has {found}, not a number; {remedy}"
        if len(cells) != width:
            return f"line {number} has {len(cells)} values, but line {first} has {width}"
    return None


def _is_number(cell: str) -> bool:
    try:
        (complex if "j" in cell else float)(cell)
    except ValueError:
        return False
    return cell.isascii()


def _as_type(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Decimals are rounded to a floating type. A value that the type cannot hold is an error."""
    if values.dtype.kind == "c" and dtype.kind != "c":
        raise ValueError(f"it holds complex numbers, not {dtype}")
    with np.errstate(all="ignore"):
        typed = values.astype(dtype)
        if is_float(dtype) or dtype.kind == "c":
            lost = np.isfinite(values) != np.isfinite(typed)
        else:
            lost = (typed.astype(values.dtype) != values) | ((values < 0) != (typed.astype(float) < 0))
    if lost.any():
        raise ValueError(f"{dtype} cannot hold its value {values[lost].flat[0]}")
    return typed
