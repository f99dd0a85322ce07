"""Derives jaxnpu/_src/support/derived.tsv from upstream's source.

    python -m tools.support_table UPSTREAM            # writes the file
    python -m tools.support_table UPSTREAM 'add*'     # prints some rows instead

UPSTREAM is a folder with the repositories of COMMITS, at those commits. The script needs the extra
`support-table`, and a C preprocessor named `cpp`.

Which implementations an operator has is in YAML files (registry.py). Which types it takes is not: lists are
chosen by `if`, `switch` and shared helpers, after op-plugin has perhaps cast the input. So the script runs
op-plugin's function, and the aclnn checks behind it, in an interpreter that knows only the chip and the
element type (machine.py, statements.py, expressions.py). An unknown condition takes both branches, and code
that is not understood may do anything. A type is refused only if every path fails (verdicts.py).
"""

import argparse
import fnmatch
import re
from collections.abc import Iterator
from pathlib import Path

from jaxnpu._src.support import table
from tools.support_table import registry
from tools.support_table.implementations import implementations
from tools.support_table.machine import Machine
from tools.support_table.sources import Sources, read_upstream
from tools.support_table.verdicts import cell

COMMITS = {"op-plugin": "517f2e7d", "pytorch": "9e73e708", "ops-math": "c4193324", "ops-nn": "e5c3fa93"}

HEADER = """\
# Written by tools/support_table; do not edit. facts.toml fills its gaps.
# CANN {cann}
# PyTorch {torch}
# Commits: {commits}
#
# The columns are: overload, route, data arguments, {chips}, source.
# Routes: aclnn, legacy or both are op-plugin's kernels, and with +tiles aclnn gets tiled arguments too;
#   own is a kernel of torch_npu itself; as:X is PyTorch allocating for X; composite and cpu have no kernel.
# A chip's cell is about the aclnn kernel, and has a letter for each of
#   {types}:
#   y passes the checks, n refused, c on the CPU, l handed to the legacy kernel, ? unknown.
#   A last 8 means that more axes are refused, and = repeats the cell to the left.
"""


def cann_version(upstream: Path) -> str:
    text = (upstream / "ops-nn/version.cmake").read_text()
    return re.findall(r'set_cann_package\(\S+ VERSION "(.*)"', text)[0]


def kernel_columns(kernel: registry.Kernel, sources: Sources, machines: list[Machine]) -> list[str]:
    columns = [kernel.route, " ".join(kernel.data)]
    functions = implementations(kernel, sources) if kernel.has_aclnn and kernel.data else []
    if not functions:
        return columns
    files: set[str] = set()
    previous = None
    cells = []
    for machine in machines:
        letters, deciding = cell(machine, kernel, functions)
        cells.append("=" if letters == previous else letters)
        previous = letters
        files |= deciding
    return [*columns, *cells, " ".join(sorted(files))] if files else columns


def rows(upstream: Path, patterns: list[str]) -> Iterator[str]:
    kernels = registry.plugin_kernels(upstream)
    routes = registry.other_routes(upstream, kernels)
    sources = Sources(read_upstream(upstream), cann_version(upstream))
    machines = [Machine(sources, chip) for chip in table.COVERED_CHIPS]
    for overload in sorted([*kernels, *routes]):
        if not any(fnmatch.fnmatchcase(overload, pattern) for pattern in patterns):
            continue
        if overload in kernels:
            columns = kernel_columns(kernels[overload], sources, machines)
        else:
            columns = [routes[overload]]
        yield "\t".join([overload, *columns]).rstrip() + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("upstream", type=Path)
    parser.add_argument("patterns", nargs="*")
    options = parser.parse_args()
    if options.patterns:
        print("".join(rows(options.upstream, options.patterns)), end="")
        return
    header = HEADER.format(
        cann=cann_version(options.upstream),
        torch=".".join(map(str, registry.TORCH_VERSION)),
        commits=", ".join(f"{tree} {commit}" for tree, commit in COMMITS.items()),
        chips=", ".join(table.COVERED_CHIPS),
        types=" ".join(table.TYPES),
    )
    text = header + "".join(rows(options.upstream, ["*"]))
    Path(table.__file__).with_name("derived.tsv").write_text(text)


if __name__ == "__main__":
    main()
