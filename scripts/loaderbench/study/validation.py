"""Checking a study against its schema, and saying in one line what is wrong."""

from functools import cache
from typing import Any

from jsonschema import Draft202012Validator, ValidationError
from ruamel.yaml import YAML

from loaderbench.errors import UserError, unknown
from loaderbench.locations import SCHEMA, shipped_layouts
from loaderbench.schema.cell import AXES
from loaderbench.schema.serial import Json
from loaderbench.study.datasets import reader_of

COMMON_KEYS = ["kind", "samples", "size", "seed"]
FILES_KEYS = ["max_samples", "levels", "surveyed"]  # of the layouts that have a `path`
LONGEST_MESSAGE = 300


def check(document: Json, definition: str, source: str) -> None:
    """Raises the first way in which the document breaks a definition of config/schema.yaml."""
    validator = Draft202012Validator({**_schema(), "$ref": f"#/$defs/{definition}"})
    # A required key is usually missing because it was misspelt, so errors about missing keys are sorted last.
    errors = sorted(validator.iter_errors(document), key=lambda error: error.validator == "required")
    if errors:
        key = ".".join(part for part in errors[0].absolute_path if isinstance(part, str))
        where = f"{source}: {key}" if key else source
        raise UserError(f"{where}: {_explain(errors[0])}")


@cache
def _schema() -> Json:
    """Returns config/schema.yaml, with the keys that the axes and the layouts declare."""
    schema = YAML(typ="safe").load(SCHEMA)
    definitions = schema["$defs"]

    grid_keys = definitions["grid"]["properties"]
    for name, axis in AXES.items():
        grid_keys[name] = {"type": "array", "minItems": 1, "items": axis.values}
    experiment = definitions["experiment"]
    experiment["propertyNames"] = {"enum": [*AXES, *experiment["properties"]]}
    only = definitions["study"]["properties"]["only"]
    only["propertyNames"] = {"enum": [name for name in grid_keys if name != "filter"]}

    dataset = definitions["dataset"]
    dataset["properties"]["kind"] = {"enum": shipped_layouts()}
    dataset["allOf"] = [_schema_of_layout(kind) for kind in shipped_layouts()]
    return schema


def _schema_of_layout(kind: str) -> Json:
    about = reader_of(kind).ABOUT
    own_keys = about.get("own", {})
    of_files = FILES_KEYS if "path" in about["keys"] else []
    return {
        "if": {"required": ["kind"], "properties": {"kind": {"const": kind}}},
        "then": {
            "properties": own_keys,
            "required": about.get("required", []),
            "propertyNames": {"enum": [*COMMON_KEYS, *of_files, *about["keys"], *own_keys]},
        },
    }


def _explain(error: ValidationError) -> str:
    schema: Any = error.schema
    instance: Any = error.instance
    if error.validator == "additionalProperties":
        extra = next(key for key in instance if key not in schema["properties"])
        return unknown("key", extra, schema["properties"])
    if error.validator == "enum":
        return unknown("key" if "propertyNames" in error.absolute_schema_path else "value", instance, schema["enum"])
    if error.validator == "pattern" or (error.validator == "type" and {"precision", "shrink"} & set(error.path)):
        return f"{instance!r} is not {schema['description']}"
    if error.validator == "type" and error.path and error.path[-1] == "version":
        return f"put the version in quotes, or YAML reads it as the number {instance}"
    if error.validator == "type" and instance is None:
        return "has no value"
    if error.validator == "type" and isinstance(instance, str) and "," in instance:
        return f"{error.message}; write a list in brackets, as [{instance}]"
    return error.message[:LONGEST_MESSAGE]
