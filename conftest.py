"""Settings shared by the tests and the doctests."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import jaxnpu as npu

jax.config.update("jax_num_cpu_devices", 4)  # for the sharding tests
jax.config.update("jax_numpy_rank_promotion", "raise")

collect_ignore = ["jaxnpu/_src/torch_device"]  # it has no examples, and imports PyTorch

# Seeded, and with no deadline, since an example's first run includes its compilation.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.differing_executors],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick-compiler", action="store_true", help="have XLA compile fast, and not well")


def pytest_configure(config):
    """Most programs of the tests run once, on a few elements, so polishing their machine code is wasted.

    XLA's own rewrites stay on: those that drop a rounding, fuse steps or write in place.
    """
    if not config.getoption("quick_compiler"):
        return
    jax.config.update("jax_disable_most_optimizations", True)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # for the processes that tests start
    if jax.__version_info__ < (0, 11):  # XLA aborts on a flag that it no longer has
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_use_fusion_emitters=false"


def pytest_runtest_setup(item):
    if item.get_closest_marker("usual_compiler") and item.config.getoption("quick_compiler"):
        pytest.skip("make test-slow runs it, with the usual compiler")


@pytest.fixture(autouse=True)
def _doctest_names(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        if any("torch" in example.source for example in request.node.dtest.examples):
            pytest.importorskip("torch")
        doctest_namespace.update(
            jax=jax, jnp=jnp, np=np, npu=npu, tmp_path=request.getfixturevalue("tmp_path")
        )
