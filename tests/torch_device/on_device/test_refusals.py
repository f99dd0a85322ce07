"""What the card would refuse. The verdicts are model-labelled, from reading upstream's source."""

import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from torch import bfloat16, complex64, float16, float32, float64, int32, int64, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from jaxnpu._src.support import lookup
from jaxnpu._src.torch_device.fused.table import FUSED
from jaxnpu._src.torch_device.record import RECORD


def ones(dtype=float32, shape=(4, 4)):
    return torch.ones(shape, dtype=dtype).npu()


def tiled(dtype=float16, shape=(32, 32)):
    return torch_npu.npu_format_cast(ones(dtype, shape), 29)


def permuted(axes):
    return ones(shape=(2,) * axes).transpose(0, 1)


def alarms(program):
    """The messages of the refusals that a program warns of."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        program()
    return [str(each.message) for each in caught if "would refuse" in str(each.message)]


def on(chip, *cases):
    return [pytest.param(*case, marks=pytest.mark.chips(chip), id=f"{chip}: {case[0]}") for case in cases]


REFUSED = [
    *on(
        "910B",
        ("mm does not take int64", lambda: ones(int64).mm(ones(int64))),
        ("mm.out does not take float64", lambda: torch.mm(*[ones(float64)] * 2, out=ones(float64, 0))),
        ("matmul does not take float64", lambda: ones(float64, (2, 4, 4)) @ ones(float64)),
        ("convolution does not take float64", lambda: F.conv1d(*[ones(float64, (1, 1, 4))] * 2)),
        ("uniform_ does not take complex64", lambda: ones(complex64).uniform_()),
        ("native_layer_norm does not take float64", lambda: F.layer_norm(ones(float64), [4])),
        ("gather does not take complex64", lambda: ones(complex64).gather(0, ones(int64))),
        ("self_int does not take float64", lambda: ones(float64, (4, 3)).repeat_interleave(2, dim=1)),
        ("expm1 does not take float64", lambda: ones(float64).expm1()),
        ("expm1_ does not take float64", lambda: ones(float64).expm1_()),
        ("max.dim does not take int32", lambda: ones(int32).max(dim=0)),
        ("relu takes at most 8 axes", lambda: ones(shape=[1] * 9).relu()),
        ("add.Tensor takes at most 8 axes", lambda: ones(shape=[1] * 9) + 1),
        ("a copy takes at most 8 axes", lambda: permuted(10).contiguous()),
        ("a copy takes at most 8 axes", lambda: permuted(10).cpu()),
        ("a copy takes at most 8 axes", lambda: permuted(10).copy_(permuted(10))),
        ("nansum has no kernel for tiled", lambda: tiled().nansum()),
        ("_foreach_add.Scalar has no kernel for tiled", lambda: torch._foreach_add([ones(), tiled()], 1)),
        ("npu_swiglu has no kernel for tiled", lambda: torch_npu.npu_swiglu(tiled())),
        ("matmul takes no tiled weight", lambda: F.linear(ones(bfloat16, (2, 64)), tiled(bfloat16, (1, 64)))),
        (
            "addmm takes no tiled weight",
            lambda: F.linear(ones(float16), tiled(shape=(1, 4)), ones(float16, 1)),
        ),
        ("needs device='npu'", lambda: torch_npu.empty_with_format((2, 2))),
    ),
    *on(
        "950",
        ("no kernel for tiled tensors on the 950", lambda: tiled() + 1),
        ("copies tiled tensors only to the host", lambda: tiled().float()),
        ("npu_transpose has only a legacy kernel", lambda: torch_npu.npu_transpose(ones(), (1, 0))),
        ("npu_slice has only a legacy kernel", lambda: torch_npu.npu_slice(ones(), (0, 0), (2, 2))),
        ("lstm_cell has only a legacy kernel", lambda: nn.LSTMCell(4, 4).npu()(ones())),
        ("nansum does not take int32", lambda: ones(int32).nansum()),
        ("only the weight", lambda: tiled().mm(ones(float16, (32, 32)))),
    ),
    *on(
        "310P",
        ("bfloat16", lambda: ones(bfloat16) + ones(bfloat16)),
        ("bfloat16", lambda: ones(bfloat16).softmax(-1)),
        ("no cast to or from bfloat16", lambda: ones().bfloat16()),
        ("no cast to or from bfloat16", lambda: ones().copy_(ones(bfloat16))),
        ("no cast to or from bfloat16", lambda: torch_npu.npu_dtype_cast(ones(), bfloat16)),
        ("no complex tensor", lambda: torch.empty(2, dtype=complex64, device="npu")),
        ("no complex tensor", lambda: torch.zeros(2, dtype=complex64, device="npu")),
        ("no complex tensor", lambda: ones(complex64)),
        ("a copy takes at most 8 axes", lambda: permuted(10).contiguous()),
    ),
]
TAKEN = [
    *on(
        "910B",
        ("a type that passes", lambda: ones().repeat_interleave(2, dim=1).expm1()),
        ("a type that only this operator takes", lambda: ones(float64).softmax(-1)),
        ("mixed types, which are promoted", lambda: ones(int32) / ones()),
        ("a number that promotes", lambda: ones(torch.bool) * 0.5),
        ("a scalar on the CPU", lambda: ones() * torch.tensor(2, dtype=float64)),
        ("an empty tensor", lambda: ones(float64, (0, 4)).expm1()),
        ("dtype=", lambda: ones(int32).softmax(-1, dtype=float32).add(ones(int32).mean(dtype=float32))),
        ("indices and masks", lambda: ones().gather(0, ones(int64)).masked_fill(ones(torch.bool), 0)),
        ("tiles on the legacy path", lambda: tiled() + 1),
        ("a float32 tiled column, which goes legacy", lambda: ones(shape=(2, 32)) @ tiled(float32, (32, 1))),
        (
            "a tiled weight before the cell",
            lambda: torch.gru_cell(*[ones()] * 2, *[tiled(float32, (12, 4))] * 2),
        ),
        ("ten axes that are only moved and viewed", lambda: permuted(10).transpose(0, 1).cpu()),
        (
            "a backward formula that is not the card's",
            lambda: ones().requires_grad_().renorm(2, 0, 1).sum().backward(),
        ),
        ("the device's own inner copy", lambda: ones(shape=[2] * 5).repeat([2] * 5)),
    ),
    *on(
        "950",
        ("a type that only this chip takes", lambda: ones(int32).max(dim=0)),
        ("a tiled weight", lambda: ones(float16, (32, 32)) @ tiled()),
        ("tiles to the host", lambda: tiled().cpu()),
    ),
    *on(
        "310P",
        ("bfloat16 that is only moved", lambda: ones(bfloat16).cpu().to("npu", float16)),
        ("int32 on the legacy path", lambda: ones(int32).max(dim=0)),
    ),
]


@pytest.mark.parametrize(("message", "program"), REFUSED)
def test_a_refusal_warns_once_or_raises_or_is_ignored(message, program, reinstall):
    (alarm,) = alarms(program)
    assert message in alarm
    for settings in ({"refusals": "error"}, {"strict": True}):
        reinstall(**settings)
        with pytest.raises(RuntimeError, match=message):
            program()
    reinstall(refusals="ignore")
    assert alarms(program) == []


@pytest.mark.parametrize(("what", "program"), TAKEN)
def test_no_false_alarm(what, program):
    assert alarms(program) == []


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_composite_is_checked_whole_at_the_users_line(mode):
    x = ones(float64, (1, 2)).requires_grad_()
    with mode(), pytest.warns(UserWarning, match="repeat_interleave.*; it takes .*float32") as caught:
        y = x.repeat_interleave(2, dim=1)
    assert [each.filename for each in caught] == [__file__]
    assert y.tolist() == [[1] * 4]


def test_the_backward_pass_of_a_composite_is_not_checked_in_pieces():
    def asked():
        return Counter(RECORD.passed) + Counter(RECORD.unknown)

    x = ones().requires_grad_()
    before = asked()
    (x.tanh() @ x).sum().backward()
    new = asked() - before
    assert (new["matmul"], new["mm"], new["tanh_backward"]) == (1, 0, 1)


def test_a_backward_pass_is_checked_on_any_thread(reinstall):
    def train():
        ones(float64).requires_grad_().log_softmax(-1).sum().backward()

    reinstall(refusals="error")
    with pytest.raises(RuntimeError, match="_log_softmax_backward_data does not take float64"):
        train()
    with ThreadPoolExecutor(1) as thread, pytest.raises(RuntimeError, match="_log_softmax_backward_data"):
        thread.submit(train).result()


@pytest.mark.filterwarnings("ignore:an NPU would refuse")
def test_threads_lose_no_count_and_hide_no_call_from_each_other():
    x = ones(float64)
    before = sum(RECORD.refused.values())
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: x.repeat_interleave(2), range(400)))
    assert sum(RECORD.refused.values()) == before + 400


def test_a_refused_call_writes_nothing(reinstall):
    x = ones(float64)
    reinstall(refusals="error")
    with pytest.raises(RuntimeError, match="would refuse"):
        x.expm1_()
    assert x.tolist() == [[1] * 4] * 4


def test_transforms_and_tracing_pass_through_the_check():
    def f(x):
        return (x @ x).abs().repeat(1, 2).sum()

    x = torch.arange(4.0).view(2, 2)
    assert torch.func.grad(f)(x.npu()).tolist() == torch.func.grad(f)(x).tolist()
    assert torch.vmap(f)(x[None].npu()).tolist() == [f(x)]


def test_the_cards_own_fallbacks_warn_once_and_obey_its_variable(monkeypatch):
    def amax():
        return ones().scatter_reduce(0, ones(int64), ones(), "amax")

    with pytest.warns(UserWarning, match="fall back to the CPU") as caught:
        for _ in range(2):
            ones().fmin(ones())
            amax()
    assert len(caught) == 2
    assert not {"fmin", "scatter_reduce"} & RECORD.on_cpu.keys()
    monkeypatch.setenv("TORCH_NPU_FALLBACK_CPU_DISABLE", "1")
    with pytest.raises(RuntimeError, match="TORCH_NPU_FALLBACK_CPU_DISABLE"):
        ones().fmin(ones())
    amax()  # its kernel goes to the CPU without asking
    ones().sigmoid()
    monkeypatch.setenv("TORCH_NPU_FALLBACK_CPU_DISABLE", "0")
    ones().fmin(ones())


def test_fused_operators_name_their_data_as_the_table_does():
    for row in FUSED:
        name, _, overload = row.name.partition(".")
        operator = getattr(getattr(getattr(torch.ops, row.namespace), name), overload or "default")
        names = {argument.name for argument in operator._schema.arguments}
        assert names.issuperset(lookup.data_arguments(row.name)), row.name


@pytest.mark.chips("310P")
def test_jit_compile_chooses_the_path(reinstall):
    assert ones(shape=(2, 3)).T.clone().stride() == (2, 1)
    torch.npu.set_compile_mode(jit_compile=False)
    assert torch.npu.is_jit_compile_false()
    assert ones(shape=(2, 3)).T.clone().stride() == (1, 3)
    assert torch_npu.get_npu_format(nn.Conv2d(3, 4, 1).npu().weight) == torch_npu.Format.NCHW
    assert alarms(lambda: ones(complex64)) == []
    assert len(alarms(lambda: ones(int32).max(dim=0))) == 1


@pytest.mark.chips("310P")
def test_an_older_chips_optimiser_takes_tiled_weights_one_by_one():
    model = nn.Conv2d(3, 4, 1).npu()
    model(ones(shape=(1, 3, 2, 2))).sum().backward()
    assert alarms(torch.optim.SGD(model.parameters()).step) == []


def test_a_packed_lstm_trains_with_no_alarm(reinstall):
    reinstall(refusals="error")
    embedding, lstm = model = nn.ModuleList([nn.Embedding(9, 3), nn.LSTM(3, 4, bidirectional=True)]).npu()
    before = lstm.weight_ih_l0.tolist()
    packed = pack_padded_sequence(embedding(ones(int64, (7, 3))), [5, 6, 3], enforce_sorted=False)
    y, _ = pad_packed_sequence(lstm(packed)[0])
    F.cross_entropy(y.flatten(0, 1), ones(int64, 18)).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1)
    torch.optim.AdamW(model.parameters()).step()
    assert lstm.weight_ih_l0.tolist() != before


@pytest.mark.real_data
@pytest.mark.parametrize("name", ["distilgpt2", "ResNet-18"])
def test_real_models_train_with_no_alarm(name, reinstall):
    import transformers

    reinstall(refusals="error")
    if name == "distilgpt2":
        model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
        x = labels = torch.arange(1000, 1016)[None].npu()
    else:
        sizes = {"depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}
        config = transformers.ResNetConfig(layer_type="basic", **sizes)
        model = transformers.ResNetForImageClassification(config)
        x = torch.linspace(-1, 1, 2 * 3 * 64 * 64).view(2, 3, 64, 64).npu()
        labels = torch.tensor([0, 1]).npu()
    torch.manual_seed(0)
    optimizer = torch.optim.AdamW(model.npu().train().parameters(), 1e-4)
    losses = []
    for _ in range(3):
        optimizer.zero_grad()
        loss = model(x, labels=labels).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
