"""with_lightning.py FOLDER EPOCHS [RANKS]"""

import sys

import lightning
import torch
from photos import EPOCHS, network, photos
from torch.utils.data import DataLoader


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = network()

    def training_step(self, batch):
        loss = torch.nn.functional.cross_entropy(self.network(batch[0]), batch[1])
        print(f"loss {loss.item().hex()}\n", end="", flush=True)
        return loss

    def validation_step(self, batch):
        self.network(batch[0])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


if __name__ == "__main__":
    training = DataLoader(photos(True), 16, shuffle=True, num_workers=1)
    validation = DataLoader(photos(False), 16)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = lightning.Trainer(max_epochs=EPOCHS, accelerator="cpu", devices=int((sys.argv[3:] or [1])[0]), **quiet)
    trainer.fit(Classifier(), training, validation)
    print("saved the final model")
