"""The report at exit, which says how much of a program was modelled."""

import collections
import contextlib
import sys

from jaxnpu._src.base.spelling import printable
from jaxnpu._src.torch_device.record import RECORD
from jaxnpu._src.torch_device.settings import SETTINGS

_MOST_COUNTS = 12  # operators whose calls are given. The others are only named
_MOST_CASTS = 10


def print_report() -> None:
    lines = [
        f"jaxnpu modelled an {SETTINGS.device_name}; no NPU was used",
        _operators("modelled", RECORD.modelled),
        _operators("not modelled, run on the CPU", RECORD.on_cpu),
        *_casts(),
        *(f"  warning: {message}" for message in RECORD.warnings),
    ]
    with contextlib.suppress(OSError, ValueError):  # the program may have closed it
        sys.stdout.flush()  # so that the report comes last where both streams go to one place
    print(*lines, sep="\n", file=sys.stderr)


def _operators(title: str, calls: dict[str, int]) -> str:
    total = sum(calls.values())
    most_called = dict(collections.Counter(calls).most_common(_MOST_COUNTS))
    others = sorted(calls.keys() - most_called.keys())
    line = f"  {title}: {total:,} {'call' if total == 1 else 'calls'}"
    if most_called:
        line += ": " + ", ".join(f"{name} {count:,}" for name, count in most_called.items())
    if others:
        line += "; also " + ", ".join(others)
    return line


def _casts() -> list[str]:
    """A line for all casts, and one for each site that wrote the most."""
    if not RECORD.casts:
        return []
    calls = sum(total.calls for total in RECORD.casts.values())
    nbytes = sum(total.nbytes for total in RECORD.casts.values())
    lines = [f"  format casts: {calls:,}, which wrote {nbytes:,} bytes"]
    largest_first = sorted(RECORD.casts.items(), key=lambda item: -item[1].nbytes)
    for site, total in largest_first[:_MOST_CASTS]:
        cast = f"{total.calls:,} x {site.old} to {site.new}"
        lines.append(f"    {printable(site.line)}: {cast}, {total.nbytes:,} bytes")
    if len(largest_first) > _MOST_CASTS:
        lines.append(f"    and {len(largest_first) - _MOST_CASTS} smaller ones")
    return lines
