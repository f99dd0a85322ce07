"""What a program has done on the device: its calls, casts and warnings, for the report at exit."""

import collections
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from jaxnpu._src.base import caller
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.torch_device.journal import Journal
from jaxnpu._src.torch_device.settings import SETTINGS

_Key = TypeVar("_Key")
Entry = tuple[tuple[str, Any], int]  # the name of a part of the record and a key in it, with their count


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


class Counts(collections.defaultdict[_Key, int]):
    """Not a Counter: a new key in one runs Python code, at which another thread could come in between."""

    def __init__(self) -> None:
        super().__init__(int)
        self.name = ""
        self.journal: Journal | None = None

    def add(self, key: _Key, amount: int = 1) -> None:
        self[key] += amount
        if self.journal:
            self.journal.set((self.name, key), self[key])


@dataclass
class Record:
    """Everything that the report says.

    Attributes:
      refused, slow: the calls at each site that the card would refuse, and would run on the CPU.
      passed, unknown: the calls of each overload that have these verdicts.
      modelled: the calls of each operator that is modelled.
      on_cpu: the calls of each operator that is not.
      casts, cast_bytes: how often each site has cast, and how much it wrote.
      warnings: the messages, in order.
      processes: how many of those whose counts were added have run an operator.
    """

    refused: Counts[CallSite] = field(default_factory=Counts)
    slow: Counts[CallSite] = field(default_factory=Counts)
    passed: Counts[str] = field(default_factory=Counts)
    unknown: Counts[str] = field(default_factory=Counts)
    modelled: Counts[str] = field(default_factory=Counts)
    on_cpu: Counts[str] = field(default_factory=Counts)
    casts: Counts[CastSite] = field(default_factory=Counts)
    cast_bytes: Counts[CastSite] = field(default_factory=Counts)
    warnings: Counts[str] = field(default_factory=Counts)
    processes: int = 0

    def parts(self) -> dict[str, Counts[Any]]:
        return {name: part for name, part in vars(self).items() if isinstance(part, Counts)}

    def entries(self) -> list[Entry]:
        return [((name, key), n) for name, part in self.parts().items() for key, n in list(part.items())]

    def add_process(self, entries: list[Entry]) -> None:
        parts = self.parts()
        for (name, key), count in entries:
            parts[name].add(key, count)
        self.processes += any(name in ("modelled", "on_cpu") for (name, _), _ in entries)

    def keep_journal(self, folder: Path) -> None:
        """Starts from nothing, and writes each count into a new file in `folder`."""
        journal = Journal(folder)
        for name, part in self.parts().items():
            part.clear()  # a forked child has its parent's counts
            part.name = name
            part.journal = journal


RECORD = Record()


def count_modelled(name: str) -> None:
    RECORD.modelled.add(name)


def count_unmodelled(name: str, reason: str = "") -> None:
    """Counts a call that is about to run on the CPU, or refuses it in strict mode."""
    if SETTINGS.strict:
        raise NotImplementedError(
            f"{name} is not modelled{reason}, and strict mode is on. Without it, this runs on the CPU"
        )
    RECORD.on_cpu.add(name)


def count_cast(old: Format, new: Format, nbytes: int) -> None:
    _, line = caller.caller(SETTINGS.torch_folder)
    site = CastSite(line, old, new)
    RECORD.casts.add(site)
    RECORD.cast_bytes.add(site, nbytes)


def warn(message: str) -> None:
    """Warns at the user's line, and again in the report."""
    RECORD.warnings.add(message)
    caller.warn(message, SETTINGS.torch_folder)


def keep_warnings_for_the_report() -> None:
    """The package's warnings are still raised, for filters and tests to see, but not printed as they come."""
    show = warnings.showwarning

    def kept(message: Warning | str, category: type[Warning], *place: Any, **options: Any) -> None:
        if not issubclass(category, caller.NpuWarning):
            show(message, category, *place, **options)
        elif not issubclass(category, ReportedWarning):
            RECORD.warnings.add(str(message))

    warnings.showwarning = kept
