"""The call in the user's code that builds a loader, and the arguments that it gives."""

import ast
import re
from dataclasses import dataclass

from loaderbench.profile.cure.flags import parameters_of
from loaderbench.profile.cure.source import Place, Source, last_name

POSITIONAL_PARAMETERS = (
    "dataset",
    "batch_size",
    "shuffle",
    "sampler",
    "batch_sampler",
    "num_workers",
    "collate_fn",
    "pin_memory",
    "drop_last",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "generator",
)
TORCHS_NAME = re.compile(r"torch\.utils\.data\.(dataloader\.)?DataLoader")
REPEATED = (ast.Lambda, ast.For, ast.While, ast.ListComp, ast.DictComp, ast.SetComp, ast.GeneratorExp)


@dataclass(frozen=True)
class LoaderCall:
    place: Place
    node: ast.Call
    partial: ast.Call | None = None  # the call of `functools.partial` that made the function, if one did

    @property
    def source(self) -> Source:
        return self.place.source

    @property
    def unpacked(self) -> list[ast.expr]:
        """The dictionaries that the call unpacks with `**`."""
        return [keyword.value for keyword in self.node.keywords if keyword.arg is None]

    def own_value_of(self, argument: str) -> ast.expr | None:
        """Returns the argument's value if it is written in the call itself."""
        given = dict(zip(POSITIONAL_PARAMETERS, self.node.args, strict=False))
        given |= {keyword.arg: keyword.value for keyword in self.node.keywords if keyword.arg}
        return given.get(argument)

    def value_of(self, argument: str) -> ast.expr | None:
        """Returns the argument's value, also if it comes from a partial or from a dictionary in the same file."""
        value = self.own_value_of(argument)
        if value is None and self.unpacked:
            values = self._values_in_dictionaries(argument)
            values.sort(key=lambda candidate: isinstance(candidate, ast.Constant))  # any flag must be respected
            value = next(iter(values), None)
        if value is None and self.partial:
            value = next((keyword.value for keyword in self.partial.keywords if keyword.arg == argument), None)
        return value

    def may_build_others(self) -> bool:
        """Returns whether the call may run for several Datasets, as in a loop or in a function with many callers."""
        if any(isinstance(outer, REPEATED) for outer in self.source.ancestors(self.node)):
            return True
        function = self.source.function_around(self.node)
        if function is None or not parameters_of(function):
            return False
        uses = self.source.uses_of(function.name)
        return len(uses) != 1 or any(isinstance(outer, REPEATED) for outer in self.source.ancestors(uses[0]))

    def _values_in_dictionaries(self, key: str) -> list[ast.expr]:
        values = []
        for node in ast.walk(self.source.tree):
            if isinstance(node, ast.Dict):
                values += [value for name, value in zip(node.keys, node.values, strict=True) if _is_text(name, key)]
            elif isinstance(node, ast.Call) and last_name(node) in ("dict", "update"):
                values += [keyword.value for keyword in node.keywords if keyword.arg == key]
            elif isinstance(node, ast.Assign) and _is_text(getattr(node.targets[0], "slice", None), key):
                values.append(node.value)
        return values


def find_call(stack: list[Place], class_name: str) -> LoaderCall | None:
    """Returns the one call that built the loader, or None if that isn't sure."""
    if not stack:
        return None
    place = stack[0]
    candidates = [_as_loader_call(place, call, class_name) for call in place.source.calls_at(place.line)]
    matches = [match for match in candidates if match]
    if len(matches) != 1 or any(isinstance(value, ast.Starred) for value in matches[0].node.args):
        return None
    return matches[0]


def _as_loader_call(place: Place, call: ast.Call, class_name: str) -> LoaderCall | None:
    source = place.source

    def is_the_class(node: ast.expr) -> bool:
        return source.full_name(node).rpartition(".")[2] == class_name

    if is_the_class(call.func):
        return LoaderCall(place, call)
    value = source.only_value_of(call.func.id) if isinstance(call.func, ast.Name) else None
    if value is not None and is_the_class(value):
        return LoaderCall(place, call)
    is_partial = isinstance(value, ast.Call) and source.full_name(value.func) == "functools.partial"
    if is_partial and isinstance(value, ast.Call) and len(value.args) == 1 and is_the_class(value.args[0]):
        return LoaderCall(place, call, partial=value)
    return None


def hands_arguments_on(source: Source, class_name: str) -> bool:
    """Returns whether the file has this subclass of DataLoader, and its constructor only passes its arguments on."""
    classes = [node for node in source.nodes(ast.ClassDef) if node.name == class_name]
    if len(classes) != 1 or not all(map(TORCHS_NAME.fullmatch, map(source.full_name, classes[0].bases))):
        return False
    for method in classes[0].body:
        if isinstance(method, ast.FunctionDef) and method.name == "__init__":
            calls = [node for node in ast.walk(method) if isinstance(node, ast.Call) and last_name(node) == "__init__"]
            passes_only_keywords = all([keyword.arg for keyword in call.keywords] == [None] for call in calls)
            return bool(calls) and passes_only_keywords and parameters_of(method) in ([], ["dataset"])
    return True


def _is_text(node: ast.AST | None, text: str) -> bool:
    return isinstance(node, ast.Constant) and node.value == text
