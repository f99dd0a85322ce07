"""Makes a site of pages that are written to be read in the repository."""

import importlib
import re
from pathlib import Path
from typing import Any

import griffe
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent


def on_files(files: Files, config: Any) -> Files:
    for name, source in (("index.md", "README.md"), ("contributing.md", "CONTRIBUTING.md")):
        text = re.sub(r"\]\((?!docs/|CONTRIBUTING)", "](../", (ROOT / source).read_text())
        text = text.replace("](docs/", "](").replace("](CONTRIBUTING.md", "](contributing.md")
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """A link to a file outside the site becomes its path, and each module of the reference gets its names."""
    if page.file.src_uri == "api.md":
        return re.sub(
            r"^## (\S+)\n\n.*\n", lambda found: found[0] + _entries(found[1]), markdown, flags=re.MULTILINE
        )
    return re.sub(r"\[([^]]+)\]\(\.\./([^)]+)\)", r"\1 (`\2`)", markdown)


def _entries(module_name: str) -> str:
    module, prefix = importlib.import_module(module_name), module_name.replace("jaxnpu", "npu", 1)
    return "".join(
        f"\n::: {getattr(module, name).__module__}.{name}\n"
        f"    options: {{heading: {prefix}.{name}, toc_label: {name}}}\n"
        for name in module.__all__
    )


class FencedExamples(griffe.Extension):
    """The docstrings end in bare doctests, which Markdown would take for quotations."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring and (start := obj.docstring.value.find("\n>>> ")) >= 0:
            text = obj.docstring.value
            obj.docstring.value = f"{text[:start]}\n```pycon{text[start:]}\n```"
