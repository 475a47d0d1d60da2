"""Writing a transform of torchvision, timm or Albumentations as the Python expression that builds it again.

A step's arguments are read from its attributes. Its expression is then evaluated, and the new step is compared with the
script's, attribute by attribute, so an expression that is returned is exact. Only those libraries' constructors run,
and they draw from no generator that the script uses.
"""

from __future__ import annotations

import inspect
import math
import sys
import textwrap
import warnings
from collections import OrderedDict, defaultdict
from enum import Enum
from types import FunctionType, MethodType
from typing import Any

import torch

from ..script import user_code

# The classes and functions of these modules may be named. Of torch's own classes, only containers can be steps.
STEP_MODULES = ("torchvision.transforms.", "timm.data.", "albumentations.", "torch.nn.modules.container")
NAMED_MODULES = (*STEP_MODULES, "torchvision.tv_tensors", "PIL.Image")
PACKAGES = ("albumentations", "numpy", "PIL", "timm", "torch", "torchvision")
# These attributes hold a seed, or what Albumentations did to the last sample. They are not settings.
PASSING_ATTRIBUTES = ("seed", "_base_seed", "random_generator", "py_random", "params", "applied_config")
PLAIN_TYPES = (type(None), bool, int, float, str)
DICT_TYPES = (dict, OrderedDict, defaultdict)
MOST_NUMBERS = 64  # in a tensor or an array that is written out
WIDTH = 100  # of an expression on one line
INDENT = "    "


class NotWritable(Exception):
    """A part of the transform can't be written as an expression. The message names that part."""


def with_attributes(step: Any, **attributes: Any) -> Any:
    """Returns the step, after setting what its constructor's arguments don't set."""
    for name, value in attributes.items():
        setattr(step, name, value)
    return step


class Writer:
    """Writes expressions, and collects the modules that they need."""

    def __init__(self) -> None:
        self.modules: set[str] = set()

    def write_transform(self, transform: Any) -> str:
        """Returns the expression for a transform, or raises NotWritable."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the script has had the constructors' warnings already
            return self._write(transform)

    def _write(self, value: Any) -> str:
        kind = type(value)
        if kind is float and not math.isfinite(value):
            return f"float('{value}')"
        if kind in PLAIN_TYPES:
            return repr(value)
        if kind is list:
            return _bracketed("[", [self._write(item) for item in value], "]")
        if kind is tuple:
            return _bracketed("(", [self._write(item) for item in value], ",)" if len(value) == 1 else ")")
        if kind is dict:
            return _bracketed("{", [f"{self._write(key)}: {self._write(item)}" for key, item in value.items()], "}")
        if kind is torch.dtype:
            self.modules.add("torch")
            return str(value)
        if _is_numeric(value):
            return self._write_numbers(value)
        if issubclass(kind, Enum):
            return f"{self._name_of(kind)}.{value.name}"
        if kind is FunctionType or issubclass(kind, type):
            return self._name_of(value)
        if not kind.__module__.startswith(STEP_MODULES):
            raise NotWritable(kind.__name__)
        return self._write_step(value)

    def _write_numbers(self, numbers: Any) -> str:
        is_tensor = type(numbers) is torch.Tensor
        if numbers.ndim > 1 or math.prod(numbers.shape) > MOST_NUMBERS:
            raise NotWritable("a large array")
        array = numbers.numpy() if is_tensor else numbers
        values = array.tolist()
        if array.ndim == 1 and array.dtype.kind == "f":
            values = [float(str(number)) for number in array]  # 0.485, and not 0.48500001430511475
        if is_tensor:
            self.modules.add("torch")
            return f"torch.tensor({self._write(values)}, dtype={numbers.dtype})"
        if not array.ndim:
            return self._write(values)
        self.modules.add("numpy")
        return f"numpy.array({self._write(values)}, dtype='{array.dtype}')"

    def _name_of(self, definition: Any) -> str:
        """Returns the shortest dotted name of a library's class or function."""
        name = definition.__name__
        if str(definition.__module__).startswith(NAMED_MODULES):
            parts = definition.__module__.split(".")
            for count in range(1, len(parts) + 1):
                module = ".".join(parts[:count])
                if user_code.attributes(sys.modules.get(module)).get(name) is definition:
                    self.modules.add(module)
                    return f"{module}.{name}"
        raise NotWritable("a lambda" if name == "<lambda>" else name)

    def _write_step(self, step: Any) -> str:
        """Returns a call of the step's constructor, with any attributes that must be set afterwards."""
        name = self._name_of(type(step))
        source = _bracketed(f"{name}(", self._write_arguments(step), ")")
        differing = _differing_attributes(step, source)
        if differing:
            settings = [f"{key}={self._write(vars(step).get(key))}" for key in differing]
            source = _bracketed("with_attributes(", [source, *settings], ")")
            if _differing_attributes(step, source):
                raise NotWritable(type(step).__name__)
        return source

    def _write_arguments(self, step: Any) -> list[str]:
        """Returns the constructor's arguments that the step keeps under their own names, except for defaults."""
        members = vars(step)
        if type(step) is torch.nn.Sequential:
            return [self._write(child) for child in step]
        if type(step) is torch.nn.ModuleList:
            return [self._write(list(step))]
        members = {**members.get("_modules", {}), **members}
        arguments = []
        for name, parameter in inspect.signature(type(step).__init__).parameters.items():
            value = members.get(name)
            if value is None or name in PASSING_ATTRIBUTES:
                continue
            if name == "interpolation" and type(step).__module__.startswith("timm."):
                value = _as_timm_takes_it(value)
            if parameter.default is parameter.empty or _state(value) != _state(parameter.default):
                arguments.append(f"{name}={self._write(value)}")
        return arguments


