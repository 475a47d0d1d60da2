"""Times the training step alone on a GPU, and tells whether it ever waits for it: python benchmarks/gpu_step.py

Run it with a Python that has a CUDA build of torch, and torchvision.
"""

import argparse
import os
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "scripts"))

from loaderbench.consumers import classifier
from loaderbench.schema.parts import Consumer
from loaderkit.feeding.batches import Batch

WARM_UP_STEPS = 5
STEPS = 30
SIZE = 224
CLASSES = 1000


def measure(consumer: Consumer, batch_size: int) -> str:
    """Returns a line on the step's rate, and on whether it waits."""
    device = torch.device("cuda", 0)
    entry = SimpleNamespace(target={})
    dataset: Any = SimpleNamespace(
        classes=range(CLASSES), size=SIZE, task="classification", settings={}, entries=lambda: iter([entry])
    )
    step = classifier.build(consumer, dataset, device, ranks=1)
    labels = torch.randint(10, (batch_size,))
    batch = Batch(ids=labels, images=torch.randn(batch_size, 3, SIZE, SIZE), labels=labels).to(device)
    for _ in range(WARM_UP_STEPS):
        step(batch)
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(STEPS):
        step(batch)
    torch.cuda.synchronize()
    rate = f"{STEPS * batch_size / (time.perf_counter() - started):,.0f} samples/s"
    torch.cuda.set_sync_debug_mode("error")  # any wait for the GPU now raises
    try:
        step(batch)
    except RuntimeError:
        return f"{rate}; it waits for the GPU"
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return f"{rate}; it never waits"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--compile", action="store_true", help="time the compiled step too")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} sees no GPU. Run this on a GPU, with a CUDA build of torch.")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    usual = Consumer(arguments.model, module="classifier", real=True, model=arguments.model)
    steps = {"the paper's step": replace(usual, paper_step=True), "the usual step": usual}
    if arguments.compile:
        steps["compiled"] = replace(usual, compile=True)
    print(f"{arguments.model}, batch {arguments.batch_size}, {torch.cuda.get_device_name()}, torch {torch.__version__}")
    for name, consumer in steps.items():
        print(f"  {name}: {measure(consumer, arguments.batch_size)}")


if __name__ == "__main__":
    main()
