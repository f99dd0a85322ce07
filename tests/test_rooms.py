"""The rules between the rooms that import-linter cannot see."""

import ast
import re

from tests.support import ROOT

SOURCE = ROOT / "jaxnpu/_src"
USES_PYTORCHS = re.compile(r"torch_device/((\w+/)?internals|patches/\w+)\.py")
OF_NAMED_TUPLES = {"_replace", "_asdict", "_make", "_fields"}


def test_no_room_uses_anothers_underscored_names():
    for room in SOURCE.iterdir():
        files = [room] if room.suffix == ".py" else room.rglob("*.py")
        texts = [file.read_text() for file in files if not USES_PYTORCHS.search(file.as_posix())]
        own = set(re.findall(r"(?:def |self\.|^\s+)(_\w+)", "\n".join(texts), re.MULTILINE))
        nodes = [node for text in texts for node in ast.walk(ast.parse(text))]
        used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        assert not {name for name in used if re.match("_[a-z]", name)} - own - OF_NAMED_TUPLES, room.name
        assert not [node.name for node in nodes if isinstance(node, ast.alias) and node.name[0] == "_"]


def test_no_import_hides_behind_sys_modules():
    assert not [file.name for file in SOURCE.rglob("*.py") if "sys.modules" in file.read_text()]


def test_only_the_optional_rule_for_checkify_names_jaxs_private_modules():
    private = re.compile(r"\bjax\._src\b|\bfrom jax import .*\b_src\b")
    files = [file for file in SOURCE.parent.rglob("*.py") if private.search(file.read_text())]
    assert files == [SOURCE / "rnn/reporting.py"]


def test_the_package_names_no_library_that_runs_on_the_device():
    named = re.compile(r"vllm|\btransformers\b", re.IGNORECASE)
    assert not [file.name for file in SOURCE.parent.rglob("*.py") if named.search(file.read_text())]
