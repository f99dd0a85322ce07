"""Upstream's files, and which definition a name in one of them means."""

import functools
import os.path
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath

from tools.support_table.cpp import File, Function, Node, included_names

_CANN_TREES = ("ops-math", "ops-nn")
_NOT_SHIPPED = {"experimental", "tests", "examples", "op_kernel", "stub"}
_PLUGIN = "op-plugin/op_plugin"
_PLUGIN_HELPERS = ("OpUtils.cpp", "KernelNpuOutputDtype.cpp", "KernelNpuNewParams.cpp")
# torch_npu and CANN each number the chips, with different spellings and in different orders.
_CHIP_ENUMS = (
    "pytorch/torch_npu/csrc/core/npu/NpuVariables.h",
    "ops-nn/tests/ut/op_api/stub/opdev/platform.h",
)
_ENTRANCE = "GetWorkspaceSize"


def read_upstream(root: Path) -> dict[str, str]:
    """Reads the files that may matter, by their paths from `root`."""
    paths = [root / path for path in _CHIP_ENUMS]
    paths += [root / _PLUGIN / "utils" / name for name in _PLUGIN_HELPERS]
    paths += (root / _PLUGIN).glob("**/opapi/*.cpp")
    for tree in _CANN_TREES:
        for path in (root / tree).rglob("*"):
            folders = set(path.relative_to(root).parts)
            is_api = bool(folders & {"op_api", "common"}) or path.name.startswith("aclnn")
            if is_api and path.suffix in (".h", ".cpp") and not folders & _NOT_SHIPPED:
                paths.append(path)
    return {path.relative_to(root).as_posix(): path.read_text(errors="replace") for path in sorted(paths)}


class Sources:
    """Finds definitions in `texts`, which holds each file by its path."""

    def __init__(self, texts: Mapping[str, str], cann_version: str) -> None:
        self.cann_version = cann_version
        self._texts = texts
        self.file: Callable[[str], File] = functools.cache(lambda path: File(path, texts[path]))
        self.functions = functools.cache(self._find_functions)
        self._visible = functools.cache(self._find_visible)

        self._headers: dict[str, list[str]] = defaultdict(list)
        self._plugin: dict[str, list[Function]] = defaultdict(list)
        self._entrances: dict[str, list[Function]] = defaultdict(list)
        for path in texts:
            self._index(path)
        self.chip_numbers: dict[str, int] = {}
        for path in _CHIP_ENUMS:
            self.chip_numbers |= self.file(path).enums["SocVersion"]

    def _index(self, path: str) -> None:
        name = PurePosixPath(path).name
        if name.endswith(".h"):
            self._headers[name].append(path)
        elif path.startswith(_PLUGIN):
            for function_name, functions in self.file(path).functions.items():
                self._plugin[function_name] += [each for each in functions if not each.is_private]
        elif _ENTRANCE in self._texts[path]:
            for function_name, functions in self.file(path).functions.items():
                if function_name.startswith("aclnn") and function_name.endswith(_ENTRANCE):
                    self._entrances[function_name] += functions

    def entrances(self, aclnn_name: str) -> list[Function]:
        """Finds the function that checks the arguments of an aclnn operator. Many are not public."""
        return self._entrances.get(aclnn_name + _ENTRANCE, [])

    def plugin_functions(self, name: str) -> list[Function]:
        return self._plugin.get(name, [])

    def _find_functions(self, name: str, caller: str) -> list[Function]:
        """Finds the overloads that a call in the file `caller` may mean."""
        found = []
        for path in self._visible(caller):
            sees_private = path == caller or path.endswith(".h")
            defined = self.file(path).functions.get(name, [])
            found += [function for function in defined if sees_private or not function.is_private]
        if caller.startswith(_PLUGIN):
            return found + [function for function in self.plugin_functions(name) if function.path != caller]
        return found or self._entrances.get(name, [])

    def constants(self, name: str, user: str) -> list[tuple[str, Node]]:
        """Finds the nearest definitions of a constant, each with its file."""
        for path in self._visible(user):
            if (path == user or path.endswith(".h")) and name in self.file(path).constants:
                return [(path, value) for value in self.file(path).constants[name]]
        return []

    def _find_visible(self, path: str) -> list[str]:
        """Lists a file, the headers that it includes however deeply, and the files that implement them."""
        if path.startswith(_PLUGIN):
            return [path] if path in self._texts else []
        files = [path]
        for file in files:  # the list grows while it is walked
            for name in included_names(self._texts[file]):
                header = self._nearest_header(name, file)
                if header and header not in files:
                    files.append(header)
        implementations = [file.removesuffix(".h") + ".cpp" for file in files[1:]]
        return files + [file for file in implementations if file in self._texts and file != path]

    def _nearest_header(self, name: str, includer: str) -> str | None:
        tree = includer.partition("/")[0]
        headers = [path for path in self._headers.get(name, []) if path.startswith(tree)]
        return max(headers, key=lambda path: len(os.path.commonpath([path, includer])), default=None)
