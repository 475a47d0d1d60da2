"""Loaders with faults in their values, and correct ones."""

import time

import numpy as np
import torch
from common import WEIGHT, Indexed, run_cases, train
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

NORMALISE = transforms.Normalize([0.5] * 3, [0.5] * 3)


def photos(*steps):
    return ImageFolder("photos", transforms.Compose([transforms.Resize((32, 32)), transforms.ToTensor(), *steps]))


def gappy(index):
    return torch.rand(4), torch.tensor([index, float("nan")])


def fine_targets_that_the_loss_masks():
    for _, targets in DataLoader(Indexed(gappy, 64), 16, shuffle=True):
        (WEIGHT * targets.nan_to_num()).sum().backward()


def masked(are_seeded_alike):
    """The images are noise, so only the calls of the transform can show whether the masks lie on them."""
    augment = transforms.Compose([transforms.RandomCrop(32), transforms.RandomHorizontalFlip()])

    def sample(index):
        image = transforms.functional.to_pil_image(torch.rand(3, 40, 40))
        mask = Image.new("L", (40, 40))
        mask.paste(1, (index % 20, 8, index % 20 + 12, 24))
        state = torch.get_rng_state()
        image = augment(image)
        if are_seeded_alike:
            torch.set_rng_state(state)
        return transforms.functional.to_tensor(image), torch.tensor(np.array(augment(mask))).long()

    return Indexed(sample, 32)


def mask_misaligned__by_two_calls():
    train(DataLoader(masked(are_seeded_alike=False), 8, shuffle=True), epochs=1)


def fine_masks_with_the_images_seed():
    train(DataLoader(masked(are_seeded_alike=True), 8, shuffle=True), epochs=1)


def not_finite__in_targets():
    for _, targets in DataLoader(Indexed(gappy, 64), 16, shuffle=True):
        (WEIGHT * targets).sum().backward()


def not_finite__after_a_step():
    for images, _ in DataLoader(photos(NORMALISE, transforms.Lambda(torch.log)), 30, shuffle=True):
        (WEIGHT * images).sum().backward()
        time.sleep(0.2)  # so that no other settings are tried


def not_finite__by_a_division():
    def standardised(index):
        row = np.random.default_rng(index).random(8) * (index != 37)
        row /= row.std()
        return row, index % 3

    train(DataLoader(Indexed(standardised, 64), 16, shuffle=True), epochs=1, step_s=0.1)


def constant_input__by_one_buffer():
    buffer = np.zeros(8, np.float32)

    def fill(index):
        buffer[:] = np.arange(8) + index
        return {"features": buffer, "label": index % 3}

    train(DataLoader(Indexed(fill), 16, shuffle=True), epochs=1)


def scaled_twice():
    train(DataLoader(photos(lambda image: image / 255), 16, shuffle=True, num_workers=1), epochs=1)


def fine_photos():
    train(DataLoader(photos(NORMALISE), 16, shuffle=True), epochs=1)


if __name__ == "__main__":
    run_cases(dict(globals()))  # a warning adds a global
