"""Calls upstream's functions on one chip, and remembers what each call did."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from tools.support_table import dtypes, library
from tools.support_table.cpp import Function
from tools.support_table.expressions import ON_CPU, ON_LEGACY, Expressions
from tools.support_table.sources import Sources
from tools.support_table.statements import Jump, Statements
from tools.support_table.values import FAILURE, SUCCESS, DType, Marker, Tensor, TensorList, Value, join, truth


class Platform(NamedTuple):
    """A chip's name in torch_npu and in CANN, and the number of its architecture."""

    torch_npu: str
    cann: str
    architecture: int


PLATFORMS = {
    "910B": Platform("Ascend910B1", "ASCEND910B", 2201),
    "910_93": Platform("Ascend910_9391", "ASCEND910_93", 2201),
    "950": Platform("Ascend950", "ASCEND950", 3510),
    "310P": Platform("Ascend310P3", "ASCEND310P", 2002),
}
_NAMED = {"ACLNN_SUCCESS": SUCCESS, "nullopt": Marker.NOTHING, "kCPU": Marker.CPU}


@dataclass
class Trace:
    """What happened on any path of a call.

    Attributes:
      failed_in: the files with a check that failed for what is known: the type, the rank or the chip.
      passed_in: the files whose aclnn entrance was passed.
      left_aclnn_in: the files that went to the CPU or to a legacy kernel.
      has_gap: whether a check could not be seen, or not be decided.
      is_unreliable: whether the code did something that is not modelled, so that nothing may be concluded.
    """

    failed_in: set[str] = field(default_factory=set)
    passed_in: set[str] = field(default_factory=set)
    left_aclnn_in: set[str] = field(default_factory=set)
    has_gap: bool = False
    is_unreliable: bool = False

    def add(self, other: "Trace") -> None:
        self.failed_in |= other.failed_in
        self.passed_in |= other.passed_in
        self.left_aclnn_in |= other.left_aclnn_in
        self.has_gap |= other.has_gap
        self.is_unreliable |= other.is_unreliable


@dataclass(frozen=True)
class Result:
    """What holds for every path that returns from a call.

    Attributes:
      written: the last value of each argument that was passed by reference, by its position.
      marks: those of ON_CPU and ON_LEGACY that all paths have.
    """

    value: Value
    written: dict[int, Value]
    marks: frozenset[str]


