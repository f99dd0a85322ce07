"""Sizes of memory, as people write them."""

import re
from decimal import Decimal

GIB = 2**30
_BINARY = {"TiB": 2**40, "GiB": GIB, "MiB": 2**20, "KiB": 2**10}
_DECIMAL = {"TB": 10**12, "GB": 10**9, "MB": 10**6, "kB": 10**3, "B": 1, "": 1}
_UNITS = {name.lower(): nbytes for name, nbytes in (_BINARY | _DECIMAL).items()}


def parse_size(size: int | str) -> int:
    """The bytes of a size such as "8GiB" or "1.5 GB". A bare "8G" could mean either, and is refused."""
    parts = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([a-z]*)", str(size).strip().lower())
    nbytes = int(Decimal(parts[1]) * _UNITS.get(parts[2], 0)) if parts else 0
    if nbytes == 0:
        raise ValueError(f"memory must be a size above 0 such as '8GiB', '512MiB' or '8GB', got {size!r}")
    return nbytes


def spelled(nbytes: int) -> str:
    for name, unit in _BINARY.items():
        if nbytes >= unit:
            return f"{nbytes / unit:.2f} {name}"
    return f"{nbytes} bytes"
