"""Shapes, windows and names as people type and read them."""

import math
import re
import unicodedata

from jaxnpu._src.base.shapes import Shape

_MOST_AXES = 32


def _bare(text: str) -> str:
    """Drops the brackets around a text, and makes full-width digits and commas plain."""
    text = unicodedata.normalize("NFKC", text).strip().removeprefix("torch.Size")
    return text.lstrip("([{ ").rstrip(")]}, ")


def parse_numbers(text: str, name: str) -> Shape:
    """Reads a list of integers: `15x17`, `15,17`, `[15, 17]` and `15_17` are all (15, 17)."""
    bare = _bare(text).lower().replace("\N{MULTIPLICATION SIGN}", "x")
    if not bare:
        return ()
    pieces = re.split(r"(\s*[x*,_]\s*|\s+)", bare)  # numbers and separators in turn
    parts = pieces[::2]
    separators = {piece.strip() for piece in pieces[1::2]}
    if not all(re.fullmatch(r"-?\d{1,19}", part) for part in parts):
        raise ValueError(f"{name} must be whole numbers such as 15x17 or 15,17, got {text!r}")
    # Either is the sign of a thousands separator, as in 1,024x4,096 or 1,024.
    if len(separators) > 1 or any(re.match(r"0\d", part) for part in parts):
        raise ValueError(
            f"{name} {text!r} is ambiguous; write it with one kind of separator, no thousands separators "
            "and no leading zeros, such as 1024x4096"
        )
    return tuple(map(int, parts))


def parse_shape(text: str) -> Shape:
    return check_shape(parse_numbers(text, "shape"))


def check_shape(shape: Shape) -> Shape:
    """Refuses a shape from a file or the command line that no array could have."""
    if len(shape) > _MOST_AXES:
        raise ValueError(f"a shape may have at most {_MOST_AXES} axes, got {len(shape)}")
    if any(size < 0 for size in shape) or math.prod(size or 1 for size in shape) >= 2**56:
        raise ValueError(f"a shape needs sizes from 0 up, and fewer than 2**56 elements, got {shape}")
    return shape


def parse_slices(text: str) -> tuple[slice | int, ...]:
    """Reads an index as Python writes it: `0:4,7` is (slice(0, 4), 7)."""
    parts = _bare(text).split(",")
    try:
        return tuple(_parse_slice(part) for part in parts)
    except (ValueError, TypeError):
        raise ValueError(f"window must be slices such as 0:4,100:108, got {text!r}") from None


def _parse_slice(text: str) -> slice | int:
    bounds = [bound.strip() for bound in text.split(":")]
    if len(bounds) == 1:
        return int(bounds[0])
    return slice(*(int(bound) if bound else None for bound in bounds))


def printable(text: str) -> str:
    """Escapes control characters, so that a user's name for a tensor stays on its line."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
