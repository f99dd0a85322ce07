"""A test that takes `rank` runs in two processes, and one that takes `rank_of_three` in three.

They are the ranks of a job on HCCL. A test that also takes `store_file` makes its job itself.
"""

import inspect

import pytest

from tests.torch_device.hccl.ranks import Ranks

SIZES = {"rank": 2, "rank_of_three": 3}


@pytest.fixture(scope="session")
def ranks():
    started = Ranks()
    yield started
    started.stop()


@pytest.fixture
def store_file(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def rank(ranks, store_file):
    """Each process gets its own number in place of this."""


@pytest.fixture
def rank_of_three(rank):
    """Each process gets its own number in place of this."""


def pytest_pyfunc_call(pyfuncitem):
    fixtures = pyfuncitem.funcargs
    arguments = {name: fixtures[name] for name in inspect.signature(pyfuncitem.function).parameters}
    name = next((name for name in SIZES if name in arguments), None)
    if name is None:
        return None
    by_rank = [arguments | {name: rank} for rank in range(SIZES[name])]
    file = None if "store_file" in arguments else fixtures["store_file"]
    outcomes = fixtures["ranks"].run(pyfuncitem.function, by_rank, file)
    if any(outcomes):
        fixtures["ranks"].stop()
        pytest.fail(
            "\n".join(f"rank {rank}: {outcome}" for rank, outcome in enumerate(outcomes)), pytrace=False
        )
    return True
