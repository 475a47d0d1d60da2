"""Resolving a consumer's name."""

import re
from dataclasses import replace
from pathlib import Path

from loaderbench.errors import UserError, unknown
from loaderbench.schema.parts import Consumer
from loaderbench.schema.study import Study
from loaderbench.study.identity import own_code_digest
from loaderbench.study.own_code import OWN, require_name
from loaderkit.media.traits import TRAITS, USUAL_MEDIUM

LONGEST_STEP_MS = 60_000
# MLPerf Storage's step times for ResNet-50, in seconds for one batch.
PUBLISHED_BATCH = 400
PUBLISHED_STEPS = {"a100-resnet50": 0.435, "h100-resnet50": 0.224}
# The names of torchvision 0.25's classifiers, by prefix. They are listed here because torchvision isn't installed where
# studies are planned.
FAMILIES = {
    "": "alexnet googlenet inception_v3 maxvit_t",
    "convnext_": "tiny small base large",
    "densenet": "121 161 169 201",
    "efficientnet_": "b0 b1 b2 b3 b4 b5 b6 b7 v2_s v2_m v2_l",
    "mnasnet": "0_5 0_75 1_0 1_3",
    "mobilenet_": "v2 v3_small v3_large",
    "regnet_x_": "400mf 800mf 1_6gf 3_2gf 8gf 16gf 32gf",
    "regnet_y_": "400mf 800mf 1_6gf 3_2gf 8gf 16gf 32gf 128gf",
    "resnet": "18 34 50 101 152",
    "resnext": "50_32x4d 101_32x8d 101_64x4d",
    "shufflenet_v2_x": "0_5 1_0 1_5 2_0",
    "squeezenet": "1_0 1_1",
    "swin_": "t s b v2_t v2_s v2_b",
    "vgg": "11 13 16 19 11_bn 13_bn 16_bn 19_bn",
    "vit_": "b_16 b_32 l_16 l_32 h_14",
    "wide_resnet": "50_2 101_2",
}
CLASSIFIERS = [family + member for family, members in FAMILIES.items() for member in members.split()]
# The medium of each small model that loaderbench ships.
SMALL_MODELS = {traits.small_model: medium for medium, traits in TRAITS.items() if traits.small_model}


def resolve_consumer(name: str, study: Study, task: str, medium: str = USUAL_MEDIUM) -> Consumer:
    """Returns the consumer that a name in a grid stands for.

    `task` is the dataset's task. A user's own model is assumed to be for that task.
    """
    step = re.fullmatch(r"step: ?(\d+(?:\.\d+)?) ?ms", name)
    if step:
        milliseconds = float(step[1])
        if not 0 < milliseconds <= LONGEST_STEP_MS:
            raise UserError(f"{name!r}: a step takes more than 0 and at most {LONGEST_STEP_MS} ms")
        return Consumer(f"step:{milliseconds:g}ms", module="emulated", real=False, step_s=milliseconds / 1e3)
    users_model = OWN.fullmatch(name)
    if users_model:
        return _users_model(Path(users_model["file"]), users_model["name"], task, medium)
    if name.endswith(".py"):
        raise UserError(f"consumer {name!r}: add the function that builds the model, as in {name}:build")

    shipped = {consumer.name: consumer for consumer in _shipped_consumers(study)}
    if name not in shipped:
        digits = re.search(r"\d+", name)
        raise UserError(unknown("consumer", name, [*shipped, f"step:{digits[0] if digits else 36}ms"]))
    if name != "none" and SMALL_MODELS.get(name, USUAL_MEDIUM) != medium:
        traits = TRAITS[medium]
        hint = f"; {traits.small_model}, step:36ms and file.py:function are" if traits.small_model else ""
        raise UserError(f"{name} is not for {traits.plural}{hint}")
    return shipped[name]


def _users_model(file: Path, function: str, task: str, medium: str) -> Consumer:
    require_name(file, function, "function")
    module = TRAITS[medium].trained_by
    if module is None:
        module = "detector" if task == "detection" else "classifier"
    name = f"{file.name}:{function}"
    return Consumer(name, module=module, real=True, file=str(file), function=function, code=own_code_digest(file))


def _shipped_consumers(study: Study) -> list[Consumer]:
    consumers = [
        Consumer("none", module="none", real=False),
        Consumer("fasterrcnn", module="detector", real=True, task="detection", size=study.fasterrcnn_size),
    ]
    for model in CLASSIFIERS:
        consumers.append(Consumer(model, module="classifier", real=True, task="classification", model=model))
    for traits in TRAITS.values():
        if traits.small_model and traits.trained_by:
            consumers.append(Consumer(traits.small_model, module=traits.trained_by, real=True))
    for card, step_s in PUBLISHED_STEPS.items():
        consumers.append(Consumer(card, module="emulated", real=False, step_s=step_s, of_samples=PUBLISHED_BATCH))
    return consumers


def with_step(consumer: Consumer, paper_step: bool, compiled: bool) -> Consumer:
    """Returns the consumer with the settings of its training step, if it is a real model.

    A compiled model gets another name, so that one study can time a model both compiled and not.
    """
    if not consumer.real:
        return consumer
    if compiled and consumer.module == "detector":
        raise UserError(
            f"`compile` is for classifiers; {consumer.name} would be compiled again for each count of boxes"
        )
    if compiled and consumer.module != "classifier":
        raise UserError(f"`compile` is for classifiers of images, which {consumer.name} is not")
    name = f"{consumer.name} (compiled)" if compiled else consumer.name
    return replace(consumer, name=name, paper_step=paper_step or None, compile=compiled or None)
