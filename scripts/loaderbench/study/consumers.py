"""Resolving a consumer's name."""

import re
from dataclasses import replace
from pathlib import Path

from loaderbench.errors import UserError, unknown
from loaderbench.schema.parts import Consumer
from loaderbench.schema.study import Study
from loaderbench.study.identity import own_code_digest
from loaderbench.study.own_code import OWN, require_name

LONGEST_STEP_MS = 60_000
# MLPerf Storage's step times for ResNet-50, in seconds for a batch of 400.
PUBLISHED_STEPS = {"a100-resnet50": 0.435, "h100-resnet50": 0.224}
FAMILIES = {  # of torchvision 0.25, which isn't installed where studies are planned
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
SMALL_MODELS = {"text": ("tiny-gpt", "language"), "audio": ("tiny-speech", "speech"), "video": ("tiny-video", "action")}


def resolve_consumer(name: str, study: Study, task: str, medium: str = "image") -> Consumer:
    """`task` is the dataset's, which a user's own model is taken to be for."""
    if step := re.fullmatch(r"step: ?(\d+(?:\.\d+)?) ?ms", name):
        if not 0 < (milliseconds := float(step[1])) <= LONGEST_STEP_MS:
            raise UserError(f"{name!r}: a step takes more than 0 and at most {LONGEST_STEP_MS} ms")
        return Consumer(f"step:{milliseconds:g}ms", "emulated", False, step_s=milliseconds / 1e3)
    if own := OWN.fullmatch(name):
        require_name(file := Path(own["file"]), own["name"], "function")
        shown, module = f"{file.name}:{own['name']}", "detector" if task == "detection" else "classifier"
        module = SMALL_MODELS[medium][1] if medium in SMALL_MODELS else module
        return Consumer(shown, module, True, file=str(file), function=own["name"], code=own_code_digest(file))
    consumers = [
        Consumer("none", "none", False),
        Consumer("fasterrcnn", "detector", True, "detection", size=study.fasterrcnn_size),
        *(Consumer(model, "classifier", True, "classification", model) for model in CLASSIFIERS),
        *(Consumer(model, module, True) for model, module in SMALL_MODELS.values()),
        *(Consumer(card, "emulated", False, step_s=step, of_samples=400) for card, step in PUBLISHED_STEPS.items()),
    ]
    known = {consumer.name: consumer for consumer in consumers}
    if name.endswith(".py"):
        raise UserError(f"consumer {name!r}: add the function that builds the model, as in {name}:build")
    if name not in known:
        digits = re.search(r"\d+", name)
        raise UserError(unknown("consumer", name, [*known, f"step:{digits[0] if digits else 36}ms"]))
    meant = next((each for each, (model, _) in SMALL_MODELS.items() if model == name), "image")
    if name != "none" and meant != medium:
        hint = f"; {SMALL_MODELS[medium][0]}, step:36ms and file.py:function are" if medium in SMALL_MODELS else ""
        raise UserError(f"{name} is not for {medium}{'s' * (medium == 'image')}{hint}")
    return known[name]


def with_step(consumer: Consumer, paper_step: bool, compiled: bool) -> Consumer:
    """A compiled model has another name, so that one study can have both."""
    if not consumer.real:
        return consumer
    if compiled and consumer.module == "detector":
        raise UserError(
            f"`compile` is for classifiers; {consumer.name} would be compiled again for each count of boxes"
        )
    if compiled and consumer.module != "classifier":
        raise UserError(f"`compile` is for classifiers of images, which {consumer.name} is not")
    name = consumer.name + " (compiled)" * compiled
    return replace(consumer, name=name, paper_step=paper_step or None, compile=compiled or None)
