"""The bytes behind `data_ptr`, and what shares, grows, copies and saves them."""

import copy
import ctypes
import pickle

import numpy as np
import pytest
import torch
import torch_npu
from torch._subclasses import FakeTensorMode
from torch.utils._mode_utils import no_dispatch
from torch_npu import Format, get_npu_format, npu_format_cast

import jaxnpu as npu
from tests.support import digest, figures, labels, nz_by_formula

X = torch.from_numpy(labels((5, 20)))
# What a cast of int32 can make: a tensor's format, from its own axes, with either C0 of a four-byte type.
CASES = [
    case
    for case in figures("layouts")
    if case["format"] in ("FRACTAL_NZ", "NC1HWC0", "FRACTAL_Z", "NDC1HWC0", "FRACTAL_Z_3D")
    and case.get("axes") in (None, "NCHW", "NCDHW", "ND" if case["format"] == "FRACTAL_NZ" else None)
    and case.get("groups", 1) == 1
    and case["c0"] in (8, 16)
    and len(case["shape"]) > 1
]


def stored(t, dtype=np.float32):
    return np.frombuffer(
        ctypes.string_at(t.untyped_storage().data_ptr(), t.untyped_storage().nbytes()), dtype
    )


def tiled(x=X):
    return npu_format_cast(x.npu(), Format.FRACTAL_NZ)


@pytest.mark.usefixtures("internal_formats")
def test_the_bytes_are_upstreams_also_after_writes_through_views():
    assert len(CASES) > 20
    for case in CASES:
        x = torch.from_numpy(labels(case["shape"], np.int32))
        options = {"customize_dtype": torch.int32} if case["c0"] == 8 else {}
        cast, written = (
            npu_format_cast(start.npu(), Format[case["format"]], **options) for start in (x, 0 * x)
        )
        written[..., ::2] = x[..., ::2].npu()
        written.transpose(0, -1)[1::2].add_(x.transpose(0, -1)[1::2].npu())
        assert digest(stored(cast)) == digest(stored(written)) == case["sha256"], case


def test_a_write_by_pointer_is_seen_and_64_bits_are_exact():
    t = tiled()
    ctypes.c_float.from_address(t.data_ptr() + 4 * 256).value = -1
    assert t[0, 16].item() == -1
    assert (torch.tensor([2**62 + 1]).npu() + 2).item() == 2**62 + 3


@pytest.mark.usefixtures("internal_formats")
@pytest.mark.parametrize("format", [Format.FRACTAL_NZ, Format.NC1HWC0, Format.FRACTAL_Z])
def test_results_outlive_the_scratch_that_their_inputs_were_untiled_in(format):
    x, y = torch.randn(2, 16, 32, 16, 32, generator=torch.Generator().manual_seed(0))
    a, b = (npu_format_cast(values.npu(), format) for values in (x, y))
    assert get_npu_format(a) == format
    results = [a - b, a[3:, 1] * a[:-3, 2], torch.ops.aten.lift_fresh_copy(a), -b]
    for result, expected in zip(results, [x - y, x[3:, 1] * x[:-3, 2], x, -y], strict=True):
        assert torch.equal(result.cpu(), expected)


def test_a_view_in_another_type_reads_the_logical_bytes():
    t = tiled()
    assert torch.equal(t.view(torch.int16).cpu(), X.view(torch.int16))
    assert torch.equal(t.view(torch.int16)[1:].clone().cpu(), X.view(torch.int16)[1:])


def test_a_relabel_reaches_every_view_and_a_cast_in_place_only_one():
    t = X.npu()
    view = t[1:]
    assert npu_format_cast(t, Format.NCHW) is t
    assert get_npu_format(view) == Format.NCHW
    with pytest.warns(UserWarning, match="only that tensor"):
        torch_npu.npu_format_cast_(t, Format.FRACTAL_NZ)
    assert (get_npu_format(t), get_npu_format(view)) == (Format.FRACTAL_NZ, Format.NCHW)


@pytest.mark.filterwarnings("ignore:An output with one or more")
@pytest.mark.parametrize(
    "make", [lambda: X[:0].npu(), lambda: X[:1].npu(), lambda: tiled(X[:2]), lambda: tiled(X.T)]
)
def test_out_is_resized(make):
    out = make()
    assert torch.add(X.T.contiguous().npu().T, 1, out=out) is out
    assert (out.stride(), out.tolist(), stored(out)[:100].tolist()) == (
        (20, 1),
        (X + 1).tolist(),
        (X + 1).ravel().tolist(),
    )


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_keeps_formats_and_sharing(zipped, tmp_path):
    t = tiled()
    torch.save({"t": t, "row": t[2]}, path := tmp_path / "t.pt", _use_new_zipfile_serialization=zipped)
    loaded = torch.load(path)
    loaded["row"].zero_()
    expected = X.clone().index_fill_(0, torch.tensor(2), 0)
    assert np.array_equal(stored(loaded["t"]), nz_by_formula(expected.numpy(), 16).ravel())
    assert torch.equal(torch.load(path, map_location="cpu")["t"], X)
    assert not zipped or np.array_equal(npu.load(path)["t"].data, nz_by_formula(X.numpy(), 16))


