"""What the device remembers in a process: its settings, and what its report will say."""

import collections
import contextlib
import sys
import warnings
from dataclasses import dataclass, field
from typing import Any

from jaxnpu._src.base import caller
from jaxnpu._src.base.spelling import printable
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.placement.chips import DEFAULT_CHIP, Chip

_MOST_NAMES, _MOST_CASTS = 12, 10


@dataclass
class State:
    """`casts` has the bytes of each cast, by its line and its two formats. `library` is PyTorch's folder."""

    chip: Chip = field(default_factory=lambda: Chip(DEFAULT_CHIP))
    device_name: str = ""
    strict: bool = False
    library: str = ""
    # Not Counters: a new name in one runs Python code, at which another thread could come in between.
    modelled: dict[str, int] = field(default_factory=lambda: collections.defaultdict(int))
    on_cpu: dict[str, int] = field(default_factory=lambda: collections.defaultdict(int))
    casts: dict[tuple[str, Format, Format], list[int]] = field(default_factory=dict)
    warned: dict[str, None] = field(default_factory=dict)


STATE = State()


def count_modelled(name: str) -> None:
    STATE.modelled[name] += 1


def count_unmodelled(name: str, reason: str = "") -> None:
    if STATE.strict:
        raise NotImplementedError(
            f"{name} is not modelled{reason}, and strict mode is on. Without it, this runs on the CPU"
        )
    STATE.on_cpu[name] += 1


def count_cast(old: Format, new: Format, nbytes: int) -> None:
    totals = STATE.casts.setdefault((caller.caller(STATE.library)[1], old, new), [0, 0])
    totals[:] = totals[0] + 1, totals[1] + nbytes


def warn(message: str) -> None:
    STATE.warned[message] = None
    caller.warn(message, STATE.library)


def keep_warnings_for_the_report() -> None:
    """The package's warnings are still raised, for filters and tests to see, but not printed as they come."""
    show = warnings.showwarning

    def kept(message: Warning | str, category: type[Warning], *place: Any, **options: Any) -> None:
        if issubclass(category, caller.NpuWarning):
            STATE.warned[str(message)] = None
        else:
            show(message, category, *place, **options)

    warnings.showwarning = kept


def _operators(title: str, counts: collections.Counter[str]) -> str:
    names = [f"{name} {count:,}" for name, count in counts.most_common(_MOST_NAMES)]
    rest = sorted(counts.keys() - dict(counts.most_common(_MOST_NAMES)).keys())
    listed = f": {', '.join(names)}" * bool(names) + f"; also {', '.join(rest)}" * bool(rest)
    return f"  {title}: {counts.total():,} call{'s' * (counts.total() != 1)}{listed}"


def print_report() -> None:
    lines = [
        f"jaxnpu modelled an {STATE.device_name}; no NPU was used",
        _operators("modelled", collections.Counter(STATE.modelled)),
        _operators("not modelled, run on the CPU", collections.Counter(STATE.on_cpu)),
    ]
    casts = sorted(STATE.casts.items(), key=lambda item: -item[1][1])
    if casts:
        calls, total = map(sum, zip(*STATE.casts.values(), strict=True))
        lines.append(f"  format casts: {calls:,}, which wrote {total:,} bytes")
        lines += [
            f"    {printable(line)}: {count:,} x {old} to {new}, {nbytes:,} bytes"
            for (line, old, new), (count, nbytes) in casts[:_MOST_CASTS]
        ]
        lines += [f"    and {len(casts) - _MOST_CASTS} smaller ones"] * (len(casts) > _MOST_CASTS)
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()  # so that the report comes last where both streams go to one place
    print(*lines, *(f"  warning: {message}" for message in STATE.warned), sep="\n", file=sys.stderr)
