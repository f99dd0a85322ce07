"""Writes docs/api.md from the docstrings, the README's picture and the notebooks' outputs."""

import enum
import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MODULES = (
    "jaxnpu",
    "jaxnpu.tree",
    "jaxnpu.rnn",
    "jaxnpu.random",
    "jaxnpu.quant",
    "jaxnpu.torch_device",
    "jaxnpu.plot",
    "jaxnpu.testing",
)


class _Shown(str):
    __repr__ = str.__str__


def _signature(value: Any) -> str:
    """Without annotations, and with types by name, so that it reads the same under any Python and JAX."""
    if isinstance(value, property | enum.EnumType) or value.__name__ == "NpuTensor":
        return ""
    parameters = [
        p.replace(
            annotation=p.empty,
            default=_Shown(p.default.__name__) if hasattr(p.default, "dtype") else p.default,
        )
        for name, p in inspect.signature(value).parameters.items()
        if name != "self"
    ]
    return str(inspect.Signature(parameters))


def public(module_name: str) -> Iterator[tuple[str, Any]]:
    """Each public function, class, method and property, under its name and signature."""
    module = importlib.import_module(module_name)
    for name in module.__all__:
        value = getattr(module, name)
        yield name + _signature(value), value
        for member, inner in inspect.getmembers(value) if inspect.isclass(value) else ():
            function = inner.fget if isinstance(inner, property) else inner
            if (
                inspect.isfunction(function)
                and function.__module__.startswith("jaxnpu")
                and not member.startswith(("_", "tree_"))
            ):
                yield f"{name}.{member}{_signature(inner)}", inner


def _markdown(docstring: str) -> Iterator[str]:
    for paragraph in docstring.split("\n\n"):
        if paragraph.startswith(">>>"):
            yield f"```pycon\n{paragraph}\n```"
        elif paragraph.startswith(("Args:", "Attributes:", "Raises:")):
            title, _, items = paragraph.partition("\n")
            yield f"{title}\n\n" + re.sub(r"^  (\*?\w[\w, ]*):", r"- `\1`:", items, flags=re.MULTILINE)
        else:
            yield paragraph


def reference() -> str:
    parts = ["# API reference", "Generated from the docstrings by `make docs`. `npu` is `jaxnpu`."]
    for module in MODULES:
        parts.append(f"## {module}")
        for name, value in public(module):
            parts += [
                f"{'####' if '.' in name.partition('(')[0] else '###'} `{name}`",
                *_markdown(inspect.getdoc(value)),
            ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    import nbclient
    import nbformat

    import jaxnpu as npu

    docs = Path(__file__).parent
    (docs / "api.md").write_text(reference())
    npu.plot.layout(npu.zeros((20, 40), "float16", format="NZ")).savefig(docs / "layout.png")
    for path in sorted(docs.with_name("notebooks").glob("*.ipynb")):
        nbformat.write(nbclient.execute(nbformat.read(path, as_version=4), record_timing=False), path)
