"""What child processes inherit: the device's settings, and a folder in which to leave their counts."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

from jaxnpu._src.torch_device import report
from jaxnpu._src.torch_device.record import RECORD
from jaxnpu._src.torch_device.settings import SETTINGS

CHIP = "JAXNPU_CHIP"
STRICT = "JAXNPU_STRICT"
REFUSALS = "JAXNPU_REFUSALS"
MEMORY = "JAXNPU_MEMORY"
JOURNALS = "JAXNPU_JOURNALS"  # not for users to set


def export_settings() -> None:
    os.environ[CHIP] = SETTINGS.device_name
    os.environ[STRICT] = str(int(SETTINGS.strict))
    os.environ[REFUSALS] = SETTINGS.refusals
    if SETTINGS.memory:
        os.environ[MEMORY] = str(SETTINGS.memory)


def join_or_begin_report(*, even_if_idle: bool) -> None:
    """Adds this process to the report of an ancestor that models the same chip, or else begins its own."""
    prefix = f"jaxnpu-{SETTINGS.device_name}."
    folder = Path(os.environ.get(JOURNALS, ""))
    if folder.name.startswith(prefix) and folder.is_dir():
        RECORD.keep_journal(folder)
    else:
        folder = Path(tempfile.mkdtemp(prefix=prefix))
        os.environ[JOURNALS] = str(folder)
        atexit.register(_finish, folder, os.getpid(), even_if_idle=even_if_idle)
    SETTINGS.journals = folder
    os.register_at_fork(after_in_child=lambda: RECORD.keep_journal(folder))


def _finish(folder: Path, process: int, *, even_if_idle: bool) -> None:
    if os.getpid() != process:  # a forked child inherits this function
        return
    record = report.whole_record()
    shutil.rmtree(folder, ignore_errors=True)
    if record.entries() or even_if_idle:
        report.print_report(record)
