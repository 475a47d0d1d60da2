"""Samples with faults in their values, and correct ones that look like them.

Each function takes a sample's random generator and returns the sample.
"""

import numpy as np
import torch
from PIL import Image, ImageFilter

MEAN = np.array([0.485, 0.456, 0.406], np.float32)[:, None, None]
STD = np.array([0.229, 0.224, 0.225], np.float32)[:, None, None]
SIDE = 64


def photo(draw, side=SIDE):
    """Returns smooth colours with some grain, from 0 to 255 with the channels first."""
    coarse = Image.fromarray(draw.integers(0, 256, (5, 5, 3), np.uint8)).resize((side, side), Image.BICUBIC)
    pixels = np.asarray(coarse) + draw.integers(-12, 13, (side, side, 3))
    return pixels.clip(0, 255).astype(np.float32).transpose(2, 0, 1)


def normalised(pixels):
    return (pixels - MEAN) / STD


def usual(draw):
    return normalised(photo(draw) / 255)


def erased(draw):
    pixels = normalised((photo(draw) * draw.uniform(0.4, 1.6)).clip(0, 255) / 255)
    pixels[:, 10:40, 20:50] = draw.normal(size=(3, 30, 30))
    return pixels


def digit(draw):
    pixels = np.zeros((1, 28, 28), np.float32)
    pixels[0, 6:22, 10:18] = draw.integers(0, 256, (16, 8)) / 255
    return pixels


def sound(draw):
    return (draw.uniform(0.02, 0.2) * draw.normal(size=4000)).astype(np.float32)


def row(draw):
    return (draw.normal(size=6) * [10, 5, 2000, 1, 30, 4] + [40, 20, 9000, 3, 170, 0]).astype(np.float32)


def standard_row(draw):
    return draw.normal(size=6).astype(np.float32)


def scene(draw, classes=(3, 7), side=96):
    """Returns a photo with an ellipse for each class, and its mask."""
    pixels = photo(draw, side)
    mask = np.zeros((side, side), np.uint8)
    rows, columns = np.mgrid[:side, :side] / side
    for value in classes:
        top, left = draw.uniform(0.2, 0.8, 2)
        height, width = draw.uniform(0.1, 0.25, 2)
        inside = ((rows - top) / height) ** 2 + ((columns - left) / width) ** 2 < 1
        mask[inside] = value
        pixels[:, inside] = 0.4 * pixels[:, inside] + draw.uniform(0, 150, (3, 1))
    return pixels / 255, mask


def resized(draw, method, classes=(3, 7), side=SIDE, dtype=np.int64):
    pixels, mask = scene(draw, classes)
    pixels = torch.nn.functional.interpolate(torch.from_numpy(pixels)[None], side, mode="bilinear")[0]
    source = mask.astype(np.float32) if dtype == np.float32 else mask
    return pixels, np.array(Image.fromarray(source).resize((side, side), method)).astype(dtype)


def moved(draw, move_image, move_mask):
    pixels, mask = scene(draw)
    return move_image(pixels, draw).copy(), move_mask(mask, draw).astype(np.int64)


def unmoved(array, _):
    return array


def flipped(array, draw):
    return array[..., ::-1] if draw.random() < 0.5 else array


def cropped(array, draw):
    top, left = draw.integers(0, 32, 2)
    return array[..., top : top + SIDE, left : left + SIDE]


def rotated(mask, draw):
    return np.asarray(Image.fromarray(mask).rotate(draw.uniform(-30, 30)))


def blurred_mask(draw):
    pixels, mask = scene(draw, classes=(255,))
    return pixels, np.asarray(Image.fromarray(mask).filter(ImageFilter.GaussianBlur(1)), np.float32) / 255


def bordered_mask(draw):
    pixels, mask = scene(draw)
    mask[mask != np.roll(mask, 1, axis=0)] = 255
    return pixels, mask.astype(np.int64)


def nested_mask(draw):
    distance = np.hypot(*(np.mgrid[:SIDE, :SIDE] - draw.uniform(24, 40, (2, 1, 1))))
    mask = (distance < 15).astype(np.int64) + (distance < 14)
    return (photo(draw) / 600 + 0.3 * mask).astype(np.float32), mask


def heat_map(draw):
    distance = np.hypot(*(np.mgrid[:SIDE, :SIDE] - draw.uniform(10, 54, (2, 1, 1))))
    return usual(draw), (np.exp(-(distance**2) / 8) * (distance < 7)).astype(np.float32)


