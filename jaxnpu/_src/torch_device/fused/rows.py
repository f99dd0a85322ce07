"""What the table says of one fused operator, and the schema that follows from its function."""

import inspect
import string
import typing
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch

from jaxnpu._src.ops.arguments import Kind, Parameter, parameter_of, parameters_of

Arguments = dict[str, Any]  # of one call, by their names in the function, with the defaults filled in

_SCHEMA_TYPES = {
    Kind.ARRAY: "Tensor",
    Kind.ARRAYS: "Tensor[]",
    Kind.WEIGHT: "Tensor",
    Kind.CACHE: "Tensor",
    Kind.WRITTEN: "Tensor",
    Kind.INTEGERS: "int[]",
    Kind.DTYPE: "int",  # which takes a torch.dtype too
    Sequence[int]: "int[]",
    int: "int",
    float: "float",
    bool: "bool",
    str: "str",
}


@dataclass(frozen=True)
class Fused:
    """One row of the table.

    Attributes:
      function: the operator in `npu.ops`.
      name: torch_npu's name for it, if that is not the function's with `npu_` before it. `name.out` is an
        overload.
      namespace: where in `torch.ops` it is. By default that is `atb` for a name that begins with `_npu_`, and
        else `npu`.
      differentiable: the places of the results that have a gradient upstream. With none, backward raises.
      returns_written: whether it returns the arguments that it writes to, and not only its other results.
      on_cpu: the tensors that must be on the CPU.
      on_device_for: the chips that take those tensors on the device instead.
      chips: the only chips for which upstream shows the operator, if it is known to be for some only.
      int64: the places of the results that are int64 upstream, and int32 in a JAX without its x64 mode.
      symbolic: whether its lists of lengths are `SymInt[]`, which unlike `int[]` takes a tensor too.
      hidden: the function's parameters that torch_npu lacks. `chip` always is one.
      prepare: changes the arguments, while they are still PyTorch's, to pass on what their values do not say.
      finish: changes the results, once they are on the device. It gets them as a list, and the arguments.
      run: gives the results from the arguments, with its own autograd, for a function that needs JAX.
    """

    function: Callable[..., Any]
    name: str = ""
    _: KW_ONLY
    namespace: str = ""
    differentiable: tuple[int, ...] = ()
    returns_written: bool = False
    on_cpu: tuple[str, ...] = ()
    on_device_for: tuple[str, ...] = ()
    chips: tuple[str, ...] = ()
    int64: tuple[int, ...] = ()
    symbolic: bool = False
    hidden: tuple[str, ...] = ()
    prepare: Callable[[Arguments], None] | None = None
    finish: Callable[[list[Any], Arguments], None] | None = None
    run: Callable[[Arguments], Sequence[Any]] | None = None

    def __post_init__(self) -> None:
        if not self.name:
            object.__setattr__(self, "name", f"npu_{self.function.__name__}")
        if not self.namespace:
            object.__setattr__(self, "namespace", "atb" if self.name.startswith("_npu_") else "npu")

    def on_cpu_for(self, chip: str) -> tuple[str, ...]:
        """The tensors that a chip takes on the CPU."""
        return () if chip in self.on_device_for else self.on_cpu

    def operator(self) -> Any:
        """Its overload in `torch.ops`, once that is defined."""
        packet, _, overload = self.name.partition(".")
        return getattr(getattr(getattr(torch.ops, self.namespace), packet), overload or "default")

    def parameters(self) -> list[inspect.Parameter]:
        """Those of the function that torch_npu has."""
        own = inspect.signature(self.function).parameters.values()
        return [parameter for parameter in own if parameter.name not in ("chip", *self.hidden)]

    def results(self) -> list[Parameter]:
        """The kind of each of the function's results."""
        annotation = inspect.signature(self.function).return_annotation
        parts = typing.get_args(annotation) if typing.get_origin(annotation) is tuple else [annotation]
        return [parameter_of(part) for part in parts]

    def returns(self, result: Parameter) -> bool:
        """Whether the operator returns a result of the function."""
        return result.kind is not Kind.WRITTEN or self.returns_written

    def schema(self) -> str:
        """The operator in PyTorch's notation, such as `npu_swiglu(Tensor self, int dim=-1) -> (Tensor)`."""
        kinds = parameters_of(self.function)
        letters = iter(string.ascii_lowercase)  # each argument that is written to gets one of its own
        arguments = []
        for parameter in self.parameters():
            kind = kinds[parameter.name]
            if parameter.kind is parameter.KEYWORD_ONLY and "*" not in arguments:
                arguments.append("*")
            text = f"Tensor({next(letters)}!)" if kind.kind is Kind.WRITTEN else _SCHEMA_TYPES[kind.kind]
            if kind.kind is Kind.INTEGERS and self.symbolic:
                text = "SymInt[]"
            if kind.is_optional:
                text += "?"
            text += " self" if parameter.kind is parameter.POSITIONAL_ONLY else f" {parameter.name}"
            if parameter.default is not parameter.empty:
                default = parameter.default
                text += f"={list(default) if isinstance(default, tuple) else default!r}"
            arguments.append(text)
        results = [_SCHEMA_TYPES[result.kind] for result in self.results() if self.returns(result)]
        return f"{self.name}({', '.join(arguments)}) -> ({', '.join(results)})"
