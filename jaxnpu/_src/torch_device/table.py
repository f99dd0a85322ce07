"""The table of the device's kernels. Every operator that it lacks runs on the CPU, by `fallback.py`."""

import enum
import functools
import importlib
from dataclasses import KW_ONLY, dataclass
from typing import Any

from jaxnpu._src.torch_device import composites, dropout, gelu, internals, kernels, packing, sync_norm
from jaxnpu._src.torch_device.fallback import run_on_cpu
from jaxnpu._src.torch_device.internals import Kernel


class Level(enum.Enum):
    """Where in PyTorch's dispatcher a kernel stands."""

    VIEW = enum.auto()  # below autograd. It touches no data, so it need not wait for other threads
    MEMORY = enum.auto()  # below autograd. It reads or writes memory, so threads take turns
    COMPOSITE = enum.auto()  # above autograd, which differentiates the operators that it calls


@dataclass(frozen=True)
class Row:
    """One kernel.

    Attributes:
      operators: the overloads that it serves, without `aten::`, separated by spaces.
      kernel: takes the operator's arguments.
      level: its dispatch keys, and whether it waits for its turn.
      is_counted: whether the report counts each call as modelled.
      asks_rules: whether it may raise the ValueError of a rule, which a device gives as RuntimeError.
      is_checked: whether the card would see each call. If not, it sees those that the kernel makes.
      may_cross: whether its tensors may lie on several devices.
      is_draw: whether it may raise `UnknownDrawError`. The call is then not modelled, and runs on the CPU.
      on_cpu: what runs such a call, if the operator's own CPU kernel cannot.
    """

    operators: str
    kernel: Kernel
    level: Level = Level.MEMORY
    _: KW_ONLY
    is_counted: bool = True
    asks_rules: bool = True
    is_checked: bool = True
    may_cross: bool = False
    is_draw: bool = False
    on_cpu: Kernel | None = None


def _with_jax(file: str, name: str) -> Kernel:
    """A kernel from a file that imports JAX, and so is loaded only by its first call."""

    def kernel(*args: Any, **kwargs: Any) -> Any:
        module = importlib.import_module(f"{__package__}.{file}")
        return getattr(module, name)(*args, **kwargs)

    return kernel


def _view(operator: str) -> Row:
    return Row(operator, internals.cpu_kernel(operator), Level.VIEW, asks_rules=False, is_checked=False)


def _fill(operator: str) -> Row:
    """The CPU's kernel is the model here: a fill is exact on any processor, and keeps the format."""
    return Row(operator, functools.partial(run_on_cpu, internals.operator_named(operator)))


def _gelu(operator: str) -> Row:
    return Row(operator, gelu.kernel_of(operator), is_counted=False, asks_rules=False)


def _draw(operators: str, name: str) -> Row:
    return Row(operators, _with_jax("draws", name), asks_rules=False, is_draw=True)


KERNELS = (
    # Views
    _view("as_strided"),
    _view("view"),
    _view("_reshape_alias"),
    _view("unfold"),
    _view("view_as_real"),
    _view("view_as_complex"),
    _view("is_set_to"),
    # Allocation
    Row("empty.memory_format", kernels.empty),
    Row("empty_strided", kernels.empty_strided),
    Row("empty_like", kernels.empty_like),
    Row("resize_", kernels.resize),
    Row("set_", kernels.set_empty),
    Row("set_.source_Storage", kernels.set_storage),
    Row("set_.source_Storage_storage_offset", kernels.set_view),
    Row("set_.source_Tensor", kernels.set_tensor),
    Row(
        "_has_compatible_shallow_copy_type",
        kernels.may_share_data,
        Level.COMPOSITE,
        is_counted=False,
        is_checked=False,
        may_cross=True,
    ),
    _fill("fill_.Scalar"),
    _fill("fill_.Tensor"),
    _fill("zero_"),
    # Copies
    Row("_to_copy", kernels.to_copy),
    Row("clone", kernels.clone),
    Row("_copy_from", kernels.copy_from, may_cross=True),
    Row("_local_scalar_dense", kernels.item),
    Row("cat cat.out", kernels.cat),
    Row("stack stack.out", kernels.stack),
    Row("masked_select masked_select.out", kernels.masked_select),
    # Random numbers
    _draw("uniform_", "uniform"),
    _draw("normal_", "normal"),
    _draw("exponential_", "exponential"),
    _draw("random_ random_.from", "integers"),
    _draw("random_.to", "integers_below"),
    _draw("bernoulli_.float bernoulli_.Tensor", "bernoulli"),
    _draw("randperm.generator_out", "randperm"),
    Row("native_dropout", dropout.native_dropout, is_draw=True, on_cpu=dropout.native_dropout_on_cpu),
    Row("native_dropout_backward", dropout.native_dropout_backward),
    Row("dropout", dropout.dropout, Level.COMPOSITE, is_checked=False),
    Row("dropout_", dropout.dropout_in_place, Level.COMPOSITE, is_checked=False),
    # Sequences
    Row("_pack_padded_sequence", packing.pack, Level.COMPOSITE),
    Row("_pad_packed_sequence", packing.pad, Level.COMPOSITE),
    Row("lstm.input", _with_jax("recurrent", "lstm"), Level.COMPOSITE),
    Row("lstm.data", _with_jax("recurrent", "packed_lstm"), Level.COMPOSITE),
    Row("gru.input", _with_jax("recurrent", "gru"), Level.COMPOSITE),
    Row("gru.data rnn_tanh.data rnn_relu.data", composites.refuse_packed, Level.COMPOSITE),
    Row("lstm_cell", _with_jax("recurrent", "lstm_cell"), Level.COMPOSITE),
    Row("gru_cell", _with_jax("recurrent", "gru_cell"), Level.COMPOSITE),
    # Not modelled, but in the card's form
    _gelu("gelu"),
    _gelu("gelu_"),
    _gelu("gelu.out"),
    _gelu("gelu_backward"),
    # Not modelled, and with no CPU kernel. The report counts their steps
    Row("batch_norm_stats", sync_norm.stats, is_counted=False),
    Row("batch_norm_gather_stats_with_counts", sync_norm.gather_stats, is_counted=False),
    Row("batch_norm_elemt", sync_norm.normalise, is_counted=False),
    Row("batch_norm_backward_reduce", sync_norm.backward_sums, is_counted=False),
    Row("batch_norm_backward_elemt", sync_norm.backward_input, is_counted=False),
    # Not modelled, but faster than PyTorch's own steps
    Row(
        "scaled_dot_product_attention",
        composites.attention,
        Level.COMPOSITE,
        is_counted=False,
        asks_rules=False,
    ),
)