def distance_map(draw):
    distance = np.hypot(*(np.mgrid[:SIDE, :SIDE] - draw.uniform(24, 40, (2, 1, 1))))
    return (photo(draw) / 600 + 0.3 * (distance < 14)).astype(np.float32), np.float32(16 - distance).clip(0, 4)


def silence_as_a_class(draw):
    label = int(draw.integers(4))
    return sound(draw) * (label != 0), label


def hot(draw, width, count=1, dtype=np.float32):
    values = np.zeros(width, dtype)
    values[draw.integers(width, size=count)] = draw.integers(1, 6, count)
    return values


def few_ratings(draw, dtype):
    return hot(draw, 3000, count=1 + (draw.random() < 0.1), dtype=dtype)


def occupancy(draw):
    grid = np.full((1, 32, 32), -1, np.float32)
    grid[0, :5, : draw.integers(20, 32)] = 0
    return grid


def floored_spectrogram(draw):
    return np.log10(1e-3 + draw.random((1, 40, 50)) * (draw.random(50) < 0.7))


def noisy_and_clean_digit(draw):
    clean = np.zeros((28, 28), np.uint8)
    clean[8:20, 10 : draw.integers(16, 20)] = 253
    clean = np.asarray(Image.fromarray(clean).filter(ImageFilter.BoxBlur(0.5)), np.float32)
    return clean + draw.normal(0, 30, clean.shape), clean


def prices(draw, lowest, highest):
    return np.float32(draw.uniform(lowest, highest) + draw.normal(0, 0.001, (10, 2)))


# The name starts with the code of the fault, or with `fine`.
ONE_LOADER = {
    "not_finite-logarithm": lambda draw: np.log(usual(draw)),
    "not_finite-rare_row": lambda draw: {"x": row(draw) / np.float32(draw.random() > 0.02), "y": 1},
    "constant_input-zeros": lambda draw: (np.zeros((3, 32, 32), np.float32), int(draw.integers(5))),
    "constant_input-ignored_index": lambda draw: (row(np.random.default_rng(0)), int(draw.integers(5))),
    "constant_input-fallback": lambda draw: (usual(draw) * (draw.random() > 0.2), int(draw.integers(5))),
    "constant_input-cast": lambda draw: normalised((photo(draw) / 255).astype(np.uint8) / np.float32(255)),
    "constant_input-silence": lambda draw: {"audio": sound(draw).astype(np.int16)},
    "scaled_twice-divided": lambda draw: photo(draw) / 255 / 255,
    "scaled_twice-divided_and_normalised": lambda draw: {"image": normalised(photo(draw) / 255 / 255)},
    "scaled_twice-large_statistics": lambda draw: (photo(draw) / 255 - 255 * MEAN) / (255 * STD),
    "scaled_twice-small_statistics": lambda draw: normalised(photo(draw)),
    "scaled_twice-normalised": lambda draw: normalised(usual(draw)),
    "scaled_twice-halves": lambda draw: ((photo(draw) / 255 - 0.5) / 0.5 - 0.5) / 0.5,
    "scaled_twice-digits": lambda draw: (digit(draw) / 255 - 0.1307) / 0.3081,
    "scaled_twice-undivided_digits": lambda draw: (digit(draw) * 255 - 0.1307) / 0.3081,
    "mask_interpolated-bilinear": lambda draw: resized(draw, Image.BILINEAR),
    "mask_interpolated-three_classes": lambda draw: resized(draw, Image.BILINEAR, classes=(1, 2)),
    "mask_interpolated-enlarged": lambda draw: resized(draw, Image.BICUBIC, side=160),
    "mask_interpolated-fractions": lambda draw: resized(draw, Image.BILINEAR, classes=(1, 2), dtype=np.float32),
    "mask_misaligned-flips": lambda draw: moved(draw, flipped, flipped),
    "mask_misaligned-only_the_image": lambda draw: moved(draw, flipped, unmoved),
    "mask_misaligned-crops": lambda draw: moved(draw, cropped, cropped),
    "mask_misaligned-rotation": lambda draw: moved(draw, unmoved, rotated),
    "mask_misaligned-transposed": lambda draw: moved(draw, unmoved, lambda mask, _: mask.T),
    "fine-normalised": usual,
    "fine-bytes_as_floats": photo,
    "fine-dark": lambda draw: normalised((photo(draw) / 20).round() / 255),
    "fine-erased": erased,
    "fine-mixup": lambda draw: (0.7 * usual(draw) + 0.3 * usual(draw), draw.dirichlet(np.ones(5))),
    "fine-digits": lambda draw: (digit(draw) - 0.1307) / 0.3081,
    "fine-hounsfield": lambda draw: photo(draw)[:1] * 8 - 1000,
    "fine-log_mel": lambda draw: np.repeat(draw.normal(-5, 3, (1, 40, 50)).clip(-11.5), 3, axis=0),
    "fine-missing_targets": lambda draw: (row(draw), np.where(draw.random(3) < 0.3, np.nan, 1.0)),
    "fine-additive_mask": lambda draw: (draw.integers(99, size=20), np.triu(np.full((20, 20), -np.inf), 1)),
    "fine-constant_fields": lambda draw: {"token_type_ids": np.zeros(9, int), "input_ids": draw.integers(99, size=9)},
    "fine-silence_as_a_class": silence_as_a_class,
    "fine-atlas": lambda draw: (usual(np.random.default_rng(0)), usual(draw)),
    "fine-two_views": lambda draw: (digit(draw).round(), np.roll(digit(draw).round(), 5, axis=2)),
    "fine-one_hot": lambda draw: hot(draw, 20_000),
    "fine-few_ratings": lambda draw: few_ratings(draw, np.float32),
    "fine-few_whole_ratings": lambda draw: few_ratings(draw, np.int64),
    "fine-one_point": lambda draw: hot(draw, 320 * 320).reshape(1, 320, 320),
    "fine-featureless_graph": lambda draw: {"x": np.ones(8, np.float32), "edge_index": draw.integers(9, size=(2, 9))},
    "fine-occupancy": occupancy,
    "fine-floored_spectrogram": floored_spectrogram,
    "fine-denoising": noisy_and_clean_digit,
    "fine-nearest": lambda draw: resized(draw, Image.NEAREST),
    "fine-mask_first": lambda draw: dict(zip(("mask", "image"), scene(draw)[::-1], strict=True)),
    "fine-soft_mask": blurred_mask,
    "fine-ignored_border": bordered_mask,
    "fine-thin_ring": nested_mask,
    "fine-distance_map": distance_map,
    "fine-heat_map": heat_map,
    "fine-invisible_regions": lambda draw: (scene(draw, classes=())[0], scene(draw)[1].astype(np.int64)),
}

