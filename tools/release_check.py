"""Runs the last release's tests against today's package, to show that its programs keep working.

The release's files, but for its package, are taken from git into a temporary folder. Whatever uses a private
name is blanked out there. A test that then fails must be listed in `last_release.toml`, with the line of
`docs/upgrading.md` that tells users of the change. Arguments are passed on to pytest.
"""

import ast
import contextlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PRIVATE_PACKAGE = re.compile(r"jaxnpu[./]_src")
PRIVATE_ATTRIBUTE = re.compile(r"_(?!replace$|asdict$|fields$)[a-z]\w*[^_]")  # but for a named tuple's


def extract(commit: str, folder: Path) -> None:
    """Puts the files of a commit into `folder`, without the package itself."""
    command = ["git", "archive", commit, "--", ".", ":!jaxnpu"]
    archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)


def is_private(statement: ast.stmt, private_names: Collection[str]) -> bool:
    """Whether a statement reaches the package's private parts, itself or through one of these names."""
    for node in ast.walk(statement):
        match node:
            case ast.Name(id=name) | ast.arg(arg=name) if name in private_names:  # an argument is a fixture
                return True
            case ast.Attribute(attr=name) if PRIVATE_ATTRIBUTE.fullmatch(name):
                return True
            case ast.ImportFrom(module=str(text)) | ast.alias(name=text) | ast.Constant(value=str(text)):
                if PRIVATE_PACKAGE.search(text):
                    return True
    return False


def defined_names(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return {name}
        case ast.ImportFrom(names=aliases) | ast.Import(names=aliases):
            return {alias.asname or alias.name for alias in aliases}
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def without_private(source: str) -> tuple[str, set[str]]:
    """A module with its private statements blanked out, and the names that those defined."""
    statements = ast.parse(source).body
    names: set[str] = set()
    while True:  # a helper may be defined below the test that uses it
        private = [statement for statement in statements if is_private(statement, names)]
        found = {name for statement in private for name in defined_names(statement)}
        if found == names:
            break
        names = found
    lines = source.split("\n")
    for statement in private:
        first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
        for number in range(first, (statement.end_lineno or first) + 1):
            lines[number - 1] = ""
    return "\n".join(lines), names


class Outcomes:
    """A pytest plugin that keeps the ids of the tests that ran, and of what failed."""

    def __init__(self) -> None:
        self.ran: set[str] = set()
        self.failed: set[str] = set()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.skipped and report.when == "call":
            self.ran.add(report.nodeid)
        if report.failed:
            self.failed.add(report.nodeid)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.failed.add(report.nodeid)


def problems(outcomes: Outcomes, corrected: Mapping[str, str], upgrading: str) -> list[str]:
    """What stands against a release. `corrected` has a quotation from `upgrading` for each test's id.

    An id without its parameters stands for all cases of that test.
    """

    def as_listed(test: str) -> str:
        function, _, _ = test.partition("[")
        return function if function in corrected else test

    failed = set(map(as_listed, outcomes.failed))
    found = [f"{test} fails, and is not listed as corrected" for test in failed - corrected.keys()]
    passed = set(map(as_listed, outcomes.ran)) - failed
    found += [f"{test} is listed as corrected, but passes" for test in passed & corrected.keys()]
    found += [
        f"docs/upgrading.md does not say {line!r}, for {test}"
        for test, line in corrected.items()
        if not line or line not in upgrading
    ]
    if not outcomes.ran:
        found.append("no test ran")
    return sorted(found)


def main(arguments: list[str]) -> int:
    release = tomllib.loads((ROOT / "tools/last_release.toml").read_text())
    outcomes = Outcomes()
    left_out = 0
    with tempfile.TemporaryDirectory() as folder:
        extract(release["commit"], Path(folder))
        for file in Path(folder, "tests").rglob("test_*.py"):  # their helpers must stay whole to be imported
            public, names = without_private(file.read_text())
            file.write_text(public)
            left_out += sum(name.startswith("test_") for name in names)
        no_promise = [f"--deselect={test}" for test in release["no_promise"]]
        # The device's tests run inside one test, in a process of their own. To list that one as corrected
        # would hide every other failure there, so the corrected ones are left out of that process instead.
        on_device = [f"--deselect={test}" for test in release["corrected"] if "/on_device/" in test]
        os.environ["PYTEST_ADDOPTS"] = shlex.join(on_device)
        with contextlib.chdir(folder):
            status = pytest.main(["tests", *no_promise, *arguments], plugins=[outcomes])

    found = problems(outcomes, release["corrected"], (ROOT / "docs/upgrading.md").read_text())
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        found.append(f"pytest stopped with status {status}")
    print(f"{len(outcomes.ran)} cases of {release['version']} ran; {left_out} tests use private names")
    print("\n".join(found) or f"{len(outcomes.failed)} fail, each on a result that was corrected on purpose")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
