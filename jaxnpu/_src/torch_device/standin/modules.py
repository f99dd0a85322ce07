"""The table of torch_npu's modules, and the importer that builds them."""

import functools
import importlib
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import torch

from jaxnpu._src.torch_device.fused.rows import Fused
from jaxnpu._src.torch_device.patches import table as patches
from jaxnpu._src.torch_device.patches.patch import When
from jaxnpu._src.torch_device.standin import (
    amp,
    device,
    memory,
    operators,
    optim,
    placeholders,
    profiler,
    random,
    streams,
    tensor_types,
)


def _exported(*modules: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for module in modules for name in module.__all__}


def _of(name: str, *names: str) -> Callable[[], dict[str, Any]]:
    """Names from a file of this folder, which is imported only when they are asked for."""

    def contents() -> dict[str, Any]:
        module = importlib.import_module(f"{__package__}.{name}")
        return {each: getattr(module, each) for each in names}

    return contents


def _top_level() -> dict[str, Any]:
    version, _, _ = str(torch.__version__).partition("+")
    return _exported(operators) | operators.TYPE_IDS | {"__version__": version}


def _npu() -> dict[str, Any]:
    names = _exported(amp, device, memory, placeholders, random, streams)
    return names | tensor_types.BY_NAME | device.INTERNAL | {"mstx": profiler.mstx}


def _transfer() -> dict[str, Any]:
    patches.apply(When.TRANSFER)
    return {}


# For each module, a function that gives its names when it is first imported.
_MODULES: dict[str, Callable[[], dict[str, Any]]] = {
    "torch_npu": _top_level,
    "torch_npu._C": lambda: operators.INTERNAL | placeholders.INTERNAL,
    "torch_npu.npu": _npu,
    "torch_npu.npu.utils": lambda: {
        "get_cann_version": device.get_cann_version,
        "is_support_inf_nan": amp.is_support_inf_nan,
        "npu_check_overflow": amp.npu_check_overflow,
    },
    "torch_npu.npu.amp": _of("amp", "GradScaler", "autocast", "custom_bwd", "custom_fwd"),
    "torch_npu.npu.amp.autocast_mode": _of("amp", "autocast", "custom_bwd", "custom_fwd"),
    "torch_npu.npu.amp.common": _of("amp", "amp_definitely_not_available"),
    "torch_npu.npu.amp.grad_scaler": _of("amp", "GradScaler", "OptState"),
    "torch_npu.optim": lambda: _exported(optim),
    "torch_npu.profiler": lambda: _exported(profiler),
    "torch_npu.profiler.profiler": _of("profiler", "analyse", "profile", "tensorboard_trace_handler"),
    "torch_npu.profiler.dynamic_profile": _of("profiler", "init", "set_state", "start", "step"),
    "torch_npu.npu.memory": lambda: _exported(memory) | placeholders.OF_MEMORY,
    "torch_npu.npu.random": lambda: _exported(random),
    "torch_npu.npu.streams": lambda: _exported(streams),
    "torch_npu.utils": _of("device", "get_cann_version"),
    "torch_npu._inductor": dict,
    "torch_npu.op_plugin": dict,
    "torch_npu.op_plugin.atb": dict,
    "torch_npu.op_plugin.atb._atb_ops": _of("placeholders", "_register_atb_extensions"),
    "torch_npu._C._distributed_c10d": _of("distributed", "ProcessGroupHCCL"),
    "torch_npu.distributed": _of(
        "distributed",
        "all_gather_into_tensor_uneven",
        "is_available",
        "is_hccl_available",
        "reduce_scatter_tensor_uneven",
    ),
    "torch_npu.contrib": dict,
    "torch_npu.contrib.transfer_to_npu": _transfer,
    "torch_npu.testing": dict,
    "torch_npu.testing.testcase": _of("cases", "TestCase", "run_tests"),
    "torch_npu.testing.common_utils": _of(
        "case_tools",
        "SkipIfNotGteCANNVersion",
        "SupportedDevices",
        "check_operators_in_prof",
        "create_common_tensor",
        "create_dtype_tensor",
        "freeze_rng_state",
        "get_npu_device",
        "set_npu_device",
    ),
    "torch_npu.testing.common_distributed": _of("case_tools", "skipIfUnsupportMultiNPU"),
    "torch_npu.testing.decorator": _of("case_tools", "Dtypes", "Formats", "instantiate_tests"),
}
_GRAPH_CAPTURE = (
    "graph",
    "graph_pool_handle",
    "graph_task_group_begin",
    "graph_task_group_end",
    "graph_task_update_begin",
    "graph_task_update_end",
    "make_graphed_callables",
)


@functools.cache
def _upstreams_functions() -> dict[str, Collection[str]]:
    """For two modules, the functions that the real torch_npu has there."""
    lines = Path(__file__).with_name("operator_names.txt").read_text().splitlines()
    return {"torch_npu": {line for line in lines if line[0] != "#"}, "torch_npu.npu": _GRAPH_CAPTURE}


def _missing(module: str, name: str) -> Any:
    """What a module gives for a name that it lacks.

    Libraries import operators that they may never call, and ask `hasattr` which ones there are. So a name
    that upstream has raises only when it is called.
    """
    if f"{module}.{name}" in _MODULES:
        return importlib.import_module(f"{module}.{name}")
    message = f"{module}.{name} is not modelled by jaxnpu's stand-in for torch_npu"
    if name not in _upstreams_functions().get(module, ()):
        raise AttributeError(message)

    def refused(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(message)

    return refused


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if name in _MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        names = vars(module)
        names.update(_MODULES[module.__name__]())
        names["__getattr__"] = functools.partial(_missing, module.__name__)


def make_importable() -> ModuleType:
    """Returns `torch_npu.npu`, which is also `torch.npu`."""
    sys.meta_path.insert(0, _Importer())
    return importlib.import_module("torch_npu.npu")


def add_operators(rows: Iterable[Fused]) -> None:
    """Gives `torch_npu` the operators that are now defined in `torch.ops`."""
    names = vars(importlib.import_module("torch_npu"))
    for row in rows:
        name, _, _ = row.name.partition(".")
        names[name] = getattr(getattr(torch.ops, row.namespace), name)


def is_intact() -> bool:
    """Whether nobody has put a mock in the place of torch_npu or of `torch.npu`."""
    modules = [importlib.import_module("torch_npu"), torch.npu]
    return all(isinstance(getattr(module, "__loader__", None), _Importer) for module in modules)
