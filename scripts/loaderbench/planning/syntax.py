"""What of a Python file can change its behaviour."""

import ast


def essence(node: object) -> object:
    """As plain values, with no comments, docstrings or layout, and the same in every version of Python."""
    if isinstance(node, list):
        return [essence(item) for item in node if not _does_nothing(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.AST):
        # Later Pythons add fields, which are empty in code that earlier ones can read.
        fields = {name: part for name, value in ast.iter_fields(node) if (part := essence(value)) not in (None, [])}
        return [type(node).__name__, fields]
    return node


def _does_nothing(node: object) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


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
