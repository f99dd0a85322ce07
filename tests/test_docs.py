"""Runs the examples of the README and of docs/, a page at a time, and the notebooks.

`python` blocks must not raise, and `pycon` and `console` blocks must print what they show. A block with
a title is a file. `sh` blocks hold make and pip commands, which CI and test_install.py run.
"""

import doctest
import io
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import jaxnpu as npu
from tests.support import ROOT, call_main

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def output_of(program, arguments):
    """Both streams of a command. Only those that install the device need a process of their own."""
    if program == "jaxnpu" and arguments[0] != "run":
        both = io.StringIO()
        call_main(arguments, stdout=both, stderr=both)
        return both.getvalue()
    command = [Path(sys.executable).with_name(program), *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_and_links(page, tmp_path, monkeypatch):
    text, names = page.read_text(), {}
    for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", text):
        assert (page.parent / target).exists(), target
    if re.search(r"import [\w, ]*\btorch\b", text):
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    for language, title, code in re.findall(r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```', text, re.M | re.S):
        if title:
            Path(title).write_text(code)
        elif language == "python":
            exec(code, names)
        elif language == "pycon":
            examples = doctest.DocTestParser().get_doctest(code, names, page.name, None, 0)
            assert not doctest.DocTestRunner(optionflags=FLAGS).run(examples, clear_globs=False).failed
            names |= examples.globs
        elif language == "console":
            for program, line, shown in re.findall(r"^\$ (\w+) (.*)\n((?:[^$].*\n)*)", code, re.MULTILINE):
                printed = output_of(program, shlex.split(line))
                assert doctest.OutputChecker().check_output(shown, printed, FLAGS), printed
        else:
            assert language == "sh"


def test_the_table_of_fused_operators_has_each_once():
    page = (ROOT / "docs/operators.md").read_text()
    first_column = " ".join(re.findall(r"^\| (`.*?) \|", page, re.MULTILINE))
    assert sorted(re.findall(r"`(\w+)`", first_column)) == sorted(npu.ops.__all__)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebook(path, tmp_path):
    import nbclient
    import nbformat

    def pictures(notebook):
        return sum(
            "image/png" in output.get("data", {})
            for cell in notebook.cells
            for output in cell.get("outputs", [])
        )

    notebook = nbformat.read(path, as_version=4)
    stored = pictures(notebook)
    assert pictures(nbclient.execute(notebook, cwd=tmp_path, timeout=600)) == stored > 0
