"""Under torchrun, checks that each framework gets the same batches from loaderkit's DataLoader as from torch's."""

import os
import sys

import accelerate
import lightning
import torch
import transformers
from torch.utils import data

import dataloader_cases as cases
import loaderkit
from loaderkit.dataloader.cached import _current

PHOTOS = sys.argv[1]
QUIET = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False, "enable_model_summary": False}

seen = []


def note(batch):
    seen.append([part.clone() for part in batch])


class Classifier(lightning.LightningModule):
    def __init__(self, make_loader):
        super().__init__()
        self.network = torch.nn.Linear(1, 1)
        self.make_loader = make_loader

    def training_step(self, batch):
        note(batch)
        return self.network(batch[0].mean().view(1)).sum()

    def validation_step(self, batch):
        note(batch)

    def predict_step(self, batch):
        note(batch)

    def val_dataloader(self):
        """Lightning rebuilds a loader from a hook by its arguments, and any other by its attributes."""
        return self.make_loader(3)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def with_lightning(make_loader):
    lightning.seed_everything(0, workers=True)
    trainer = lightning.Trainer(
        max_epochs=2, accelerator="cpu", devices=2, strategy="ddp", num_sanity_val_steps=0, **QUIET
    )
    trainer.fit(Classifier(make_loader), make_loader(2, shuffle=True))
    trainer.predict(Classifier(make_loader), make_loader(4))


def with_a_distributed_sampler(make_loader):
    sampler = data.DistributedSampler(range(12))
    loader = make_loader(2, sampler=sampler)
    for epoch in range(2):
        sampler.set_epoch(epoch)
        for batch in loader:
            note(batch)
    if isinstance(loader, loaderkit.DataLoader):
        caches_of_ranks = [None, None]
        inode = os.fstat(loader._cache_slot.cache.file.descriptor).st_ino
        torch.distributed.all_gather_object(caches_of_ranks, inode)
        assert caches_of_ranks == [inode, inode], "the ranks have caches of their own"


def with_accelerate(make_loader):
    loader = accelerate.Accelerator(cpu=True).prepare(make_loader(2, shuffle=True, persistent_workers=True))
    for _ in range(2):
        for batch in loader:
            note(batch)


def with_the_trainer(make_loader):
    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return self.accelerator.prepare(make_loader(2, shuffle=True, collate_fn=as_dictionary))

        def compute_loss(self, model, inputs, **options):
            note(inputs.values())
            return model(inputs["images"].mean().view(1)).sum()

    arguments = transformers.TrainingArguments(
        "trained", num_train_epochs=2, use_cpu=True, save_strategy="no", report_to=[], disable_tqdm=True
    )
    Trainer(torch.nn.Linear(1, 1), arguments, train_dataset=range(12)).train()


def as_dictionary(samples):
    images, labels = data.default_collate(samples)
    return {"images": images, "labels": labels}


def label_with_its_worker(label):
    """Returns the label, and whether a worker of loaderkit's that has a cache has read the sample."""
    return torch.tensor([label, data.get_worker_info() is not None and _current.get() is not None])


def batches_of(use, loader_class, **extra):
    def make_loader(*args, **options):
        dataset = cases.folder(PHOTOS, target_transform=label_with_its_worker)
        return loader_class(dataset, *args, num_workers=1, **options, **extra)

    seen.clear()
    cases.seed_everything()
    use(make_loader)
    is_ours = loader_class is loaderkit.DataLoader
    assert len(seen) >= 6, use
    assert all((labels[:, 1] == is_ours).all() for _, labels in seen), f"{use.__name__} lost the workers or the cache"
    return [(images, labels[:, 0]) for images, labels in seen], cases.draws()


if __name__ == "__main__":
    for use in (with_lightning, with_a_distributed_sampler, with_accelerate, with_the_trainer):
        expected = batches_of(use, data.DataLoader)
        cases.assert_same(batches_of(use, loaderkit.DataLoader, cache="9MB"), expected, cases.LEVEL)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    print("All uses passed")
