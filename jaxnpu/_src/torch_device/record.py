"""What a program has done on the device: its calls, casts and warnings, for the report at exit."""

import collections
import warnings
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxnpu._src.base import caller
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.torch_device.settings import SETTINGS


class ReportedWarning(caller.NpuWarning):
    """Tells of a call that has its own line in the report."""


class CallSite(NamedTuple):
    """A line of the user's code with a call that the card would refuse, or would run on the CPU.

    Attributes:
      source: the files of upstream that give the reason.
      types: those that would pass, if the call's own type is at fault.
    """

    line: str
    operator: str
    reason: str
    source: str
    types: tuple[str, ...] = ()

    @property
    def explanation(self) -> str:
        return f"{self.reason}; it takes {', '.join(self.types)}" if self.types else self.reason


class CastSite(NamedTuple):
    """A line of the user's code that casts from one format to another."""

    line: str
    old: Format
    new: Format


@dataclass
class CastTotal:
    calls: int = 0
    nbytes: int = 0


@dataclass
class Record:
    """Everything that the report says.

    Attributes:
      refused, slow: the calls at each site that the card would refuse, and would run on the CPU.
      passed, unknown: the calls of each overload that have these verdicts.
      warned_as_slow: the overloads whose fallback to the CPU has had its one warning.
      modelled: the calls of each operator that is modelled.
      on_cpu: the calls of each operator that is not.
      casts: what each site has cast.
      warnings: each message once, in order. Only the keys count.
    """

    # Not Counters: a new name in one runs Python code, at which another thread could come in between.
    refused: dict[CallSite, int] = field(default_factory=lambda: collections.defaultdict(int))
    slow: dict[CallSite, int] = field(default_factory=lambda: collections.defaultdict(int))
    passed: dict[str, int] = field(default_factory=lambda: collections.defaultdict(int))
    unknown: dict[str, int] = field(default_factory=lambda: collections.defaultdict(int))
    warned_as_slow: set[str] = field(default_factory=set)
    modelled: dict[str, int] = field(default_factory=lambda: collections.defaultdict(int))
    on_cpu: dict[str, int] = field(default_factory=lambda: collections.defaultdict(int))
    casts: dict[CastSite, CastTotal] = field(default_factory=lambda: collections.defaultdict(CastTotal))
    warnings: dict[str, None] = field(default_factory=dict)


RECORD = Record()


def count_modelled(name: str) -> None:
    RECORD.modelled[name] += 1


def count_unmodelled(name: str, reason: str = "") -> None:
    """Counts a call that is about to run on the CPU, or refuses it in strict mode."""
    if SETTINGS.strict:
        raise NotImplementedError(
            f"{name} is not modelled{reason}, and strict mode is on. Without it, this runs on the CPU"
        )
    RECORD.on_cpu[name] += 1


def count_cast(old: Format, new: Format, nbytes: int) -> None:
    _, line = caller.caller(SETTINGS.torch_folder)
    total = RECORD.casts[CastSite(line, old, new)]
    total.calls += 1
    total.nbytes += nbytes


def warn(message: str) -> None:
    """Warns at the user's line, and again in the report."""
    RECORD.warnings[message] = None
    caller.warn(message, SETTINGS.torch_folder)


def keep_warnings_for_the_report() -> None:
    """The package's warnings are still raised, for filters and tests to see, but not printed as they come."""
    show = warnings.showwarning

    def kept(message: Warning | str, category: type[Warning], *place: Any, **options: Any) -> None:
        if not issubclass(category, caller.NpuWarning):
            show(message, category, *place, **options)
        elif not issubclass(category, ReportedWarning):
            RECORD.warnings[str(message)] = None

    warnings.showwarning = kept
