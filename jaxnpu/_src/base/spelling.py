"""Shapes, windows and names as people type and read them."""

import math
import re
import unicodedata

from jaxnpu._src.base.shapes import Shape

MAX_RANK = 32


def _bare(text: str) -> str:
    """Without brackets around it, and with full-width digits and commas made plain."""
    text = unicodedata.normalize("NFKC", text).strip().removeprefix("torch.Size")
    return text.lstrip("([{ ").rstrip(")]}, ")


def parse_numbers(text: str, name: str) -> Shape:
    """`15x17`, `15,17`, `[15, 17]` and `15_17` are all (15, 17)."""
    pieces = (
        re.split(r"(\s*[x*,_]\s*|\s+)", _bare(text).lower().replace("\u00d7", "x")) if _bare(text) else []
    )
    parts, separators = pieces[::2], {piece.strip() for piece in pieces[1::2]}
    if not all(re.fullmatch(r"-?\d{1,19}", part) for part in parts):
        raise ValueError(f"{name} must be whole numbers such as 15x17 or 15,17, got {text!r}")
    if len(separators) > 1 or any(re.match(r"0\d", part) for part in parts):
        raise ValueError(
            f"{name} {text!r} is ambiguous; write it with one kind of separator, no thousands separators "
            "and no leading zeros, such as 1024x4096"
        )
    return tuple(map(int, parts))


def parse_shape(text: str) -> Shape:
    return check_shape(parse_numbers(text, "shape"))


def check_shape(shape: Shape) -> Shape:
    """The limits on a shape that comes from a file or the command line."""
    if len(shape) > MAX_RANK:
        raise ValueError(f"a shape may have at most {MAX_RANK} axes, got {len(shape)}")
    if any(size < 0 for size in shape) or math.prod(size or 1 for size in shape) >= 2**56:
        raise ValueError(f"a shape needs sizes from 0 up, and fewer than 2**56 elements, got {shape}")
    return shape


def parse_slices(text: str) -> tuple[slice | int, ...]:
    """`0:4,7` is (slice(0, 4), 7)."""
    parts = [[bound.strip() for bound in part.split(":")] for part in _bare(text).split(",")]
    try:
        return tuple(int(p[0]) if len(p) == 1 else slice(*(int(b) if b else None for b in p)) for p in parts)
    except (ValueError, TypeError):
        raise ValueError(f"window must be slices such as 0:4,100:108, got {text!r}") from None


def printable(text: str) -> str:
    """With control characters escaped, so that a user's name for a tensor stays on its line."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
