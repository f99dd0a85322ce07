"""The five behaviours of `jaxnpu demo`, and the device's failures, as plain torch_npu programs."""

import pytest
import torch
import torch_npu
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch_npu import Format, get_npu_format, npu_format_cast

from tests.support import figures


def test_the_packed_lstms_two_output_shapes():
    lstm, state = torch.nn.LSTM(2, 16).npu(), [torch.zeros(1, 3, 16, device="npu")] * 2
    data, sizes, *_ = pack_padded_sequence(torch.ones(6, 3, 2).npu(), [6, 5, 3])
    assert (data.shape, sizes.tolist()) == ((18, 2), [3, 3, 3, 2, 2, 1])
    outputs = [
        torch.lstm(data, s, state, list(lstm.parameters()), True, 1, 0.0, False, False)[0]
        for s in (sizes, sizes.npu())
    ]
    assert [y.shape for y in outputs] == [(18, 16), (6, 3, 16)]


@pytest.mark.slow
@pytest.mark.chips("950")
def test_the_950s_coalesced_split():
    (case,) = [case for case in figures("philox_ascend") if "published" in case]
    generator = torch.Generator("npu").manual_seed(42).set_offset(80)
    x = getattr(torch.empty(case["shape"], device="npu"), f"{case['distribution']}_")(
        *case["params"].values(), generator=generator
    )
    for at, printed in zip(*case["published"].values(), strict=True):
        assert x.view(-1)[at].item() == pytest.approx(printed, rel=5e-6)


def test_resize_from_ncdhw_and_masked_select_into_it():
    x, five = torch.arange(1, 26.0).view(1, 1, 1, 1, 5, 5).npu(), torch.zeros((1,) * 5, device="npu")
    out = five.view(-1)
    torch.masked_select(x, torch.tensor([True, False, True, False, True]).npu(), out=out)
    assert (get_npu_format(out), out.shape, torch_npu.get_storage_size(five)) == (Format.NCDHW, (15,), 25)
    assert (out[:4].tolist(), five.item()) == ([1, 3, 5, 6], 1)
    assert five.resize_(30)[25:].isnan().all()


def test_empty_likes_strides():
    t = torch.zeros(16, 32).npu().T
    assert torch.empty_like(t).stride() == (1, 32)
    assert torch.empty_like(t, memory_format=torch.contiguous_format).stride() == (16, 1)


def test_stack():
    x = torch.arange(24.0).view(1, 2, 3, 4)
    plain, tiled = torch.stack([x.npu()] * 2, -1), torch.stack([npu_format_cast(x.npu(), 3), x.npu()], -1)
    assert (get_npu_format(plain), get_npu_format(tiled)) == (Format.NCDHW, Format.ND)
    assert torch.equal(tiled.cpu(), torch.stack([x, x], -1))


X = torch.ones(4, 4)


def cpu_packed_batch():
    torch.nn.LSTM(2, 2).npu()(pack_padded_sequence(torch.ones(3, 2, 2), [3, 1]).to("npu"))


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda: X.npu() + X, "same device"),
        (lambda: torch.cat([X.npu(), X]), "same device"),
        (lambda: torch.zeros(()).add_(X.npu().sum()), "same device"),
        (cpu_packed_batch, "packed on the CPU"),
        (lambda: X.npu().T.clone().view(-1), "view size is not compatible"),
        (lambda: X.to("npu:1"), "one npu device"),
        (lambda: X[None, None].npu().to(memory_format=torch.channels_last, copy=True), "contiguous_format"),
        (lambda: X.npu().to_sparse(), "sparse"),
        (lambda: npu_format_cast(X, 29), "npu device"),
        (lambda: npu_format_cast(X.npu(), 7), "unknown format"),
        (lambda: npu_format_cast(X.byte().npu(), 29, input_dtype=torch_npu.float4_e2m1fn_x2), "four bits"),
        (lambda: npu_format_cast(X.npu(), 29).untyped_storage().resize_(4), "tiled storage"),
        (lambda: torch.nn.GRU(4, 2).npu()(pack_padded_sequence(X[:, None].npu(), [4])), "only the LSTM"),
        (lambda: torch.nn.LSTM(4, 3, proj_size=2).npu()(X.npu()), "proj_size"),
        (lambda: torch.rand(2, device="npu", generator=torch.Generator()), "device type for generator"),
        (lambda: torch_npu.npu_roi_align(X), "not modelled"),
        (lambda: torch.npu.NPUGraph(), "not modelled"),
    ],
)
def test_failures_show(program, message):
    with pytest.raises(RuntimeError, match=message):
        program()


def test_the_devices_quirks_are_followed_with_a_warning():
    x = torch.arange(1, 9.0).view(4, 2).npu()
    with (
        pytest.warns(UserWarning, match="ignores padding_value"),
        pytest.warns(UserWarning, match="ignores total_length"),
    ):
        padded, lengths = pad_packed_sequence(
            pack_padded_sequence(x, [3, 1]), padding_value=-1, total_length=4
        )
    assert (padded.tolist(), lengths.tolist()) == (x[:3].tolist(), [3, 1])
    with pytest.warns(UserWarning, match="float64") as caught:
        assert x.double().dtype == torch.float32
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="allow_internal_format"):
        assert get_npu_format(npu_format_cast(x, 3)) == Format.ND
    with pytest.warns(UserWarning, match="a guess"):
        get_npu_format(npu_format_cast(x, 29) + 1)
    with pytest.warns(UserWarning, match="another element width"):
        npu_format_cast(x.view(torch.int8), 29)


def test_what_is_computed_from_a_guess_is_a_guess():
    guess = npu_format_cast(X.npu(), 29).sin()
    with pytest.warns(UserWarning, match="a guess"):
        get_npu_format(guess.cos())


@pytest.mark.chips("950")
def test_the_950_has_its_own_casts():
    tiled = npu_format_cast(torch.ones(32, 32).npu(), 29)
    assert (get_npu_format(tiled), torch.npu.get_device_name()[:9]) == (Format.FRACTAL_NZ_C0_16, "Ascend950")
    with pytest.raises(RuntimeError, match=r"torch_npu\.npu_format_cast"):
        tiled.clone()


@pytest.mark.chips("310P")
def test_patch_tiled_weights():
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1), torch.nn.BatchNorm2d(4)).eval()
    expected = model(x := torch.ones(1, 3, 2, 2))
    assert [get_npu_format(part.weight) for part in model.npu()] == [Format.FRACTAL_Z, Format.NC1HWC0]
    torch.testing.assert_close(model(x.npu()).cpu(), expected)
