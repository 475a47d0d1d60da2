"""Datasets with one slow line, which a comment marks, or with a few slow samples."""

import time
from pathlib import Path

import torch
from common import Indexed, run_cases, sample, train
from PIL import Image
from torch.utils.data import DataLoader

KEPT = []  # loaders whose samples can be read again when the script ends
NAMES = [f"record-{number}" for number in range(400_000)]


def searching(number):
    is_known = f"record-{300_000 + number}" in NAMES  # by_an_operator
    values = torch.rand(4)
    return values, int(is_known)


def looping(number):
    values = torch.rand(4)
    total = sum(digit * digit for digit in range(100_000))  # in_a_loop
    return values, total % 4


def waiting(number):
    time.sleep(0.005)  # while_blocked
    return sample(number)


def opening(number):
    return Image.open(f"sized/{number}.jpg").convert("L").resize((4, 4)).getpixel((0, 0)), number % 4


def by_an_operator():
    train(DataLoader(Indexed(searching, count=512), 8, shuffle=True, num_workers=2), epochs=1)


def in_a_loop():
    train(DataLoader(Indexed(looping), 8, shuffle=True), epochs=1)


def while_blocked():
    train(DataLoader(Indexed(waiting), 8, shuffle=True, num_workers=2), epochs=1)


def huge_photos():
    Path("sized").mkdir(exist_ok=True)
    for number in range(60):
        side = 2000 if number % 20 == 7 else 32
        Image.effect_noise((side, side), 50).save(f"sized/{number}.jpg")
    KEPT.append(DataLoader(Indexed(opening, count=60), 4, shuffle=True))
    train(KEPT[0], epochs=2, step_s=0.2)  # so slow that no change is tried


run_cases(globals())