def _as_timm_takes_it(interpolation: Any) -> Any:
    """Returns the word that timm's steps take for the interpolation that they keep."""
    if type(interpolation) is tuple:
        return "random"
    return interpolation.value if isinstance(interpolation, Enum) else interpolation


def _differing_attributes(step: Any, source: str) -> list[str]:
    """Builds a step from the expression, and returns the attributes in which it differs from the given step."""
    namespace: dict[str, Any] = {package: sys.modules.get(package) for package in PACKAGES}
    namespace["with_attributes"] = with_attributes
    try:
        rebuilt = _settings(eval(source, namespace))
    except Exception:
        raise NotWritable(type(step).__name__) from None
    original = _settings(step)
    return [name for name in {**original, **rebuilt} if original.get(name) != rebuilt.get(name)]


def _settings(step: Any) -> dict[str, Any]:
    return {name: _state(value) for name, value in vars(step).items() if name not in PASSING_ATTRIBUTES}


def _state(value: Any) -> Any:
    """Returns plain values that are equal for equal settings. Comparing them runs no code of the user's."""
    kind = type(value)
    if kind in PLAIN_TYPES:
        return value
    if kind in (list, tuple):
        return [_state(item) for item in value]
    if kind in (set, frozenset):
        return sorted(repr(_state(item)) for item in value)
    if kind in DICT_TYPES:
        return {repr(_state(key)): _state(item) for key, item in value.items()}
    if _is_numeric(value):
        return value.tolist()
    if kind is MethodType:
        return id(value.__func__)
    if kind.__module__.startswith(STEP_MODULES) and not issubclass(kind, Enum):
        return id(kind), _settings(value)
    return "object", id(value)


def _is_numeric(value: Any) -> bool:
    """Returns whether the value is a tensor, or an array or a number of NumPy's."""
    kind = type(value)
    return kind is torch.Tensor or (kind.__module__ == "numpy" and hasattr(kind, "tolist"))


def _bracketed(opening: str, items: list[str], closing: str) -> str:
    """Returns the items between brackets: on one line if they fit, and otherwise one to a line."""
    line = opening + ", ".join(items) + closing
    if len(line) <= WIDTH and "\n" not in line:
        return line
    body = textwrap.indent("".join(f"{item},\n" for item in items), INDENT)
    return f"{opening}\n{body}{closing[-1]}"