class Machine:
    def __init__(self, sources: Sources, chip: str) -> None:
        self._sources = sources
        self._platform = PLATFORMS[chip]
        self._calls: dict[tuple[Function, tuple[Value, ...]], tuple[Result | None, Trace]] = {}
        self._running: set[Function] = set()
        self._constants: dict[tuple[str, str], Value] = {}
        self.models: dict[str, Callable[..., Value]] = library.FUNCTIONS | {
            "GetSocVersion": lambda: sources.chip_numbers[self._platform.torch_npu],
            "IsAclnnOnly": lambda: chip == "950",
            "IsGteCANNVersion": self._has_cann,
            # An operator that is missing from the public trees may still be installed.
            "check_aclnn_kernel_available": lambda name: True if sources.entrances(str(name)) else None,
        }

    def platform(self, method: str) -> int:
        """Answers a method of CANN's `PlatformInfo`."""
        if method == "GetCurNpuArch":
            return self._platform.architecture
        return self._sources.chip_numbers[self._platform.cann]

    def _has_cann(self, version: Value, product: Value) -> bool | None:
        if not isinstance(version, str):
            return None
        wanted, present = (re.findall(r"\d+", text)[:2] for text in (version, self._sources.cann_version))
        return list(map(int, wanted)) <= list(map(int, present))

    def model(self, name: str, arguments: list[Value], trace: Trace) -> Value:
        try:
            inspect.signature(self.models[name]).bind(*arguments)
        except TypeError:  # another function of that name
            return None
        value = self.models[name](*arguments)
        if name == "CheckType" and value is None and isinstance(arguments[0], DType):
            trace.has_gap = True  # the list depends on some other argument
        return value

    def constant(self, qualified_name: str, path: str) -> Value:
        """Evaluates a name that is no local variable, as the file at `path` sees it."""
        key = (qualified_name, path)
        if key not in self._constants:
            self._constants[key] = None  # for a constant that is defined by another of its name
            self._constants[key] = self._look_up(qualified_name, path)
        return self._constants[key]

    def _look_up(self, qualified_name: str, path: str) -> Value:
        name = qualified_name.rpartition("::")[2]
        if name in _NAMED:
            return _NAMED[name]
        if name.startswith("ACLNN_ERR"):
            return FAILURE
        if name.startswith("DAV_") and name[4:].isdecimal():
            return int(name[4:])
        if "SocVersion::" in qualified_name:
            return self._sources.chip_numbers.get(name)
        definitions = self._sources.constants(name, path)
        if not definitions:
            return dtypes.named(qualified_name)
        return join(Expressions(self, file, Trace()).value(node, {}) for file, node in definitions)

    def overloads(self, name: str, arguments: list[Value], path: str) -> list[Function]:
        """Finds the functions that a call may mean. Where it cannot be told, there are several."""
        fitting = [each for each in self._sources.functions(name, path) if each.takes(len(arguments))]
        return [each for each in fitting if _takes_the_tensors(each, arguments)] or fitting

    def launch(self, aclnn_name: str, arguments: list[Value], trace: Trace) -> bool:
        """Runs the checks of an aclnn operator. False means that they fail on every path."""
        entrances = self._sources.entrances(aclnn_name)
        # An entrance has two more parameters, for its results.
        arguments = [*arguments, None, None]
        if not entrances or not all(each.takes(len(arguments)) for each in entrances):
            trace.has_gap = True
            return True
        result = self.call(entrances, arguments, trace)
        paths = {each.path for each in entrances}
        if result is not None and result.value == FAILURE:
            trace.failed_in |= paths
            return False
        if any(map(_has_known_type, arguments)):  # else nothing was put to the test
            trace.passed_in |= paths
        return True

    def call(self, overloads: list[Function], arguments: list[Value], trace: Trace) -> Result | None:
        """Calls each overload, and gives what holds for all. None means that every path throws."""
        results = []
        for function in overloads:
            result, own_trace = self._remembered(function, tuple(arguments))
            trace.add(own_trace)
            if result is not None:
                results.append(result)
        if not results:
            return None
        positions = {position for result in results for position in result.written}
        return Result(
            join(result.value for result in results),
            {i: join(result.written.get(i, arguments[i]) for result in results) for i in sorted(positions)},
            frozenset.intersection(*(result.marks for result in results)),
        )

    def _remembered(self, function: Function, arguments: tuple[Value, ...]) -> tuple[Result | None, Trace]:
        if function in self._running:  # recursion is not followed
            return _result(function, arguments, [Jump("return", {})]), Trace()
        key = (function, arguments)
        if key not in self._calls:
            self._running.add(function)
            self._calls[key] = self._run(function, arguments)
            self._running.remove(function)
        return self._calls[key]

    def _run(self, function: Function, arguments: tuple[Value, ...]) -> tuple[Result | None, Trace]:
        trace = Trace()
        expressions = Expressions(self, function.path, trace)
        variables: dict[str, Value] = {ON_CPU: False, ON_LEGACY: False}
        for position, parameter in enumerate(function.parameters):
            if position < len(arguments):
                variables[parameter.name] = arguments[position]
            elif parameter.default is not None:
                variables[parameter.name] = expressions.value(parameter.default, {})
        statements = Statements(expressions)
        at_end = statements.run(function.body, variables)
        returns = statements.jumps + ([] if at_end is None else [Jump("return", at_end)])
        return (_result(function, arguments, returns) if returns else None), trace


def _result(function: Function, arguments: tuple[Value, ...], returns: list[Jump]) -> Result:
    values = [jump.value for jump in returns]
    if function.result_type == "bool":
        values = [truth(value) for value in values]
    written = {
        position: join(jump.variables.get(parameter.name) for jump in returns)
        for position, parameter in enumerate(function.parameters[: len(arguments)])
        if parameter.is_written
    }
    marks = [mark for mark in (ON_CPU, ON_LEGACY) if all(jump.variables.get(mark) for jump in returns)]
    return Result(join(values), written, frozenset(marks))


def _has_known_type(value: Value) -> bool:
    tensor = value.item if isinstance(value, TensorList) else value
    return isinstance(tensor, Tensor) and tensor.dtype is not None


def _takes_the_tensors(function: Function, arguments: list[Value]) -> bool:
    """Whether no tensor would go to a parameter that is a scalar or an element type."""
    return not any(
        isinstance(argument, Tensor | TensorList)
        and ("Scalar" in parameter.type or "DataType" in parameter.type)
        for parameter, argument in zip(function.parameters, arguments, strict=False)
    )
