"""Prints how PyTorch declares each dotted name on standard input. It runs without the device."""

import inspect
import pkgutil
import re
import sys


def signature(target):
    try:
        found = pkgutil.resolve_name(target)
    except AttributeError:
        return "is absent"
    if not callable(found):
        return "is no function"
    try:
        parameters = inspect.signature(found).parameters.values()
    except ValueError:  # written in C++, where the docstring opens with the signature, if there is one
        declared = (found.__doc__ or "").strip().partition("\n")[0]
        names = re.findall(r"[(,]\s*(\**\w+)", declared.partition("->")[0])
        return f"({', '.join(names)})" if "(" in declared else "is built in"
    bare = [each.replace(annotation=each.empty, default=each.empty) for each in parameters]
    return str(inspect.Signature(bare))


if __name__ == "__main__":
    for target in sys.stdin.read().split():
        print(target, signature(target))
