"""Building the validation loader that Hugging Face's Trainer or Lightning would build only when it first validates.

This calls the script's code, so it is only for the rehearsal.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

import torch


def build() -> Any:
    """Returns the validation loader of the trainer that is on the stack, or None."""
    frame: FrameType | None = sys._getframe()
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        is_a_library = package in ("transformers", "lightning", "pytorch_lightning")
        trainer: Any = frame.f_locals.get("self") if is_a_library else None
        if hasattr(type(trainer), "get_eval_dataloader"):
            return _of_hugging_face(trainer)
        if hasattr(type(trainer), "enable_validation"):
            return _of_lightning(trainer)
        frame = frame.f_back
    return None


def _of_hugging_face(trainer: Any) -> Any:
    dataset = trainer.eval_dataset
    if isinstance(dataset, dict):
        dataset = next(iter(dataset.values()), None)
    return None if dataset is None else trainer.get_eval_dataloader(dataset)


def _of_lightning(trainer: Any) -> Any:
    if not trainer.enable_validation:
        return None
    loader = (trainer.datamodule or trainer.lightning_module).val_dataloader()
    if isinstance(loader, (list, tuple)):
        loader = loader[0]
    return loader if isinstance(loader, torch.utils.data.DataLoader) else None
