"""Hugging Face's Trainer: with_trainer.py FOLDER EPOCHS"""

import torch
from photos import EPOCHS, network, photos
from transformers import Trainer, TrainingArguments


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network = network()

    def forward(self, images, labels):
        loss = torch.nn.functional.cross_entropy(logits := self.network(images), labels)
        print(f"loss {loss.item().hex()}\n", end="", flush=True)
        return {"loss": loss, "logits": logits}


def collate(samples):
    return dict(zip(("images", "labels"), torch.utils.data.default_collate(samples), strict=True))


if __name__ == "__main__":
    arguments = TrainingArguments(
        "checkpoints",
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=16,
        lr_scheduler_type="constant",
        eval_strategy="epoch",
        save_strategy="no",
        use_cpu=True,
        disable_tqdm=True,
    )
    Trainer(Classifier(), arguments, collate, photos(True), photos(False)).train()
    print("saved the final model")
