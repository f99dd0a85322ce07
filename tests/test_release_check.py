"""The check that runs the last release's tests."""

from tools.release_check import Outcomes, problems, without_private

MODULE = """\
import jaxnpu
from jaxnpu._src.core import storage as inner
SIZE = inner.SIZE
def test_public():
    assert jaxnpu.ones(1)._repr_html_()
@mark(SIZE)
def test_by_a_constant(): ...
def test_by_a_fixture(patched): ...
def test_by_an_attribute():
    jaxnpu.ones(1)._placement
def patched():
    patch("jaxnpu._src.io")
"""


def test_only_what_is_public_stays_on_its_own_lines():
    public, names = without_private(MODULE)
    kept = {number: line for number, line in enumerate(public.split("\n")) if line}
    assert kept == {number: MODULE.split("\n")[number] for number in (0, 3, 4)}
    assert {"test_by_a_constant", "test_by_a_fixture", "test_by_an_attribute"} < names


def test_each_failure_needs_its_line_in_the_manual():
    outcomes = Outcomes()
    assert problems(outcomes, {}, "") == ["no test ran"]
    outcomes.ran = {"passes", "fails"}
    outcomes.failed = {"fails"}
    assert problems(outcomes, {"fails": "now halves"}, "| `multiply` now halves |") == []
    of_cases = Outcomes()
    of_cases.ran = {"some[0]", "some[1]"}
    of_cases.failed = {"some[1]"}
    assert problems(of_cases, {"some": "halves"}, "halves") == []
    assert problems(outcomes, {}, "") == ["fails fails, and is not listed as corrected"]
    assert problems(outcomes, {"fails": "now halves", "passes": "other"}, "other") == [
        "docs/upgrading.md does not say 'now halves', for fails",
        "passes is listed as corrected, but passes",
    ]
