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
FILES_KEYS = ["max_samples", "levels", "surveyed"]


def check(document: Json, definition: str, source: str) -> None:
    validator = Draft202012Validator({**_schema(), "$ref": f"#/$defs/{definition}"})
    # A misspelt key is the likelier cause of a missing one, so it is told first.
    errors = sorted(validator.iter_errors(document), key=lambda error: error.validator == "required")
    if errors:
        where = ".".join(part for part in errors[0].absolute_path if isinstance(part, str))
        raise UserError(f"{source}: {where + ': ' if where else ''}{_explain(errors[0])}")


@cache
def _schema() -> Json:
    """The file, with what the axes and the sources declare."""
    schema = YAML(typ="safe").load(SCHEMA)
    grid, experiment, study, dataset = (schema["$defs"][name] for name in ("grid", "experiment", "study", "dataset"))
    grid["properties"] |= {name: {"type": "array", "minItems": 1, "items": axis.values} for name, axis in AXES.items()}
    experiment["propertyNames"] = {"enum": [*AXES, *experiment["properties"]]}
    study["properties"]["only"]["propertyNames"] = {"enum": [name for name in grid["properties"] if name != "filter"]}
    dataset["properties"]["kind"], dataset["allOf"] = {"enum": shipped_layouts()}, []
    for kind in shipped_layouts():
        about = reader_of(kind).ABOUT
        own = {"properties": about.get("own", {}), "required": about.get("required", [])}
        of_files = FILES_KEYS if "path" in about["keys"] else []
        own["propertyNames"] = {"enum": [*COMMON_KEYS, *of_files, *about["keys"], *own["properties"]]}
        dataset["allOf"].append({"if": {"required": ["kind"], "properties": {"kind": {"const": kind}}}, "then": own})
    return schema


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
    return error.message[:300]
