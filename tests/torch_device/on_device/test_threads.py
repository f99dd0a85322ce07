"""What the device promises to threads."""

import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import torch
from torch_npu import npu_format_cast

from jaxnpu._src.torch_device.turns import TURN

THREADS = 4


@pytest.fixture(autouse=True)
def _switch_often():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def in_threads(work):
    """The result of `work` for each thread's number."""
    with ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(work, range(THREADS)))


@pytest.mark.parametrize("rows", [THREADS, 200], ids=["a large share", "a small share"])
def test_no_write_is_lost(rows):
    t = npu_format_cast(torch.zeros(rows + 1, 20, device="npu"), 29)

    def count(thread):
        for _ in range(100):
            t[thread].add_(1)
            t[-1].add_(1)

    in_threads(count)
    assert t[:THREADS].unique().tolist() == [100]
    assert t[-1].unique().tolist() == [100 * THREADS]


@pytest.mark.chips("910B", "950")
@pytest.mark.filterwarnings("ignore:the values of")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["known", "not known"])
def test_threads_share_out_the_draws_that_one_would_make(dtype):
    def draw(count):
        return [tuple(torch.rand(8, dtype=dtype, device="npu").tolist()) for _ in range(count)]

    torch.manual_seed(0)
    alone = draw(50 * THREADS)
    after = torch.npu.get_rng_state()
    torch.manual_seed(0)
    shared = [values for part in in_threads(lambda _: draw(50)) for values in part]
    assert sorted(shared) == sorted(set(alone))
    assert torch.equal(torch.npu.get_rng_state(), after)


def test_a_generator_is_not_set_in_the_middle_of_another_threads_draw():
    seeded, moved, restored = generators = [torch.Generator("npu").manual_seed(1) for _ in range(3)]
    state = torch.Generator("npu").manual_seed(3).set_offset(4).get_state()

    def states():
        return [(generator.initial_seed(), generator.get_offset()) for generator in generators]

    with ThreadPoolExecutor(3) as threads, TURN:  # as a draw holds it
        calls = [(seeded.manual_seed, 2), (moved.set_offset, 8), (restored.set_state, state)]
        wait([threads.submit(*call) for call in calls], timeout=0.1)  # a chance to jump the queue
        assert states() == [(1, 0)] * 3
    assert states() == [(2, 0), (1, 8), (3, 4)]


@pytest.mark.filterwarnings("ignore:the values of")
def test_draws_that_are_not_known_leave_the_cpus_generator_to_other_threads():
    x = torch.ones(1, 4, 4, dtype=torch.float64, device="npu")

    def draw(thread):
        if thread == 0:
            return [torch.rand(()).item() for _ in range(3000)]
        for _ in range(30):
            torch.poisson(x)
            torch.nn.functional.dropout(x)
            torch.nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
        return None

    torch.manual_seed(0)
    alone = draw(0)
    torch.manual_seed(0)
    assert in_threads(draw)[0] == alone


def test_a_block_gives_back_the_stream_that_it_found():
    outer = torch.npu.Stream()
    with torch.npu.stream(outer):
        with torch.npu.stream(torch.npu.Stream()):
            assert torch.npu.current_stream() is not outer
        assert torch.npu.current_stream() is outer
    assert torch.npu.current_stream() is torch.npu.default_stream()


def test_each_thread_trains_and_has_a_stream_of_its_own():
    weight = npu_format_cast(torch.ones(3, 20, device="npu"), 29).requires_grad_()
    before = torch.npu.memory_allocated()

    def train(thread):
        with torch.npu.stream(stream := torch.npu.Stream()):
            for _ in range(20):
                (weight * thread).sum().backward()
            return torch.npu.current_stream() is stream

    assert all(in_threads(train))
    assert weight.grad.unique().tolist() == [20 * sum(range(THREADS))]
    weight.grad = None
    assert torch.npu.memory_allocated() == before
