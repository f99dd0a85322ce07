"""`torch_npu.profiler`. It follows a program's schedule, records nothing, and says so."""

import enum
from collections.abc import Callable, Iterable
from typing import Any, Self

from torch.profiler import ProfilerAction
from torch.profiler import schedule as _schedule  # `transfer_to_npu` puts this file's in its place

from jaxnpu._src.torch_device.record import warn

__all__ = [
    "AiCMetrics",
    "ExportType",
    "HostSystem",
    "ProfilerAction",
    "ProfilerActivity",
    "ProfilerLevel",
    "_ExperimentalConfig",
    "profile",
    "schedule",
    "supported_activities",
    "supported_ai_core_metrics",
    "supported_export_type",
    "supported_profiler_level",
    "tensorboard_trace_handler",
]

Schedule = Callable[[int], ProfilerAction]

ProfilerActivity = enum.Enum("ProfilerActivity", "CPU NPU")
ProfilerLevel = enum.Enum("ProfilerLevel", "Level_none Level0 Level1 Level2")
ExportType = enum.Enum("ExportType", "Text Db")
HostSystem = enum.Enum("HostSystem", "CPU MEM DISK NETWORK OSRT NUMA")
AiCMetrics = enum.Enum(
    "AiCMetrics",
    "AiCoreNone PipeUtilization ArithmeticUtilization ResourceConflictRatio L2Cache "
    "Memory MemoryL0 MemoryUB MemoryAccess",
)


def supported_activities() -> set[ProfilerActivity]:
    return set(ProfilerActivity)


def supported_profiler_level() -> set[ProfilerLevel]:
    return set(ProfilerLevel)


def supported_export_type() -> set[ExportType]:
    return set(ExportType)


def supported_ai_core_metrics() -> set[AiCMetrics]:
    return set(AiCMetrics)


def record_nothing(*args: object, **kwargs: object) -> None:
    """Serves every function that would start a recording, add to one or write one out."""
    warn("torch_npu's profiler records nothing and writes no file: a card's times are not modelled")


class _ExperimentalConfig:
    def __init__(self, *args: object, **kwargs: object) -> None:
        """Its settings say only what to record."""


def schedule(
    wait: int, active: int, warmup: int = 0, repeat: int = 0, skip_first: int = 0, skip_first_wait: int = 0
) -> Schedule:
    """PyTorch's schedule, except that a count that is too small is raised to the least that works."""
    return _schedule(
        wait=max(wait, 0),
        warmup=max(warmup, 0),
        active=max(active, 1),
        repeat=max(repeat, 0),
        skip_first=max(skip_first, 0),
        skip_first_wait=skip_first_wait,
    )


def tensorboard_trace_handler(
    dir_name: str | None = None,
    worker_name: str | None = None,
    analyse_flag: bool = True,
    async_mode: bool = False,
) -> Callable[..., None]:
    return record_nothing


class profile:
    """Calls `on_trace_ready` when torch_npu's would. Like that one, it has no `key_averages` or `events`."""

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Schedule | None = None,
        on_trace_ready: Callable[["profile"], Any] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        experimental_config: object = None,
        execution_trace_observer: object = None,
        custom_trace_id_callback: Callable[[], str] | None = None,
        use_cuda: bool | None = None,
    ) -> None:
        self.schedule: Schedule = schedule or (lambda step: ProfilerAction.RECORD)
        self.on_trace_ready = on_trace_ready
        self.step_num = 0
        self.current_action = self.schedule(0)
        self.stopped = False

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        record_nothing()
        self.stopped = False

    def step(self) -> None:
        if self.stopped:
            return
        ends_a_trace = self.current_action is ProfilerAction.RECORD_AND_SAVE
        self.step_num += 1
        self.current_action = self.schedule(self.step_num)
        if ends_a_trace and self.on_trace_ready:
            self.on_trace_ready(self)

    def stop(self) -> None:
        is_recording = self.current_action in (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)
        if is_recording and self.on_trace_ready:
            self.on_trace_ready(self)
        self.stopped = True

    export_chrome_trace = export_stacks = export_memory_timeline = staticmethod(record_nothing)
    add_metadata = add_metadata_json = set_custom_trace_id_callback = staticmethod(record_nothing)
    enable_profiler_in_child_thread = disable_profiler_in_child_thread = staticmethod(record_nothing)


class mstx:
    """`torch.npu.mstx`, whose marks and ranges show only in a recording."""

    @staticmethod
    def mark(message: str, stream: object = None, domain: str = "default") -> None:
        """Nothing is being recorded."""

    @staticmethod
    def range_start(message: str, stream: object = None, domain: str = "default") -> int:
        """Gives the id 0, which stands for no range."""
        return 0

    @staticmethod
    def range_end(range_id: int, domain: str = "default") -> None:
        """Nothing is being recorded."""

    @staticmethod
    def range_push(message: str, stream: object = None, domain: str = "default") -> int:
        return 0

    @staticmethod
    def range_pop(domain: str = "default") -> int:
        return 0

    @staticmethod
    def mstx_range(message: str, stream: object = None, domain: str = "default") -> Callable[[Any], Any]:
        return lambda function: function


analyse = record_nothing  # in `torch_npu.profiler.profiler`
init = start = step = set_state = record_nothing  # in `torch_npu.profiler.dynamic_profile`
