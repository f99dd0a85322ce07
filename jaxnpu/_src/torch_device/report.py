"""The report at exit, which says what the card would refuse, and how much of a program was modelled."""

import collections
import contextlib
import json
import sys
from pathlib import Path
from typing import Any

from jaxnpu._src.base.spelling import printable
from jaxnpu._src.support.table import cann_version
from jaxnpu._src.torch_device.record import RECORD, CallSite
from jaxnpu._src.torch_device.settings import SETTINGS

_MOST_COUNTS = 12  # operators whose calls are given. The others are only named
_MOST_CASTS = 10


def print_report() -> None:
    lines = [
        f"jaxnpu modelled an {SETTINGS.device_name}; no NPU was used",
        *_sites(f"the card would refuse, with CANN {cann_version()}", RECORD.refused),
        *_sites("the card would run on the CPU, which is slow", RECORD.slow),
        *_unknown(),
        _operators("modelled", RECORD.modelled),
        _operators("not modelled, run on the CPU", RECORD.on_cpu),
        *_casts(),
        *(f"  warning: {message}" for message in RECORD.warnings),
    ]
    with contextlib.suppress(OSError, ValueError):  # the program may have closed it
        sys.stdout.flush()  # so that the report comes last where both streams go to one place
    print(*lines, sep="\n", file=sys.stderr)


def write_report(path: Path) -> None:
    """Writes all of the report as JSON."""
    casts = [
        {
            "line": site.line,
            "from": site.old.name,
            "to": site.new.name,
            "calls": total.calls,
            "bytes": total.nbytes,
        }
        for site, total in list(RECORD.casts.items())
    ]
    report = {
        "device": SETTINGS.device_name,
        "cann": cann_version(),
        "refusals": "error" if SETTINGS.raises else SETTINGS.refusals,
        "refused": _as_entries(RECORD.refused),
        "cpu": _as_entries(RECORD.slow),
        "unknown": dict(RECORD.unknown),
        "passes": dict(RECORD.passed),
        "modelled": dict(RECORD.modelled),
        "not_modelled": dict(RECORD.on_cpu),
        "format_casts": casts,
        "warnings": list(RECORD.warnings),
    }
    path.write_text(json.dumps(report, indent=2) + "\n")


def _as_entries(sites: dict[CallSite, int]) -> list[dict[str, Any]]:
    return [site._asdict() | {"calls": calls} for site, calls in list(sites.items())]


def _calls(count: int) -> str:
    return f"{count:,} {'call' if count == 1 else 'calls'}"


def _sites(title: str, sites: dict[CallSite, int]) -> list[str]:
    """A line for all calls, and one for each site, in the order in which the program reached them."""
    if not sites:
        return []
    lines = [f"  {title}: {_calls(sum(sites.values()))}"]
    for site, calls in list(sites.items()):
        lines.append(f"    {printable(site.line)}: {_calls(calls)}: {site.explanation}")
    return lines


def _unknown() -> list[str]:
    return [_operators("not known whether the card takes", RECORD.unknown)] if RECORD.unknown else []


def _operators(title: str, calls: dict[str, int]) -> str:
    most_called = dict(collections.Counter(calls).most_common(_MOST_COUNTS))
    others = sorted(calls.keys() - most_called.keys())
    line = f"  {title}: {_calls(sum(calls.values()))}"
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
