"""Loaders with one fault each, beside their corrections and what only looks like them."""

import io
import random
from itertools import cycle, islice

import numpy as np
import torch
from common import COUNT, Indexed, Stream, everything, own_part, run_cases, sample, shuffled, train
from PIL import Image
from torch.utils.data import DataLoader, DistributedSampler, WeightedRandomSampler, get_worker_info

TWO = {"batch_size": 16, "num_workers": 2}


def noisy(number):
    values, label = sample(number)
    return values + torch.rand(4), label


class Compose:
    def __init__(self, transforms):
        self.transforms = transforms

    def __call__(self, value):
        for step in self.transforms:
            value = step(value)
        return value


def photo(number):
    Image.new("RGB", (8, 8), (number, 0, 0)).save(encoded := io.BytesIO(), "PNG")
    steps = Compose([lambda image: torch.tensor(np.array(image)) + torch.rand(1)])
    return steps(Image.open(encoded).convert("RGB")), number * 4 // COUNT


def duplicates_across_workers():
    train(DataLoader(data := Stream(everything), **TWO), before=data.set_epoch)


def duplicates_across_workers__that_augment():
    train(DataLoader(data := Stream(everything, noisy), **TWO), before=data.set_epoch)


def duplicates_across_workers__that_shuffle_and_augment():
    train(DataLoader(Stream(lambda _: random.sample(range(COUNT), COUNT), photo), **TWO))


def duplicates_across_workers__that_batch_themselves():
    def batch(number):
        return torch.arange(16.0).view(8, 2) + 16 * number, torch.arange(8) % 4

    data = Stream(lambda epoch: shuffled(range(64), epoch), batch)
    train(DataLoader(data, batch_size=None, num_workers=2), before=data.set_epoch)


def duplicates_across_workers__that_ignore_the_index():
    numbers = iter(everything(0))
    train(DataLoader(Indexed(lambda _: sample(next(numbers))), shuffle=True, **TWO))


def fine_split_among_workers():
    train(DataLoader(data := Stream(lambda epoch: own_part(everything(epoch))), **TWO), before=data.set_epoch)


def fine_split_after_decoding():
    class Late(Stream):
        def __iter__(self):
            return iter(own_part(list(super().__iter__())))

    train(DataLoader(data := Late(everything, photo), **TWO), before=data.set_epoch)


