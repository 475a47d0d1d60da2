"""Turning each loader's best change into changed files, flags, and what is left to do by hand."""

import ast
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from loaderbench.profile.agent.tuning.trial_messages import Setting
from loaderbench.profile.analysis.loaders import Loader
from loaderbench.profile.cure import edits
from loaderbench.profile.cure.controls import ARGUMENTS, WITHOUT_WORKERS, Controls, find_controls
from loaderbench.profile.cure.diffs import ChangedFile
from loaderbench.profile.cure.loader_call import LoaderCall
from loaderbench.profile.cure.source import Edit, Source
from loaderbench.profile.tuning.harmful_settings import predicted_harm
from loaderbench.profile.tuning.suggestions import as_python, describe_change, needs_fork
from loaderbench.profile.types import LoaderProfile


@dataclass
class LoaderPlan:
    """How one loader's best change is made. Each of its settings is in one of the three dictionaries."""

    loader: Loader
    profile: LoaderProfile
    controls: Controls
    patched: dict[str, Any] = field(default_factory=dict)
    by_flag: dict[str, Any] = field(default_factory=dict)
    by_hand: dict[str, Any] = field(default_factory=dict)

    def describe(self, settings: dict[str, Any]) -> str:
        return describe_change(self.loader, self.controls, settings)

    def leave_to_the_user(self, reason: str) -> None:
        if self.patched:
            self.profile.notes.append(f"No patch was written for this loader, as {reason}.")
        self.by_hand |= self.patched
        self.patched = {}


@dataclass
class Plan:
    loaders: list[LoaderPlan]
    files: list[ChangedFile]


def make_plan(loaders: list[Loader], profiles: list[LoaderProfile], began: float) -> Plan:
    """Returns how to make the best changes, and adds notes on what the patch lacks. `began` is when the script did."""
    plans: list[LoaderPlan] = []
    for loader, profile in zip(loaders, profiles, strict=True):
        if not profile.fixes:
            continue
        plan = _divide_settings(loader, profile)
        if any(earlier.patched and earlier.controls.line == plan.controls.line for earlier in plans):
            plan.leave_to_the_user("its line is changed for another loader")
        elif harm := _harm_to_others(plan, loaders):
            plan.leave_to_the_user(f"its line also builds another loader, where {harm}")
        elif plan.controls.call and plan.controls.call.source.path.stat().st_mtime > began:
            plan.leave_to_the_user("its file has changed since the script began")
        plans.append(plan)

    plans_by_file: dict[Path, list[LoaderPlan]] = defaultdict(list)
    for plan in plans:
        if plan.patched and plan.controls.call:
            plans_by_file[plan.controls.call.source.path].append(plan)
    files = []
    for in_one_file in plans_by_file.values():
        try:
            files.append(change_file([(plan.controls, _call_arguments(plan)) for plan in in_one_file]))
        except (SyntaxError, ValueError):
            for plan in in_one_file:
                plan.leave_to_the_user("its call is written in a way that can't be changed safely")
    for plan in plans:
        _note_what_is_left(plan)
    return Plan(plans, files)


def _divide_settings(loader: Loader, profile: LoaderProfile) -> LoaderPlan:
    controls = find_controls(loader, profile.timed_on_gpu)
    plan = LoaderPlan(loader, profile, controls)
    can_swap = controls.call is not None and edits.class_node(controls.call) is not None
    settings = profile.fixes[0].settings
    for name, value in settings.items():
        control = controls.by_field.get(name)
        lacks_its_class = name in ("loaderkit", "cache") and "loaderkit" in settings and not can_swap
        if control and control.flag and value is not None:
            plan.by_flag[name] = value
        elif controls.call and control and control.is_in_the_call and name != "one_thread" and not lacks_its_class:
            plan.patched[name] = value
        else:
            plan.by_hand[name] = value
    return plan


def _harm_to_others(plan: LoaderPlan, loaders: list[Loader]) -> str | None:
    """Returns the harm that the patch could do to another loader that was seen to come from the same line."""
    for other in loaders:
        start = other.settings
        if other is plan.loader or start.site != plan.loader.settings.site:
            continue
        setting = Setting(start.workers, start.persistent, start.prefetch, start.pinned)._replace(**plan.patched)
        if start.iterable and setting.workers != start.workers:
            return "other workers could repeat the samples of an IterableDataset"
        if harm := predicted_harm(other, setting):
            return harm
    return None


def _call_arguments(plan: LoaderPlan) -> dict[str, Any]:
    settings = plan.profile.fixes[0].settings
    return plan.patched | ({"fork": True} if needs_fork(plan.loader, settings) else {})


def change_file(changes: list[tuple[Controls, dict[str, Any]]]) -> ChangedFile:
    """Returns the file in which each loader's call has its settings. All the calls are in that one file."""
    calls = [(controls.call, settings) for controls, settings in changes if controls.call]
    source = calls[0][0].source
    all_edits: list[Edit] = []
    swapped = []
    for call, settings in calls:
        all_edits += edits.set_arguments(call, _argument_texts(call, settings))
        named = edits.class_node(call)
        if settings.get("loaderkit") and named:
            swapped.append(_same_node_in(source, named))
    if swapped:
        all_edits += edits.use_loaderkit(source, swapped)
    return ChangedFile(source.path, source.content, source.edited(all_edits), source.encoding)


def _same_node_in(source: Source, node: ast.expr) -> ast.expr:
    """Returns the node from this reading of the file, as each loader has read the file for itself."""
    span = (source.start(node), source.end(node))
    return next(other for other in source.nodes(type(node)) if (source.start(other), source.end(other)) == span)


def _argument_texts(call: LoaderCall, settings: dict[str, Any]) -> dict[str, str]:
    """Returns each argument's new text. One that needs workers is guarded if their number is not a constant."""
    texts = {argument: as_python(settings[name]) for name, argument in ARGUMENTS.items() if name in settings}
    if settings.get("fork"):
        texts["multiprocessing_context"] = '"fork"'
    if settings.get("workers") == 0:
        return texts | {name: text for name, text in WITHOUT_WORKERS.items() if call.value_of(name) is not None}
    has_workers = None if "workers" in settings else _condition_for_workers(call)
    if has_workers:
        if settings.get("persistent"):
            texts["persistent_workers"] = has_workers
        for name in ("prefetch_factor", "multiprocessing_context"):
            if texts.get(name, "None") != "None":
                texts[name] = f"{texts[name]} if {has_workers} else None"
    return texts


def _condition_for_workers(call: LoaderCall) -> str | None:
    """Returns an expression that tells whether the call has workers, or None if it always has."""
    workers = call.own_value_of("num_workers")
    if workers is None and call.unpacked:
        return f'{_operand(call.unpacked[0])}.get("num_workers", 0) > 0'
    if workers is None and call.partial:
        workers = call.value_of("num_workers")
    if workers is None or isinstance(workers, ast.Constant):
        return None
    return f"{_operand(workers)} > 0"


def _operand(node: ast.expr) -> str:
    is_simple = isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call)
    return ast.unparse(node) if is_simple else f"({ast.unparse(node)})"


def _note_what_is_left(plan: LoaderPlan) -> None:
    if not plan.patched:
        return
    if plan.by_flag:
        plan.profile.notes.append(f"For the whole gain, run the patched script with `{plan.describe(plan.by_flag)}`.")
    if plan.by_hand:
        plan.profile.notes.append(f"The patch lacks a part of the change. Set by hand: {plan.describe(plan.by_hand)}.")
