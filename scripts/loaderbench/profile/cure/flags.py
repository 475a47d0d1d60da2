"""Following a value in the user's code back to the command-line flag that sets it."""

import ast

from loaderbench.profile.cure.source import Place, Source, last_name

MOST_STEPS = 6  # from one variable to another


def flag_behind(value: ast.expr, stack: list[Place], has_several_ranks: bool) -> str | None:
    """Returns the flag of argparse or click whose value this is, such as `--workers`, or None.

    The value is in the first file of `stack`, and the other places are the calls that led there. Scripts often divide a
    flag's value among their ranks, and the flag then sets something else.
    """
    declared: dict[str, str] = {}
    for place in reversed(stack):
        declared |= _flags_in(place.source)
    for _ in range(MOST_STEPS):
        source = stack[0].source
        if isinstance(value, ast.Attribute):
            is_divided = has_several_ranks and any(_is_recomputed(value, place.source) for place in stack)
            return None if is_divided else declared.get(value.attr)
        if not isinstance(value, ast.Name):
            return None
        function = source.function_around(value)
        earlier = source.only_value_of(value.id)
        if function and value.id in parameters_of(function):
            if any(isinstance(node, ast.Call) and last_name(node) == "option" for node in function.decorator_list):
                return declared.get(value.id)
            stack = stack[1:]
            earlier = _argument_for(value.id, function, stack[0]) if stack else None
        if earlier is None:
            return None
        value = earlier
    return None


def _is_recomputed(attribute: ast.Attribute, source: Source) -> bool:
    """Returns whether the file sets an attribute of that name by arithmetic, as in `args.workers //= gpus`."""
    for target in source.nodes(ast.Attribute):
        if target.attr == attribute.attr and isinstance(target.ctx, ast.Store):
            assignment = next(source.ancestors(target))
            if any(isinstance(node, ast.BinOp | ast.AugAssign) for node in ast.walk(assignment)):
                return True
    return False


def parameters_of(function: ast.FunctionDef) -> list[str]:
    """Returns the names of a function's parameters, without `self`."""
    arguments = [*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs]
    return [argument.arg for argument in arguments if argument.arg not in ("self", "cls")]


def _argument_for(parameter: str, function: ast.FunctionDef, caller: Place) -> ast.expr | None:
    for call in caller.source.calls_at(caller.line):
        if last_name(call) == function.name:
            given = dict(zip(parameters_of(function), call.args, strict=False))
            given |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
            return given.get(parameter)
    return None


def _flags_in(source: Source) -> dict[str, str]:
    """Returns the flags that a file declares, by the name under which their values arrive."""
    flags = {}
    for call in source.nodes(ast.Call):
        if last_name(call) not in ("add_argument", "option"):
            continue
        words = [word.value for word in call.args if isinstance(word, ast.Constant) and isinstance(word.value, str)]
        dashed = [word for word in words if word.startswith("-")]
        if not dashed:
            continue
        flag = next((word for word in dashed if word.startswith("--")), dashed[0])
        name = next((word for word in words if word.isidentifier()), flag.lstrip("-").replace("-", "_"))
        for keyword in call.keywords:
            if keyword.arg == "dest" and isinstance(keyword.value, ast.Constant):
                name = str(keyword.value.value)
        flags[name] = flag
    return flags
