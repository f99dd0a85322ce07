"""Which implementations each operator has on the card. Three YAML files say that exactly."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torchgen
import yaml
from torchgen.model import Argument, FunctionSchema

TORCH_VERSION = (2, 13)
PLUGIN_YAML = "op-plugin/op_plugin/config/op_plugin_functions.yaml"
OWN_YAML = "pytorch/torch_npu/csrc/aten/npu_native_functions.yaml"
_ATEN_YAML = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"

# Tensors that say where, which or how many, and so have a type of their own.
_NOT_DATA = re.compile(
    "ind(ex|ices)|mask|condition|offset|repeats|lengths|found_inf|batch_sizes|sorter|tracker|bag_|steps"
    "|target|scalars|mean|rstd|invstd|count|sum_dy|total_weight|zero_point|scale|running_|max_exp"
)

Entry = dict[str, Any]


@dataclass(frozen=True)
class Kernel:
    """An overload that op-plugin implements.

    Attributes:
      is_custom: whether it is one of `torch_npu`'s own operators, and none of PyTorch's.
      recipe: the YAML from which upstream's build writes the aclnn implementation, if it is not in C++.
    """

    schema: FunctionSchema
    is_custom: bool
    has_aclnn: bool
    has_legacy: bool
    takes_tiles: bool
    recipe: Entry | None

    @property
    def route(self) -> str:
        if not self.has_aclnn:
            return "legacy"
        route = "both" if self.has_legacy else "aclnn"
        return f"{route}+tiles" if self.takes_tiles else route

    @property
    def arguments(self) -> list[Argument]:
        return list(self.schema.schema_order_arguments())

    @cached_property
    def data(self) -> list[str]:
        """The arguments whose type a row is about: the required inputs, or else the result."""
        inputs = [
            argument.name
            for argument in self.schema.arguments.flat_non_out
            if str(argument.type) in ("Tensor", "Tensor[]") and not _NOT_DATA.search(argument.name)
        ]
        if self.is_custom:  # their other tensors are often scales, tables and biases
            return inputs[:1]
        return inputs or [argument.name for argument in self.schema.arguments.out[:1]]


def parse_version(text: str) -> tuple[int, ...]:
    """Reads a version of PyTorch as upstream spells it: `v2.1`, `V2R1` or `newest`."""
    if "newest" in text.lower():
        return (99,)
    return tuple(int(number) for number in re.findall(r"\d+", text))


def _applies(versions: str | list[str] | None) -> bool:
    """Whether our version of PyTorch is in a range (a list), or among some versions (a string)."""
    if versions is None:
        return False
    if isinstance(versions, list):
        return parse_version(versions[0]) <= TORCH_VERSION <= parse_version(versions[1])
    return versions == "all_version" or TORCH_VERSION in map(parse_version, versions.split(","))


def _load(path: Path) -> Any:
    return yaml.load(path.read_text(), yaml.CSafeLoader)


def _overload(entry: Entry | str) -> str:
    schema = entry if isinstance(entry, str) else entry["func"]
    return schema.partition("(")[0]


def plugin_kernels(upstream: Path) -> dict[str, Kernel]:
    sections = _load(upstream / PLUGIN_YAML)
    entries = {
        _overload(entry): entry
        for entry in sections["custom"] + sections["official"]
        if _applies(entry.get("op_api")) or _applies(entry.get("acl_op"))
    }
    custom = {_overload(entry) for entry in sections["custom"]}
    kernels = {}
    for overload, entry in entries.items():
        recipe = entry.get("gen_opapi")
        if recipe and "structured_inherit" in recipe:
            recipe = entries[recipe["structured_inherit"]]["gen_opapi"]
        kernels[overload] = Kernel(
            FunctionSchema.parse(entry["func"]),
            is_custom=overload in custom,
            has_aclnn=_applies(entry.get("op_api")),
            has_legacy=_applies(entry.get("acl_op")),
            takes_tiles=_applies(entry.get("internal_format_opapi")),
            recipe=recipe,
        )
    return kernels


def other_routes(upstream: Path, kernels: dict[str, Kernel]) -> dict[str, str]:
    """Finds the route of each overload that op-plugin does not implement."""
    sections = _load(upstream / OWN_YAML)
    routes = {_overload(entry): "own" for entry in sections["supported"] + sections["custom"]}
    for entry in _load(_ATEN_YAML):
        route = _aten_route(entry)
        if route:
            routes.setdefault(_overload(entry), route)
    return {overload: route for overload, route in routes.items() if overload not in kernels}


def _aten_route(entry: Entry) -> str | None:
    """Says what PyTorch does for a back end with no kernel. None is for operators of other back ends."""
    if "structured_delegate" in entry:
        return f"as:{entry['structured_delegate']}"
    dispatch = entry.get("dispatch", ["CompositeImplicitAutograd"])
    keys = {key.strip() for listed in dispatch for key in listed.split(",")}
    if any(key.startswith("Composite") and "Nested" not in key for key in keys):
        return "composite"
    return "cpu" if "CPU" in keys else None
