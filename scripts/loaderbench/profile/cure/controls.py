"""Finding how the user can change each setting of a loader: in its call, by a flag, or through a library."""

import ast
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from loaderbench.profile.agent.events.loader_events import EpochStart
from loaderbench.profile.analysis.loaders import TRAINING, Loader
from loaderbench.profile.cure import flags
from loaderbench.profile.cure.loader_call import LoaderCall, find_call, hands_arguments_on
from loaderbench.profile.cure.source import Place, last_name, read_place

# The argument of torch's or loaderkit's DataLoader for each field of a Setting.
ARGUMENTS = {
    "workers": "num_workers",
    "persistent": "persistent_workers",
    "prefetch": "prefetch_factor",
    "pinned": "pin_memory",
    "cache": "cache",
    "in_order": "in_order",
}
BASIC_FIELDS = ("workers", "persistent", "prefetch", "pinned")
# What torch demands of these arguments if there are no workers.
WITHOUT_WORKERS = {"prefetch_factor": "None", "multiprocessing_context": "None", "timeout": "0"}
INSTALLED_FILE = r"/(site|dist)-packages/"
TORCHS_CLASS = "torch.utils.data.dataloader.DataLoader"
LOADERKITS_CLASS = "loaderkit.dataloader.loader.DataLoader"
# These libraries' loaders take torch's keywords, and so many of its positional arguments.
SUBCLASSING_LIBRARIES = {"monai": 1, "torchdata": 13, "torch_geometric": 3}
REBUILDING_LIBRARIES = ("lightning", "pytorch_lightning", "lightning_fabric", "accelerate")


@dataclass(frozen=True)
class Control:
    """How one setting is set. If the call itself doesn't hold its value, a flag or an expression does."""

    argument: str
    flag: str | None = None
    expression: str | None = None

    @property
    def is_in_the_call(self) -> bool:
        return self.flag is None and self.expression is None


@dataclass(kw_only=True)
class Controls:
    """What the user can change about one loader."""

    line: str  # where they would change it
    by_field: dict[str, Control] = field(default_factory=dict)  # a field of a Setting that is missing can't be set
    call: LoaderCall | None = None  # None if no patch can be written
    library: str | None = None  # that builds the loader, and takes the arguments
    is_shared: bool = False  # the line may build other loaders too
    most_workers: int | None = None
    needs_workers: bool = False  # with none, torch would refuse an argument that the patch doesn't change
    obstacle: str | None = None  # why nothing can be set


def find_controls(loader: Loader, is_on_gpu: bool) -> Controls:
    start = loader.settings
    places = [read_place(place) for place in start.stack if not re.search(INSTALLED_FILE, place)]
    stack = [place for place in places if place] if places and places[0] else []
    call = find_call(stack, class_name=start.loader_class.rpartition(".")[2])
    if call and _takes_torchs_arguments(call, start.loader_class):
        return _of_a_call(loader, call, stack)
    # The user builds it, but in a notebook, or by a call that no patch can be sure of.
    if call or start.builder in ("", *SUBCLASSING_LIBRARIES) or (not stack and start.builder in REBUILDING_LIBRARIES):
        return Controls(line=start.site, by_field=_torchs_arguments(start))
    return _of_a_library(loader, stack, is_on_gpu)


def _takes_torchs_arguments(call: LoaderCall, loader_class: str) -> bool:
    """Returns whether a keyword that is added to the call is sure to reach torch's constructor, and only once."""
    if loader_class in (TORCHS_CLASS, LOADERKITS_CLASS):
        return True
    library = loader_class.partition(".")[0]
    if library in SUBCLASSING_LIBRARIES:
        return len(call.node.args) <= SUBCLASSING_LIBRARIES[library]
    return hands_arguments_on(call.source, class_name=loader_class.rpartition(".")[2])


def _torchs_arguments(start: EpochStart) -> dict[str, Control]:
    fields = [*BASIC_FIELDS, "one_thread"]
    if start.loader_class == TORCHS_CLASS:
        fields += ["loaderkit", "cache", "in_order"]
    elif start.loader_class == LOADERKITS_CLASS:
        fields += ["cache", "in_order"]
    return {name: Control(ARGUMENTS.get(name, name)) for name in fields}