def test_the_clone_of_a_storage_keeps_its_format():
    storage = tiled().untyped_storage().clone()
    same = torch.empty(0, device="npu").set_(storage, 0, X.shape, X.stride())
    assert get_npu_format(same) == Format.FRACTAL_NZ
    assert torch.equal(same.cpu(), X)


def test_copies_of_objects_keep_the_tiles():
    for same in (copy.deepcopy(tiled()), pickle.loads(pickle.dumps(tiled()))):
        assert np.array_equal(stored(same), nz_by_formula(X.numpy(), 16).ravel())


@pytest.mark.parametrize(
    "view", [lambda t: t, lambda t: t.T[3:], lambda t: t.view(torch.int16), torch.nn.Parameter]
)
@pytest.mark.parametrize("make", [tiled, X.npu], ids=["tiled", "plain"])
def test_a_shallow_copy_shares_the_storage_and_leaves_it_alone(make, view):
    t = make()
    before = stored(t).copy(), get_npu_format(t), torch_npu.get_storage_size(t)
    same = copy.copy(view(t))
    assert np.array_equal(stored(t), before[0])
    assert (get_npu_format(t), torch_npu.get_storage_size(t)) == before[1:]
    assert same.data_ptr() == view(t).data_ptr()
    assert torch.equal(same.cpu(), view(X))


@pytest.mark.parametrize(
    "update",
    [
        lambda x, *statistics: torch.batch_norm_update_stats(x, *statistics, 0.5),
        lambda x, *statistics: torch.native_batch_norm(x, None, None, *statistics, True, 0.5, 1e-5),
        lambda x, *statistics: torch.nn.functional.batch_norm(x, *statistics, training=True),
        lambda x, *statistics: torch.nn.functional.instance_norm(x, *statistics),
    ],
)
@pytest.mark.usefixtures("internal_formats")
def test_writes_that_no_schema_declares_reach_tiled_statistics(update):
    x = X.view(2, 5, 10)
    expected = [torch.zeros(5), torch.ones(5)]
    statistics = [npu_format_cast(each.npu(), Format.NC1HWC0) for each in expected]
    assert get_npu_format(statistics[0]) == Format.NC1HWC0
    update(x, *expected)
    update(x.npu(), *statistics)
    assert expected[0].all()
    torch.testing.assert_close([each.cpu() for each in statistics], expected)


def test_memory_is_counted_and_freed():
    before, t = torch.npu.memory_allocated(), tiled()
    assert torch.npu.memory_allocated() - before == 2048
    del t
    assert torch.npu.memory_allocated() == before


def test_conjugates_pinning_and_printing():
    z = torch.complex(X, -X)
    assert torch.equal(z.npu().conj().cpu(), z.conj())
    assert (torch.ones(2, pin_memory=True).is_pinned(), X.pin_memory().is_pinned(), X.is_pinned()) == (
        True,
        True,
        False,
    )
    assert repr(tiled()[0, :2]) == "tensor([1., 2.], device='npu:0')"


def test_each_operator_reads_the_view_and_the_memory_that_a_tensor_has_by_then():
    def steps(t):
        square = t.neg()
        yield square + square.T
        yield square[0] + square[1]
        yield square.view(torch.int32) + 0
        yield square.t_() + 0
        square.resize_(3, 2)[2] = 7
        yield square[0] + square[2]
        yield torch.neg(t.repeat(9, 1), out=square.resize_(0)) + 0

    x = torch.arange(4.0).view(2, 2)
    assert [y.tolist() for y in steps(x.npu())] == [y.tolist() for y in steps(x)]


def test_a_real_tensor_is_made_like_a_fake_one():
    """PyTorch does this to run an operator that has no rule for fake tensors."""
    fake = FakeTensorMode().from_tensor(torch.ones(2, 3).npu().T)
    with no_dispatch():
        zeros = torch.zeros_like(fake, device="npu")
    assert (zeros.stride(), zeros.tolist()) == ((1, 3), [[0, 0]] * 3)
