import pytest


def pytest_collection_modifyitems(config, items):
    """A test runs on the 910B, unless it is marked for other chips."""
    for item in list(items):
        marked = item.get_closest_marker("chips")
        if "on_device" in item.path.parts and config.getoption("npu_chip") not in (
            marked.args if marked else ["910B"]
        ):
            items.remove(item)


@pytest.fixture
def internal_formats():
    import torch

    torch.npu.config.allow_internal_format = True
    yield
    torch.npu.config.allow_internal_format = False


@pytest.fixture
def reinstall(request):
    """A function that takes `install`'s settings. They are undone after the test, as is `jit_compile`."""
    import torch

    from jaxnpu.torch_device import install

    chip = request.config.getoption("npu_chip")
    compiles = not torch.npu.is_jit_compile_false()
    yield lambda **settings: install(chip, **settings)
    install(chip)
    torch.npu.set_compile_mode(jit_compile=compiles)
