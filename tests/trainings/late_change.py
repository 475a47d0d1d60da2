"""The watch ends long before the loop changes its Datasets. It also has a stream that is split among workers twice."""

from common import Indexed, Stream, everything, own_part, sample, train
from torch.utils.data import DataLoader

KEPT = {"batch_size": 16, "shuffle": True, "num_workers": 1, "persistent_workers": True}


class Resized(Indexed):
    size = 4

    def set_size(self, size):
        self.size = size

    def __getitem__(self, index):
        return sample(index)[0][: self.size]


stream = Stream(lambda epoch: own_part(own_part(everything(epoch))))
train(DataLoader(stream, 16, num_workers=2), epochs=1, step_s=0.5)  # too slow for trials

assigned = Resized()
called = Resized()
switched = Resized()
loaders = [
    DataLoader(assigned, **KEPT),
    DataLoader(called, **KEPT),
    DataLoader(switched, **KEPT),
]
for epoch in range(10**6):
    if epoch == 10**5:
        assigned.size = 2
    called.set_size(4 - epoch // 10**5)
    switched.size = 4
    for _ in zip(*loaders, strict=True):
        train([None], epochs=1, step_s=0.1)
    switched.size = 2