def _of_a_call(loader: Loader, call: LoaderCall, stack: list[Place]) -> Controls:
    start = loader.settings
    controls = Controls(line=f"{_file_as_run(start, call.place)}:{call.place.line}", call=call)
    thread_workers = call.value_of("use_thread_workers")
    if thread_workers and ast.unparse(thread_workers) != "False":
        controls.obstacle = "its workers are threads, which the trials don't emulate"
        return controls
    controls.is_shared = call.may_build_others()
    differs_from_default = {"workers": start.workers > 0, "persistent": start.persistent, "pinned": start.pinned}
    for name, control in _torchs_arguments(start).items():
        value = call.value_of(control.argument)
        if value is not None and not isinstance(value, ast.Constant):
            flag = flags.flag_behind(value, stack, len(loader.ranks) > 1) if name in ("workers", "prefetch") else None
            control = Control(control.argument, flag, expression=ast.unparse(value))
        elif value is None and differs_from_default.get(name) and call.unpacked:
            control = Control(control.argument, expression=f"{ast.unparse(call.unpacked[0])}[{control.argument!r}]")
        controls.by_field[name] = control
    if not controls.by_field["workers"].is_in_the_call:
        controls.needs_workers = any(call.value_of(argument) is not None for argument in WITHOUT_WORKERS)
    if start.persistent and not controls.by_field["persistent"].is_in_the_call:
        controls.needs_workers = True
    return controls


def _file_as_run(start: EpochStart, place: Place) -> str:
    """Returns the file's path as the script knows it, which may go through a link."""
    files = [entry.rpartition(":")[0] for entry in start.stack]
    return next(file for file in files if Path(file).resolve() == place.source.path)


def _of_a_library(loader: Loader, stack: list[Place], is_on_gpu: bool) -> Controls:
    start = loader.settings
    controls = Controls(line=start.site, library=start.builder or start.loader_class.partition(".")[0])
    arguments = {"workers": "num_workers"}
    function = ""
    if controls.library == "transformers":
        arguments = {name: f"dataloader_{ARGUMENTS[name]}" for name in BASIC_FIELDS}
        function = "TrainingArguments"
    elif controls.library == "timm":
        arguments = {name: ARGUMENTS[name] for name in ("workers", "persistent", "pinned")}
        function = "create_loader"
    elif controls.library == "ultralytics":
        arguments = {"workers": "workers"}
        function = "train"
        controls.most_workers = (os.cpu_count() or 1) // len(loader.ranks)
        is_built_directly = _library_call(stack[:1], "build_dataloader") is not None
        if is_built_directly:
            function = "build_dataloader"
        elif not is_on_gpu and not start.workers:
            controls.obstacle = "Ultralytics sets `workers` to 0 on a CPU, whatever `train` is given"
        elif loader.role != TRAINING:
            controls.obstacle = "Ultralytics derives its workers from the training's `workers`"
    controls.by_field = {name: Control(argument) for name, argument in arguments.items()}
    found = _library_call(stack, function) if function else None
    if found:
        position, call = found
        controls.line = f"{_file_as_run(start, stack[position])}:{call.lineno}"
        for keyword in call.keywords:
            if keyword.arg == arguments["workers"]:
                flag = flags.flag_behind(keyword.value, stack[position:], len(loader.ranks) > 1)
                controls.by_field["workers"] = Control(keyword.arg, flag)
    return controls


def _library_call(stack: list[Place], function: str) -> tuple[int, ast.Call] | None:
    """Returns the call that takes a library's arguments, with the position of its file in the stack."""
    for position, place in enumerate(stack):
        is_built_earlier = function == "TrainingArguments"
        calls = place.source.nodes(ast.Call) if is_built_earlier else place.source.calls_at(place.line)
        for call in calls:
            if last_name(call).endswith(function):
                return position, call
    return None
