"""What the user's code says of the splits: what a loader is named, and where transforms are built and replaced."""

import ast
import functools
import linecache
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

from loaderbench.profile.agent.events.survey_events import NotebookCell
from loaderbench.profile.agent.script.source_code import (
    FUNCTIONS,
    RANDOM_STEP,
    TRAINING_NAME,
    VALIDATION_NAME,
    names_in,
    spans,
)
from loaderbench.profile.analysis.split_pairs import Pair, Split
from loaderbench.profile.checks.context import Context

OTHER_USE_NAME = re.compile(
    r"(^|_)(train|tr_|trn|memory|bank|knn|gallery|bn|swa|calib|stat|mean|overfit|sanity|debug|vis|pseudo|unlabel|pool)",
    re.IGNORECASE,
)
TEST_TIME_AUGMENTATION = re.compile(r"(^|_)(tta|views?|crops|aug\w*|corrupt\w*|noisy|robust\w*)(_|$)", re.IGNORECASE)
SWITCHED_NAME = re.compile(r"transform|tfm|^tf$|aug|train|mode$|split|phase|stage|eval|valid", re.IGNORECASE)
SWITCHING_METHOD = re.compile(r"^(train|eval)$|^(set|enable|disable|use)_(?!epoch)")
DATASET_NAME = re.compile(r"data|(^|_)ds($|_)|set$", re.IGNORECASE)
LABEL_NAME = re.compile(r"label|class|target|(^|_)y($|_)", re.IGNORECASE)
SETTING_UP = re.compile(r"Loader$|_split$|^Subset$")


class Purpose(Enum):
    VALIDATION = "its name says that it is for validation"
    OTHER = "it seems to have another use, such as measuring the training accuracy"
    UNKNOWN = "its name doesn't tell"


@dataclass(frozen=True)
class Node:
    """A part of the user's code."""

    file: str
    syntax: ast.AST
    parents: tuple[ast.AST, ...]  # outermost first

    @property
    def place(self) -> str:
        return f"{self.file}:{getattr(self.syntax, 'lineno', 0)}"

    @property
    def function(self) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
        return next((parent for parent in reversed(self.parents) if isinstance(parent, FUNCTIONS)), None)

    @property
    def is_conditional(self) -> bool:
        branches = [parent for parent in self.parents if isinstance(parent, ast.If | ast.IfExp)]
        return any("__name__" not in names_in(branch.test) for branch in branches)

    @property
    def may_run_in_each_epoch(self) -> bool:
        """Whether it is in a loop, or in a function that doesn't set up the data."""
        if any(isinstance(parent, ast.For | ast.While) for parent in self.parents):
            return True
        return self.function is not None and not any(map(SETTING_UP.search, names_in(self.function)))


@dataclass(frozen=True)
class RandomStep:
    """A call that builds a random transform."""

    name: str
    node: Node
    variable: str | None  # that holds it, or the Compose around it


def purpose_of(pair: Pair, context: Context) -> Purpose:
    """Returns what the pair's validation loader is for, going by its name and by when it was read.

    One that was only read before training may have prepared it, as a pass for the mean or for a teacher's outputs does.
    """
    purpose = _purpose_by_name(pair.validation, context)
    last_pass = pair.validation.loader.epochs[-1]
    comes_before_training = last_pass.start.began < pair.training.loader.epochs[0].start.began
    if not comes_before_training or pair.validation.loader.settings.builder:
        return purpose
    training_was_built_later = last_pass.start.began < pair.training.instance / 1e9
    if purpose == Purpose.UNKNOWN or (training_was_built_later and last_pass.is_whole):
        return Purpose.OTHER
    return purpose


def _purpose_by_name(split: Split, context: Context) -> Purpose:
    """Returns what the nearest telling name says. A loader that a library has built is what the library uses it for."""
    settings = split.loader.settings
    for names in _names_by_line(split, context):
        if any(VALIDATION_NAME.search(name) and not OTHER_USE_NAME.search(name) for name in names):
            return Purpose.VALIDATION
        if any(map(OTHER_USE_NAME.search, names)):
            return Purpose.OTHER
    has_a_trainer = settings.builder or any("lightning" in library for library in settings.libraries)
    return Purpose.VALIDATION if has_a_trainer else Purpose.UNKNOWN


def is_named_for_random_views(split: Split, context: Context) -> bool:
    return any(any(map(TEST_TIME_AUGMENTATION.search, names)) for names in _names_by_line(split, context))


def _names_by_line(split: Split, context: Context) -> Iterator[list[str]]:
    """Yields the names that each line which led to building the loader gives to it, innermost first."""
    for place in split.loader.settings.stack:
        file, _, number = place.rpartition(":")
        names: list[str] = []
        for node in _nodes_of(file, context):
            syntax = node.syntax
            if isinstance(syntax, ast.Assign) and spans(syntax, int(number)):
                names += names_in(syntax.targets[0])
                names += _keys_in(syntax, int(number))
            elif isinstance(syntax, ast.AnnAssign) and spans(syntax, int(number)):
                names += names_in(syntax.target)
            elif isinstance(syntax, ast.FunctionDef) and "load" in syntax.name.lower() and spans(syntax, int(number)):
                names.append(syntax.name)
        yield names


def _keys_in(assignment: ast.Assign, line: int) -> list[str]:
    """Returns the keys under which an assignment puts a loader into a dictionary."""
    keys: list[ast.AST | None] = [assignment.targets[0]]
    if isinstance(assignment.value, ast.Dict):
        items = zip(assignment.value.keys, assignment.value.values, strict=True)
        keys += [key for key, value in items if spans(value, line)]
    elif isinstance(assignment.value, ast.DictComp):
        keys.append(assignment.value.generators[0].iter)
    texts = []
    for key in filter(None, keys):
        texts += [part.value for part in ast.walk(key) if isinstance(part, ast.Constant) and type(part.value) is str]
    return texts


