"""Which statements of a Python file one of its functions depends on."""

import ast


def needed_by(function: str, module: ast.Module) -> list[ast.stmt]:
    """Returns the module's statements that can affect `function`.

    A statement is left out only if it merely defines a name which neither `function` nor another kept statement uses.
    """
    names = {function}
    kept = set[ast.stmt]()
    while added := [node for node in module.body if node not in kept and _may_matter(node, names)]:
        kept.update(added)
        for node in added:
            names.update(part.id for part in ast.walk(node) if isinstance(part, ast.Name))
    if names & {"globals", "eval", "exec"}:  # with these it can reach anything
        return module.body
    return [node for node in module.body if node in kept]


def _may_matter(node: ast.stmt, names: set[str]) -> bool:
    """Whether the statement defines one of these names, or may have an effect beyond defining a name."""
    if isinstance(node, ast.FunctionDef):
        return node.name in names or bool(node.decorator_list)
    if isinstance(node, ast.ClassDef):  # a base or a decorator may register it
        return node.name in names or bool(node.decorator_list or node.bases or node.keywords)
    if isinstance(node, ast.Assign) and not any(isinstance(part, ast.Call) for part in ast.walk(node.value)):
        return any(not isinstance(target, ast.Name) or target.id in names for target in node.targets)
    return True
