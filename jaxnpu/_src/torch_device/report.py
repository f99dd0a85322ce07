"""The report at exit, which says what the card would refuse, and how much of a program was modelled."""

import collections
import contextlib
import json
import sys
from pathlib import Path
from typing import Any

from jaxnpu._src.base.spelling import printable
from jaxnpu._src.support.table import cann_version
from jaxnpu._src.torch_device import journal
from jaxnpu._src.torch_device.record import RECORD, CallSite, Record
from jaxnpu._src.torch_device.settings import SETTINGS

_MOST_COUNTS = 12  # operators whose calls are given. The others are only named
_MOST_CASTS = 10


def whole_record() -> Record:
    """What this process has done, with what its descendants have done so far."""
    record = Record()
    record.add_process(RECORD.entries())
    for file in sorted(SETTINGS.journals.glob("*")) if SETTINGS.journals else ():
        record.add_process(list(journal.entries(file)))
    return record


def print_report(record: Record) -> None:
    where = f" in {record.processes} processes" if record.processes > 1 else ""
    lines = [
        f"jaxnpu modelled an {SETTINGS.device_name}{where}; no NPU was used",
        *_sites(f"the card would refuse, with CANN {cann_version()}", record.refused),
        *_sites("the card would run on the CPU, which is slow", record.slow),
        *_unknown(record),
        _operators("modelled", record.modelled),
        _operators("not modelled, run on the CPU", record.on_cpu),
        *_casts(record),
        *(f"  warning: {message}" for message in record.warnings),
    ]
    with contextlib.suppress(OSError, ValueError):  # the program may have closed it
        sys.stdout.flush()  # so that the report comes last where both streams go to one place
    print(*lines, sep="\n", file=sys.stderr)


def write_report(path: Path) -> None:
    """Writes all of the report as JSON."""
    record = whole_record()
    casts = [
        {
            "line": site.line,
            "from": site.old.name,
            "to": site.new.name,
            "calls": calls,
            "bytes": record.cast_bytes[site],
        }
        for site, calls in record.casts.items()
    ]
    report = {
        "device": SETTINGS.device_name,
        "processes": record.processes,
        "cann": cann_version(),
        "refusals": "error" if SETTINGS.raises else SETTINGS.refusals,
        "refused": _as_entries(record.refused),
        "cpu": _as_entries(record.slow),
        "unknown": dict(record.unknown),
        "passes": dict(record.passed),
        "modelled": dict(record.modelled),
        "not_modelled": dict(record.on_cpu),
        "format_casts": casts,
        "warnings": list(record.warnings),
    }
    path.write_text(json.dumps(report, indent=2) + "\n")


def _as_entries(sites: dict[CallSite, int]) -> list[dict[str, Any]]:
    return [site._asdict() | {"calls": calls} for site, calls in sites.items()]


def _calls(count: int) -> str:
    return f"{count:,} {'call' if count == 1 else 'calls'}"


def _sites(title: str, sites: dict[CallSite, int]) -> list[str]:
    """A line for all calls, and one for each site, in the order in which the program reached them."""
    if not sites:
        return []
    lines = [f"  {title}: {_calls(sum(sites.values()))}"]
    for site, calls in sites.items():
        lines.append(f"    {printable(site.line)}: {_calls(calls)}: {site.explanation}")
    return lines


def _unknown(record: Record) -> list[str]:
    return [_operators("not known whether the card takes", record.unknown)] if record.unknown else []


def _operators(title: str, calls: dict[str, int]) -> str:
    most_called = dict(collections.Counter(calls).most_common(_MOST_COUNTS))
    others = sorted(calls.keys() - most_called.keys())
    line = f"  {title}: {_calls(sum(calls.values()))}"
    if most_called:
        line += ": " + ", ".join(f"{name} {count:,}" for name, count in most_called.items())
    if others:
        line += "; also " + ", ".join(others)
    return line


def _casts(record: Record) -> list[str]:
    """A line for all casts, and one for each site that wrote the most."""
    if not record.casts:
        return []
    calls = sum(record.casts.values())
    nbytes = sum(record.cast_bytes.values())
    lines = [f"  format casts: {calls:,}, which wrote {nbytes:,} bytes"]
    largest_first = sorted(record.cast_bytes.items(), key=lambda item: -item[1])
    for site, written in largest_first[:_MOST_CASTS]:
        cast = f"{record.casts[site]:,} x {site.old} to {site.new}"
        lines.append(f"    {printable(site.line)}: {cast}, {written:,} bytes")
    if len(largest_first) > _MOST_CASTS:
        lines.append(f"    and {len(largest_first) - _MOST_CASTS} smaller ones")
    return lines