def fine_with_real_duplicates():
    data = Stream(lambda epoch: own_part(everything(epoch)), lambda number: sample(number // 4 * 4))
    train(DataLoader(data, **TWO), before=data.set_epoch)


def fine_stream_with_replacement():
    train(DataLoader(Stream(lambda _: random.choices(range(COUNT), k=COUNT)), **TWO))


def fine_sampler_with_replacement():
    train(DataLoader(Indexed(), sampler=WeightedRandomSampler(range(1, COUNT + 1), COUNT), **TWO))


def same_order_every_epoch():
    train(DataLoader(data := Indexed(noisy), sampler=DistributedSampler(data, 1, 0), **TWO))


def stale_dataset():
    data = Stream(lambda epoch: own_part(everything(epoch)))
    train(DataLoader(data, persistent_workers=True, **TWO), before=data.set_epoch)


def same_order_every_epoch__without_end():
    train(islice(DataLoader(Stream(lambda _: cycle(everything(0))), 16), 40), epochs=1)


def fine_batches_read_ahead():
    for _ in range(2):
        train(list(DataLoader(Indexed(), 16, shuffle=True)), epochs=1)


def fine_buckets_by_length():
    buckets = [list(range(first, first + 16)) for first in shuffled(range(0, COUNT, 16), 0)]
    train(DataLoader(Indexed(lambda number: torch.ones(3) * number), batch_sampler=buckets), epochs=1)


def fine_stored_shuffled():
    train(DataLoader([sample(number) for number in everything(0)], 16), epochs=1)


def fine_stream_with_a_counter():
    data = Stream(lambda epoch: enumerate(everything(epoch)), lambda each: (*sample(each[1]), each[0]))
    train(DataLoader(data, 16), before=data.set_epoch)


def fine_with_set_epoch():
    sampler = DistributedSampler(data := Indexed(noisy), 1, 0)
    train(DataLoader(data, sampler=sampler, persistent_workers=True, **TWO), before=sampler.set_epoch)


def fine_dataset_that_shuffles_itself():
    order = list(range(COUNT))
    train(DataLoader(Indexed(lambda index: sample(order[index])), **TWO), before=lambda _: random.shuffle(order))


def fine_random_windows():
    train(DataLoader(Indexed(lambda _: torch.arange(8) + torch.randint(10**6, ())), **TWO))


def fine_random_pairs_with_alternating_labels():
    train(DataLoader(Indexed(lambda index: (torch.rand(4), torch.rand(4), index % 2)), 16))


def poorly_shuffled():
    train(DataLoader(Indexed(), batch_size=16), epochs=1)


def poorly_shuffled__by_a_small_buffer():
    def buffered(epoch):
        return [each for first in range(0, COUNT, 16) for each in shuffled(range(first, first + 16), epoch)]

    train(DataLoader(data := Stream(buffered), batch_size=16), before=data.set_epoch)


def fine_shuffled():
    train(DataLoader(Indexed(), shuffle=True, batch_size=16))


class Jitter:
    def __init__(self, seeds_itself=False):
        self.generator = np.random.default_rng(0)
        self.seeds_itself = seeds_itself

    def __call__(self, number):
        if self.seeds_itself:
            self.generator.bit_generator.state = np.random.PCG64(get_worker_info().seed).state
            self.seeds_itself = False
        values, label = sample(number)
        return values + self.generator.random(1 + number % 7).sum(), label


def drawing(draw):
    return Indexed(lambda number: (sample(number)[0] + sum(draw() for _ in range(1 + number % 7)), number))


def same_randomness_across_workers():
    train(DataLoader(Indexed(Jitter()), shuffle=True, **TWO))


def same_randomness_across_workers__by_numpys_seed():
    train(DataLoader(drawing(np.random.rand), shuffle=True, worker_init_fn=lambda _: np.random.seed(1), **TWO))


def same_randomness_across_workers__by_pythons_seed():
    train(DataLoader(drawing(random.random), shuffle=True, worker_init_fn=lambda _: random.seed(1), **TWO))


def same_randomness_across_workers__by_torchs_seed():
    train(DataLoader(Indexed(noisy), shuffle=True, worker_init_fn=lambda _: torch.manual_seed(1), **TWO))


def same_randomness_across_workers__by_one_seed_for_each_sample():
    train(DataLoader(drawing(lambda: np.random.default_rng(42).random()), shuffle=True, **TWO))


def fine_seed_for_each_index():
    train(DataLoader(Indexed(lambda index: (np.random.default_rng(index).random(), index)), shuffle=True, **TWO))


def fine_generator_seeded_in_the_worker():
    train(DataLoader(Indexed(Jitter(seeds_itself=True)), shuffle=True, **TWO))


def fine_seeds_of_their_own():
    train(DataLoader(drawing(np.random.rand), shuffle=True, worker_init_fn=lambda _: np.random.seed(), **TWO))


def fine_seed_that_nothing_draws_from():
    train(DataLoader(Indexed(), shuffle=True, worker_init_fn=lambda _: np.random.seed(1), **TWO))


def fine_shared_shuffle_before_the_split():
    generator = random.Random()
    data = Stream(lambda _: own_part(generator.sample(range(COUNT), COUNT)))
    train(DataLoader(data, **TWO), before=generator.seed)


def keeping(most):
    kept = []

    def make(number):
        kept[:] = [*kept, np.ones(50_000)][-most:]
        return sample(number)

    return Indexed(make)


def memory_growth():
    train(DataLoader(keeping(COUNT), shuffle=True, **TWO))


def fine_bounded_cache():
    train(DataLoader(keeping(16), shuffle=True, **TWO))


def naming(names):
    return Indexed(
        lambda number: sample(number + 0 * sum(map(len, names[number * 290 : number * 290 + 290 : 3])), 1024), 1024
    )


def memory_growth__by_copying_a_list():
    train(DataLoader(naming([f"{number:0>200}" for number in range(300_000)]), shuffle=True, **TWO), 1)


def fine_names_in_an_array():
    train(DataLoader(naming(np.array([f"{n:0>200}" for n in range(300_000)], "S")), shuffle=True, **TWO), 1)


def fine_validation_in_order():
    with torch.no_grad():
        for _ in range(2):
            list(DataLoader(Indexed(), **TWO))


if __name__ == "__main__":
    run_cases(globals())
