"""Trains from an export under each AWS setting that it is sent, and answers with what happened.

Each case gets a fork of its own, so that torch is imported once and no library remembers a client.
"""

import atexit
import json
import os
import sys
import tempfile
import traceback
from contextlib import suppress
from urllib.request import urlopen

import load_data


def aws_variables():
    """As a program that the script starts gets them, and as the script's own clients do."""
    with os.popen("env") as listing:
        native = sorted(line for line in listing if line.startswith(("AWS_", "S3_")))
    return native, {name: value for name, value in os.environ.items() if name.startswith(("AWS_", "S3_"))}


def train(variables, pause_at=None, workers=None):
    os.environ.update(variables)
    tempfile.tempdir = tempfile.mkdtemp()  # with no copy from an earlier case
    if workers is not None:
        load_data.RECIPE.num_workers = workers
    before = aws_variables()
    loader = load_data.make_loader()
    epochs = []
    with suppress(TypeError):  # Datasets doesn't know its length
        len(loader)  # which opens the store
    if pause_at:  # before any chunk is on the local disk
        urlopen(pause_at).close()
    for number in range(2 if pause_at else 1):
        epochs.append(sorted(int(each) for batch in loader.batches() for each in batch.ids))
        if pause_at and not number:
            urlopen(pause_at).close()
    return {"epochs": epochs, "settings kept": aws_variables() == before}


answers = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)
load_data.RECIPE._import_library(load_data.RECIPE.num_workers)
for line in sys.stdin:
    if child := os.fork():
        if status := os.waitpid(child, 0)[1]:
            print(json.dumps({"error": f"ended with status {status}"}), file=answers)
        continue
    atexit._clear()  # those are the parent's
    try:
        outcome = train(**json.loads(line))
    except Exception as error:
        traceback.print_exc()
        outcome = {"error": f"{type(error).__name__}: {error}"}
    print(json.dumps(outcome), file=answers)
    atexit._run_exitfuncs()  # libraries remove their shared memory then
    os._exit(0)
