"""Reading and writing YAML files: studies, settings and envs."""

import math
from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import ConstructorError, SafeConstructor
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from loaderbench.errors import UserError
from loaderbench.schema.serial import Json

LARGEST_FILE_BYTES = 1_000_000
MOST_VALUES = 1_000_000
# By section, the keys whose values are names in a user's data, such as a class or a column. They are read as text.
NAMES = {"experiments": ("filter",), "datasets": ("split", "images", "image_column", "label_column")}


def _pairs(node: Node) -> list[tuple[Node, Node]]:
    return node.value if isinstance(node, MappingNode) else []


def _keep_as_typed(entry: Node, keys: tuple[str, ...]) -> None:
    """Marks the values of these keys as text, also where the entry merges them in from another."""
    for place, (key, value) in enumerate(_pairs(entry)):
        if key.value in keys:
            entry.value[place] = key, _as_typed(value)
        elif str(key.tag).endswith(":merge"):
            for merged in value.value if isinstance(value, SequenceNode) else [value]:
                _keep_as_typed(merged, keys)


def _as_typed(node: Node) -> Node:
    """Returns the node as text. Otherwise YAML would read a class called 1e3 as the number 1000."""
    if isinstance(node, SequenceNode):
        return SequenceNode(node.tag, list(map(_as_typed, node.value)), node.start_mark, node.end_mark)
    if isinstance(node, MappingNode) or str(node.tag).endswith(":null"):
        return node
    return ScalarNode("tag:yaml.org,2002:str", node.value, node.start_mark, node.end_mark)


class Constructor(SafeConstructor):
    """Reads YAML safely, keeps names as text, and refuses a file whose aliases expand to too many values."""

    def construct_document(self, node: Node) -> Any:
        @cache
        def size(node: Node) -> int:
            if isinstance(node, MappingNode):
                return 1 + sum(size(key) + size(value) for key, value in node.value)
            return 1 + sum(map(size, node.value if isinstance(node, SequenceNode) else ()))

        if size(node) > MOST_VALUES:  # checked first, as constructing the document makes merge keys copy the values
            raise ConstructorError(None, None, "its aliases expand to more than a million values", node.start_mark)
        for section, entries in _pairs(node):
            if isinstance(section.value, str) and section.value in NAMES:
                for _, entry in _pairs(entries):
                    _keep_as_typed(entry, NAMES[section.value])
        return super().construct_document(node)

    def construct_object(self, node: Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, TypeError):
            raise ConstructorError(None, None, "this value can't be read; put it in quotes", node.start_mark) from None


# What looks like a date stays text, as a class may be so named.
Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def read_yaml(path: Path) -> Any:
    """Returns the file's content. Raises a UserError that names the file and the line if it can't be read."""
    yaml = YAML(typ="safe")
    yaml.Constructor = Constructor
    try:
        if path.stat().st_size > LARGEST_FILE_BYTES:
            raise UserError(f"{path}: a study file may be at most 1 MB")
        return as_json(yaml.load(path.read_bytes()))
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    except RecursionError:
        raise UserError(f"{path}: it is nested too deeply, or an alias is inside itself") from None
    except YAMLError as error:
        raise UserError(_explain(error, path)) from None


def _explain(error: YAMLError, path: Path) -> str:
    mark = getattr(error, "problem_mark", None)
    where = f"{path}, line {mark.line + 1}" if mark else str(path)
    problem = " ".join(str(getattr(error, "problem", error)).split()).partition(" with value")[0]
    if "\\t" in problem:
        return f"{where}: {problem}; indent with spaces, not tabs"
    if not mark:
        return f"{where}: {problem}; save it as UTF-8"
    return f"{where}: {problem}"


def write_yaml(path: Path, study: Json) -> Path:
    """Writes a study that a command has made, and returns its path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    yaml = YAML(typ="safe")
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(study, path)
    return path


def as_json(value: Any) -> Any:
    """Returns the value as JSON would have it: with text keys, 2.0 as 2, and no shared parts."""
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_json(item) for item in value]
    if isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() else value
    return value if value is None or isinstance(value, int) else str(value)
