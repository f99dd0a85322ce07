"""Turns runs of an implementation into a cell of the table: a letter for each type, and the limit on axes."""

from torchgen.model import Argument

from jaxnpu._src.support import table
from tools.support_table.cpp import Function
from tools.support_table.dtypes import MADE_UP
from tools.support_table.expressions import ON_CPU, ON_LEGACY
from tools.support_table.machine import Machine, Trace
from tools.support_table.registry import Kernel
from tools.support_table.values import AtLeast, DType, Marker, Tensor, TensorList, Value


def cell(machine: Machine, kernel: Kernel, functions: list[Function]) -> tuple[str, set[str]]:
    """Gives the cell of an overload on the machine's chip, and the files that decided it."""

    def run(dtype: str, rank: AtLeast | None = None) -> tuple[str, set[str]]:
        arguments = [_argument(each, kernel, dtype, rank) for each in kernel.arguments]
        return _outcome(machine, functions, arguments)

    sees_no_check = run(MADE_UP)[0] == table.PASSES
    letters = ""
    files: set[str] = set()
    for dtype in table.TYPES:
        letter, deciding = run(dtype)
        if letter == table.PASSES and sees_no_check:
            letter = table.UNKNOWN
        if letter != table.UNKNOWN:
            files |= deciding
        letters += letter

    passing = [dtype for dtype, letter in zip(table.TYPES, letters, strict=True) if letter == table.PASSES]
    too_many = AtLeast(table.MOST_AXES + 1)
    limits_axes = passing and all(run(dtype, too_many)[0] == table.REFUSED for dtype in passing)
    return letters + (str(table.MOST_AXES) if limits_axes else ""), files


def _argument(argument: Argument, kernel: Kernel, dtype: str, rank: AtLeast | None) -> Value:
    """Says what is known of an argument. Only the data has a known type, and only the first of it a rank."""
    type_name = str(argument.type)
    data = kernel.data
    is_result = argument in kernel.schema.arguments.out
    if argument.name == "dtype" and type_name == "ScalarType?":
        return Marker.NOTHING
    if argument.name not in data:
        return Tensor(None) if type_name == "Tensor" else None
    # An `out` may be resized to nothing.
    tensor = Tensor(DType(dtype), rank if argument.name == data[0] else None, has_elements=not is_result)
    return tensor if type_name == "Tensor" else TensorList(tensor)


def _outcome(machine: Machine, functions: list[Function], arguments: list[Value]) -> tuple[str, set[str]]:
    trace = Trace()
    result = machine.call(functions, arguments, trace)
    if result is None:
        is_certain = trace.failed_in and not trace.is_unreliable
        return (table.REFUSED if is_certain else table.UNKNOWN), trace.failed_in
    if not (trace.passed_in or trace.failed_in or trace.has_gap):
        if ON_CPU in result.marks:
            return table.ON_CPU, trace.left_aclnn_in
        if ON_LEGACY in result.marks:
            return table.GOES_LEGACY, trace.left_aclnn_in
    # It passes only if no path, whatever the other arguments, fails for the type or takes another way.
    is_clean = not (trace.failed_in or trace.left_aclnn_in or trace.has_gap)
    return (table.PASSES if trace.passed_in and is_clean else table.UNKNOWN), trace.passed_in