# Each has the samples of training, and those of validation.
TWO_LOADERS = {
    "fine-soaring_series": (lambda draw: prices(draw, -1.7, 1.7), lambda draw: prices(draw, 1.7, 60)),
    "scaled_differently-not_normalised": (erased, lambda draw: photo(draw) / 255),
    "scaled_differently-only_validation": (lambda draw: photo(draw) / 255, usual),
    "scaled_differently-not_divided": (lambda draw: photo(draw) / 255, photo),
    "scaled_differently-other_statistics": (usual, lambda draw: photo(draw) / 127.5 - 1),
    "scaled_differently-digits": (lambda draw: (digit(draw) - 0.1307) / 0.3081, digit),
    "scaled_differently-audio": (sound, lambda draw: sound(draw) * 32768),
    "scaled_differently-table": (standard_row, row),
    "scaled_differently-raw_training": (row, standard_row),
    "fine-augmented": (erased, usual),
    "fine-one_dark_class": (usual, lambda draw: normalised((photo(draw) / 4).round() / 255)),
    "fine-noise": (lambda draw: digit(draw) + draw.normal(0, 0.4, (1, 28, 28)).astype(np.float32), digit),
    "fine-quiet_class": (sound, lambda draw: sound(draw) / 10),
    "fine-one_class_of_a_table": (standard_row, lambda draw: standard_row(draw) / 5 + 1.5),
    "fine-trend": (
        lambda draw: np.float32(draw.uniform(-1.7, 1.7) + draw.normal(0, 0.02, (10, 2))),
        lambda draw: np.float32(draw.uniform(1.9, 2.1) + draw.normal(0, 0.02, (10, 2))),
    ),
    "fine-rising_prices": (lambda draw: prices(draw, 0.01, 0.1), lambda draw: prices(draw, 0.4, 0.99)),
    "fine-quiet_power_spectra": (
        lambda draw: draw.lognormal(0, 2, (1, 40, 50)),
        lambda draw: draw.lognormal(-5, 2, (1, 40, 50)),
    ),
    "fine-raw_table": (row, row),
}
