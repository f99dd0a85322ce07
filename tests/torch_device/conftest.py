def pytest_ignore_collect(collection_path, config):
    """The device cannot be removed again, so test_launchers.py runs its tests in other processes."""
    return (collection_path.name == "on_device" and not config.getoption("npu_chip", None)) or None