def nodes_for(pair: Pair, context: Context) -> list[Node]:
    """Returns the code of the files that built the loaders, without the functions that build other loaders."""
    places = [*pair.training.loader.settings.stack, *pair.validation.loader.settings.stack]
    lines = [(place.rpartition(":")[0], int(place.rpartition(":")[2])) for place in places]
    cells = [cell.name for cell in context.recording.all(NotebookCell)]
    nodes = []
    for file in dict.fromkeys([*cells, *(file for file, _ in lines)]):
        numbers = [number for line_file, number in lines if line_file == file]
        others = set()
        for node in _nodes_of(file, context):
            is_elsewhere = isinstance(node.syntax, FUNCTIONS) and not any(spans(node.syntax, n) for n in numbers)
            if is_elsewhere and "DataLoader" in names_in(node.syntax):
                others.add(node.syntax)
            if others.isdisjoint(node.parents):
                nodes.append(node)
    return nodes


def switches_in(nodes: list[Node]) -> list[Node]:
    """Returns the places that may change a Dataset's transform or mode, as `subset.dataset.transform = ...` does."""
    switches = []
    for node in nodes:
        syntax = node.syntax
        if not isinstance(syntax, ast.Attribute) or not node.parents:
            continue
        owners = list(names_in(syntax.value))
        if isinstance(syntax.ctx, ast.Store):
            is_a_switch = SWITCHED_NAME.search(syntax.attr) and owners != ["self"] and "args" not in owners
        else:
            is_called = getattr(node.parents[-1], "func", None) is syntax
            is_a_switch = is_called and SWITCHING_METHOD.search(syntax.attr) and any(map(DATASET_NAME.search, owners))
        if is_a_switch:
            switches.append(node)
    return switches


def is_for_validation(switch: Node, attributes: list[str] | None) -> bool:
    """Returns whether a switch seems to set up a Dataset for validation. `attributes` are the Dataset's, if known."""
    changed, *owners = names_in(switch.syntax)
    is_through_a_subset = "dataset" in owners
    if not is_through_a_subset and changed not in (attributes or ()):
        return False
    statement = switch.parents[-1]
    words = list(names_in(statement))
    constants = [part.value for part in ast.walk(statement) if isinstance(part, ast.Constant)]
    words += [constant for constant in constants if isinstance(constant, str)]
    return any(map(VALIDATION_NAME.search, words)) or any(constant is False for constant in constants)


def numbering_of_validation(nodes: list[Node]) -> Node | None:
    """Returns an assignment that numbers the validation split's classes by themselves, as a second `fit` does."""
    has_encoder = any(getattr(node.syntax, "id", None) == "LabelEncoder" for node in nodes)
    for node in nodes:
        if not isinstance(node.syntax, ast.Assign):
            continue
        names = set(names_in(node.syntax))
        is_numbering = "factorize" in names or {"cat", "codes"} <= names or (has_encoder and "fit_transform" in names)
        is_of_labels = any(map(LABEL_NAME.search, [*names, *_keys_in(node.syntax, node.syntax.lineno)]))
        is_of_validation = any(map(VALIDATION_NAME.search, names)) and not any(map(TRAINING_NAME.search, names))
        if is_numbering and is_of_labels and is_of_validation:
            return node
    return None


def random_steps_in(nodes: list[Node]) -> list[RandomStep]:
    """Returns the random transforms that the code builds, without those that it applies to batches itself."""
    applied = set()
    steps = []
    for node in nodes:
        name = next(names_in(node.syntax.func), "") if isinstance(node.syntax, ast.Call) else ""
        if name and getattr(node.function, "name", None) not in ("__getitem__", "__iter__"):
            applied.add(name)
        if RANDOM_STEP.search(name):
            assignments = [parent for parent in node.parents if isinstance(parent, ast.Assign)]
            variable = next(names_in(assignments[-1].targets[0]), None) if assignments else None
            steps.append(RandomStep(name, node, variable))
    return [step for step in steps if step.variable not in applied]


def is_left_unused(step: RandomStep, nodes: list[Node]) -> bool:
    """Returns whether a transform is always built, under a name that speaks of training, and never used."""
    if not step.variable or step.node.is_conditional:
        return False
    if not TRAINING_NAME.search(step.variable) and "aug" not in step.variable.lower():
        return False
    for node in nodes:
        is_read = isinstance(node.syntax, ast.Name | ast.Attribute) and isinstance(node.syntax.ctx, ast.Load)
        if is_read and next(names_in(node.syntax)) == step.variable:
            return False
    return True


def _nodes_of(file: str, context: Context) -> list[Node]:
    cells = dict(context.recording.all(NotebookCell))
    return _parse(file, cells.get(file) or "".join(linecache.getlines(file)))


@functools.cache
def _parse(file: str, code: str) -> list[Node]:
    """Returns all nodes of the code in their order, or none if it can't be parsed."""
    try:
        pending = [Node(file, ast.parse(code), ())]
    except (SyntaxError, ValueError):
        return []
    nodes = []
    while pending:
        node = pending.pop()
        nodes.append(node)
        parents = (*node.parents, node.syntax)
        pending += [Node(file, child, parents) for child in reversed(list(ast.iter_child_nodes(node.syntax)))]
    return nodes
