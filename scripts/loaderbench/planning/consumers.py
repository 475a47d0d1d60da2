"""Resolving a consumer's name."""

import ast
import re
from pathlib import Path

from loaderbench.errors import UserError, unknown
from loaderbench.planning.identity import code_digest, parse
from loaderbench.planning.study import OWN_MODEL, missing_path
from loaderbench.records import Json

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


def resolve_consumer(name: str, study: Json, task: str) -> Json:
    """`task` is the dataset's, which a user's own model is taken to be for."""
    if step := re.fullmatch(r"step: ?(\d+(?:\.\d+)?) ?ms", name):
        if not 0 < (milliseconds := float(step[1])) <= LONGEST_STEP_MS:
            raise UserError(f"{name!r}: a step takes more than 0 and at most {LONGEST_STEP_MS} ms")
        return {"name": f"step:{milliseconds:g}ms", "module": "emulated", "real": False, "step_s": milliseconds / 1e3}
    if own := OWN_MODEL.fullmatch(name):
        return _own_model(Path(own["file"]), own["function"], task)
    known: dict[str, Json] = {
        "none": {"module": "none", "real": False},
        "fasterrcnn": {"module": "detector", "real": True, "task": "detection", "size": study["fasterrcnn_size"]},
    }
    for model in CLASSIFIERS:
        known[model] = {"module": "classifier", "real": True, "task": "classification", "model": model}
    for accelerator, seconds in PUBLISHED_STEPS.items():
        known[accelerator] = {"module": "emulated", "real": False, "step_s": seconds, "of_samples": 400}
    if name.endswith(".py"):
        raise UserError(f"consumer {name!r}: add the function that builds the model, as in {name}:build")
    if name not in known:
        digits = re.search(r"\d+", name)
        raise UserError(unknown("consumer", name, [*known, f"step:{digits[0] if digits else 36}ms"]))
    return {"name": name, **known[name]}


def _own_model(file: Path, function: str, task: str) -> Json:
    if not file.is_file():
        raise UserError(missing_path("file", file))
    names = set()
    for node in ast.walk(parse(file)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    if function not in names and "*" not in names:
        raise UserError(f"{file}: {unknown('function', function, sorted(names))}")
    module = "detector" if task == "detection" else "classifier"
    own = {"file": str(file), "function": function, "code": code_digest(file)}
    return {"name": f"{file.name}:{function}", "module": module, "real": True, **own}
