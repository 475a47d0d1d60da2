"""Loaders under torchrun with one fault each, beside their corrections and what only looks like them."""

import random

import torch
import torch.distributed as dist
from common import COUNT, Indexed, Stream, everything, own_part, run_cases, sample, shuffled, train
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, RandomSampler, Subset


def duplicates_across_ranks():
    torch.manual_seed(0)
    train(DataLoader(Indexed(), 16, shuffle=True))


def duplicates_across_ranks__in_other_orders():
    torch.manual_seed(RANK)
    train(DataLoader(Indexed(), 16, shuffle=True))


def duplicates_across_ranks__by_the_samplers_seed():
    sampler = DistributedSampler(data := Indexed(), seed=10 * RANK)
    train(DataLoader(data, 16, sampler=sampler), before=sampler.set_epoch)


def duplicates_across_ranks__of_a_stream():
    train(DataLoader(data := Stream(lambda epoch: own_part(everything(epoch))), 16, num_workers=2), 2, data.set_epoch)


def duplicates_across_ranks__by_a_split_of_their_own():
    sampler = DistributedSampler(data := Subset(Indexed(), everything(RANK)))
    train(DataLoader(data, 16, sampler=sampler), before=sampler.set_epoch)


def duplicates_across_ranks__by_shuffling_shards_differently():
    def numbers(epoch):
        shards = shuffled(range(16), seed=10 * epoch + RANK)[RANK::2]
        return random.sample([16 * shard + place for shard in shards for place in range(16)], COUNT // 2)

    train(DataLoader(data := Stream(numbers), 16), before=data.set_epoch)


class Share:
    def __init__(self, batch_sampler):
        self.batch_sampler = batch_sampler

    def __iter__(self):
        return iter(list(self.batch_sampler)[RANK::2])


def samples_never_come__by_two_splits():
    sampler = DistributedSampler(data := Indexed())
    train(DataLoader(data, batch_sampler=Share(BatchSampler(sampler, 16, False))), before=sampler.set_epoch)


def samples_never_come__by_splitting_a_part():
    sampler = DistributedSampler(data := Subset(Indexed(), range(RANK, COUNT, 2)))
    train(DataLoader(data, 16, sampler=sampler), before=sampler.set_epoch)


def seeded(seed, make):
    torch.manual_seed(seed)
    sampler = DistributedSampler(data := Indexed(make))
    return {"dataset": data, "batch_size": 16, "sampler": sampler}, sampler.set_epoch


def same_randomness_across_ranks():
    options, set_epoch = seeded(0, lambda _: torch.rand(4))
    train(DataLoader(**options, num_workers=1), before=set_epoch)


def same_randomness_across_ranks__by_a_generator():
    generator = random.Random(0)
    options, set_epoch = seeded(RANK, lambda _: torch.arange(4) + generator.randrange(10**6))
    train(DataLoader(**options), before=set_epoch)


def fine_equal_seeds_on_other_samples():
    options, set_epoch = seeded(0, lambda number: sample(number)[0] + torch.rand(4))
    train(DataLoader(**options), before=set_epoch)


def fine_seed_for_each_rank():
    options, set_epoch = seeded(RANK, lambda _: torch.rand(4))
    train(DataLoader(**options), before=set_epoch)


def same_order_every_epoch():
    train(DataLoader(data := Indexed(), 16, sampler=DistributedSampler(data)))


def fine_distributed_sampler_that_pads():
    sampler = DistributedSampler(data := Indexed(count=COUNT - 1))
    train(DataLoader(data, 16, sampler=sampler), before=sampler.set_epoch)


def fine_part_of_its_own():
    torch.manual_seed(0)
    train(DataLoader(Subset(Indexed(), range(RANK, COUNT, 2)), 16, shuffle=True))


def fine_with_replacement():
    torch.manual_seed(RANK)
    train(DataLoader(data := Indexed(), 16, sampler=RandomSampler(data, replacement=True)))


def fine_stream_with_real_duplicates():
    data = Stream(lambda epoch: everything(epoch)[RANK::2], lambda number: sample(number // 4 * 4))
    train(DataLoader(data, 16), before=data.set_epoch)


def uneven_ranks():
    train(DataLoader(data := Stream(lambda epoch: everything(epoch)[RANK::2][RANK * 32 :]), 16), 2, data.set_epoch)


def uneven_ranks__by_their_parts():
    train(DataLoader(Subset(Indexed(), range(RANK, COUNT - 64 * RANK, 2)), 16, shuffle=True))


def fine_even_stream():
    train(DataLoader(data := Stream(lambda epoch: everything(epoch)[RANK::2]), 16), before=data.set_epoch)


def fine_validation_on_every_rank():
    with torch.no_grad():
        list(DataLoader(Indexed(), 16))


if __name__ == "__main__":
    dist.init_process_group("gloo")
    RANK = dist.get_rank()
    run_cases(globals())
    dist.barrier()
    dist.destroy_process_group()
