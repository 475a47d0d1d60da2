"""Which statements of a Python file one of its functions depends on."""

import ast


def needed_by(function: str, module: ast.Module) -> list[ast.stmt]:
    """The module's statements, less the plain definitions that neither `function` nor the other statements lead to."""
    names, kept = {function}, set[ast.stmt]()
    while more := [node for node in module.body if node not in kept and _may_matter(node, names)]:
        kept.update(more)
        names.update(part.id for node in more for part in ast.walk(node) if isinstance(part, ast.Name))
    return module.body if names & {"globals", "eval", "exec"} else [node for node in module.body if node in kept]


def _may_matter(node: ast.stmt, names: set[str]) -> bool:
    if isinstance(node, ast.FunctionDef):
        return node.name in names or bool(node.decorator_list)
    if isinstance(node, ast.ClassDef):  # a base or a decorator may register it
        return node.name in names or bool(node.decorator_list or node.bases or node.keywords)
    if isinstance(node, ast.Assign) and not any(isinstance(part, ast.Call) for part in ast.walk(node.value)):
        return any(not isinstance(target, ast.Name) or target.id in names for target in node.targets)
    return True
