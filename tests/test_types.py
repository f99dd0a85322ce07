"""What a user's type checker sees."""

import pytest

from tests.support import ROOT


@pytest.mark.slow
def test_a_users_program(tmp_path, monkeypatch):
    mypy = pytest.importorskip("mypy.api")
    monkeypatch.chdir(ROOT)
    report, errors, status = mypy.run(["--cache-dir", str(tmp_path), "tests/typed_program.py"])
    assert status == 0, report + errors
