"""Finds the C++ function of op-plugin that implements an overload with aclnn."""

from torchgen.model import Argument, SchemaKind

from tools.support_table.cpp import File, Function
from tools.support_table.registry import PLUGIN_YAML, Kernel
from tools.support_table.sources import Sources


def implementations(kernel: Kernel, sources: Sources) -> list[Function]:
    """Gives the functions that fit an overload's schema: as a rule, one."""
    if kernel.recipe:
        return File(PLUGIN_YAML, _from_recipe(kernel)).functions["generated"]
    name = str(kernel.schema.name.name) + ("_out" if kernel.schema.is_out_fn() else "")
    wanted = [_kind(str(argument.type)) for argument in kernel.arguments]
    fitting = [
        function
        for function in sources.plugin_functions(name) + sources.plugin_functions(f"{name}_symint")
        if [_kind(parameter.type) for parameter in function.parameters] == wanted
    ]
    return [each for each in fitting if _has_same_lists(each, kernel.arguments)] or fitting


def _kind(type_name: str) -> str:
    """Sorts a type, in C++ or in a schema, by what tells overloads apart."""
    if "Tensor" in type_name:
        return "tensors" if _is_list(type_name) else "tensor"
    if "Dimname" in type_name:
        return "name"
    return "scalar" if "Scalar" in type_name and "ScalarType" not in type_name else "other"


def _is_list(type_name: str) -> bool:
    return any(word in type_name for word in ("[", "List", "ArrayRef", "array"))


def _has_same_lists(function: Function, arguments: list[Argument]) -> bool:
    pairs = zip(function.parameters, arguments, strict=True)
    return all(_is_list(parameter.type) == _is_list(str(argument.type)) for parameter, argument in pairs)


def _from_recipe(kernel: Kernel) -> str:
    """Writes the function that upstream's build generates from the YAML, without sizes and names."""
    assert kernel.recipe is not None
    recipe = kernel.recipe
    parameters = [argument.name for argument in kernel.arguments]
    aclnn_name, *passed = (part.strip() for part in recipe["exec"].split(","))
    results = [key for key, value in recipe.items() if isinstance(value, dict) and key != "new_params"]

    lines = []
    if "integral_identity_tensor" in recipe:
        tensor = recipe["integral_identity_tensor"]
        lines.append(f"if (isIntegralType({tensor}.scalar_type(), false)) return acl_op::identity();")
    if kernel.has_legacy:
        lines.append(f"DO_COMPATIBILITY({aclnn_name}, acl_op::same());")
    lines += [f"auto {name} = {value};" for name, value in recipe.get("new_params", {}).items()]
    allocated = [name for name in results if name not in parameters]
    for name in allocated:
        if kernel.schema.kind() == SchemaKind.inplace:  # it calls the `out` form with itself
            lines.append(f"auto {name} = self;")
        else:
            lines.append(f"auto {name} = apply_tensor(sizes, options.dtype({recipe[name].get('dtype')}));")
    lines.append(f"EXEC_NPU_CMD({', '.join([aclnn_name, *(passed or parameters + allocated)])});")
    declared = ", ".join(f"T {name}" for name in parameters)
    return f"void generated({declared}) {{ {' '.join(lines)} }}"
