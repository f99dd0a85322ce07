"""Settings shared by the tests and the doctests."""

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


@pytest.fixture(autouse=True)
def _doctest_names(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        if any("torch" in example.source for example in request.node.dtest.examples):
            pytest.importorskip("torch")
        doctest_namespace.update(
            jax=jax, jnp=jnp, np=np, npu=npu, tmp_path=request.getfixturevalue("tmp_path")
        )
