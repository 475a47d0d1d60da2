"""A training that never ends, beside writers that might hold up its stop for ever, or be cut off unnoticed."""

import gzip
import itertools
import subprocess
import sys
import time
from pathlib import Path

import torch
from saving import helper, in_a_thread, write_slowly

WAY = sys.argv[1]


def autosave():
    for number in itertools.count():
        time.sleep(2)
        write_slowly(f"auto{number}.pt", 0.3)


def drain_a_queue():
    for number in range(5):
        write_slowly(f"queued{number}.pt", 9)


def evaluate(name):
    """Takes batches until well after the stop, which `stopped` marks."""
    with Path(name).open("w", buffering=1) as file:
        left = 60
        for _ in torch.utils.data.DataLoader(range(10**6)):
            if name == "probe.csv":
                model(torch.ones(1)).backward()
            Path(f"{name}.began").touch()
            time.sleep(0.1)
            left -= Path("stopped").exists()
            print("row" if left else "end", file=file)
            if not left:
                return


def before_the_training():
    if WAY == "globals":
        in_a_thread(lambda: time.sleep(9999))
        subprocess.Popen("while true; do echo 1,2; sleep 1; done > gpu.csv", shell=True)
    elif WAY == "autosave":
        in_a_thread(autosave)
    elif WAY == "early":
        subprocess.Popen(helper("write_many", "shards", "50"), start_new_session=True)


def after_the_first_step():
    if WAY == "jobs":
        subprocess.Popen(helper("write_lines", "log_probs.csv", "50"))
        subprocess.Popen(helper("write_for_ever", "scores.out", "0.5"))
        in_a_thread(drain_a_queue)
    elif WAY == "evaluations":
        for name in ("preds.csv", "probe.csv"):
            subprocess.Popen([sys.executable, __file__, name], start_new_session=True)


model = torch.nn.Linear(1, 1)
if WAY.endswith(".csv"):
    evaluate(WAY)
    sys.exit()
if WAY == "globals":
    metrics = gzip.open("metrics.jsonl.gz", "wt")  # noqa: SIM115
    history = Path("history.json").open("w")  # noqa: SIM115
loader = torch.utils.data.DataLoader(torch.ones(10**6, 1))
next(iter(loader))  # a look at the data
before_the_training()
try:
    for step, batch in enumerate(loader):
        model(batch).backward()
        if step == 0:
            after_the_first_step()
        while WAY == "evaluations" and len(list(Path().glob("*.began"))) < 2:
            time.sleep(0.1)
        time.sleep(0.02)
finally:
    Path("stopped").touch()
