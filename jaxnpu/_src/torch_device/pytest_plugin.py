"""`pytest --npu-chip NAME`. Without that flag it does nothing, and imports nothing more."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("jaxnpu")
    group.addoption("--npu-chip", metavar="NAME", help="Give PyTorch an npu device that models this chip.")
    group.addoption("--npu-strict", action="store_true", help="Raise where an operator is not modelled.")
    group.addoption(
        "--npu-refusals",
        choices=("warn", "error", "ignore"),
        help="What a call that the card would refuse does. By default it warns.",
    )
    group.addoption("--npu-memory", metavar="SIZE", help="The capacity of each device, such as 8GiB.")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Before any conftest, since those import torch_npu."""
    options = early_config.known_args_namespace
    if options.npu_chip is None:
        for name in ("strict", "refusals", "memory"):
            if getattr(options, f"npu_{name}"):
                raise pytest.UsageError(f"--npu-{name} needs --npu-chip")
        return
    from jaxnpu._src.torch_device.install import install

    try:
        install(
            options.npu_chip,
            strict=options.npu_strict,
            refusals=options.npu_refusals or "warn",
            memory=options.npu_memory,
        )
    except (ValueError, ImportError, RuntimeError) as error:
        raise pytest.UsageError(f"--npu-chip: {error}") from None


def pytest_collection_finish(session: pytest.Session) -> None:
    if session.config.getoption("npu_chip") is None:
        return
    from jaxnpu._src.torch_device.standin.modules import is_intact

    if not is_intact():
        raise pytest.UsageError(
            "a conftest or a test module has replaced torch_npu or torch.npu with a mock, so --npu-chip "
            "would test nothing; remove that mock"
        )
