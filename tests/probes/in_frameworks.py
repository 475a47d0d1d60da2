"""Uses an export in Lightning, Fabric and Accelerate under torchrun, and saves the labels that this rank gets."""

import json
import os
from pathlib import Path

import accelerate
import lightning
import torch
from load_data import make_loader

seen = {name: [] for name in ("fit", "validate", "predict", "predict from a hook", "fabric", "accelerate")}


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        seen["fit"] += batch[1].tolist()
        return self.network(batch[0].mean().view(1)).sum()

    def validation_step(self, batch):
        seen["validate"] += batch[1].tolist()

    def predict_step(self, batch):
        return batch[1].tolist()

    def predict_dataloader(self):
        return make_loader(train=False, num_workers=0)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def labels_of(loader):
    return [label for _, labels in loader for label in labels.tolist()]


if __name__ == "__main__":
    lightning.seed_everything(0, workers=True)
    training = make_loader(num_workers=0)
    validation = make_loader(train=False, num_workers=0)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False, "num_sanity_val_steps": 0}
    trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", devices=2, strategy="ddp", **quiet)
    trainer.fit(Classifier(), training, validation)
    for name, loader in (("predict", validation), ("predict from a hook", None)):
        seen[name] = [label for labels in trainer.predict(Classifier(), loader) for label in labels]

    fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy="ddp")
    fabric.launch()
    seen["fabric"] = labels_of(fabric.setup_dataloaders(training))
    accelerator = accelerate.Accelerator(cpu=True)
    assert accelerator.num_processes == 2
    seen["accelerate"] = labels_of(accelerator.prepare(training))
    Path(f"rank-{os.environ['RANK']}.json").write_text(json.dumps(seen))
