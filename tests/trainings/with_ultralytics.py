"""python with_ultralytics.py EPOCHS. Ultralytics' usual call, on generated boxes and with no downloaded weights."""

import os
import sys
from pathlib import Path

import numpy as np
from PIL import Image

os.environ.update(YOLO_CONFIG_DIR=str(Path.cwd()), YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
draw = np.random.default_rng(0)
for split, count in (("train", 48), ("val", 16)):
    for kind in ("images", "labels"):
        Path("boxes", kind, split).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        pixels = draw.integers(0, 80, (120, 160, 3), np.uint8)
        top, left = draw.integers(0, 70, 2)
        pixels[top : top + 48, left : left + 64, number % 2] = 250
        Image.fromarray(pixels).save(f"boxes/images/{split}/{number}.jpg")
        Path(f"boxes/labels/{split}/{number}.txt").write_text(
            f"{number % 2} {left / 160 + 0.2} {top / 120 + 0.2} .4 .4"
        )
Path("boxes.yaml").write_text(f"path: {Path.cwd()}/boxes\ntrain: images/train\nval: images/val\nnames: [red, green]")
Path("Ultralytics").mkdir(exist_ok=True)
Path("Ultralytics/Arial.ttf").touch()  # or it would download that font

from ultralytics import YOLO  # noqa: E402

model = YOLO("yolov8n.yaml")
model.train(data="boxes.yaml", epochs=int(sys.argv[1]), imgsz=64, batch=8, plots=False, amp=False, project="runs")
