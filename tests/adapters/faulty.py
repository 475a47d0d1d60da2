"""A loader that crashes or stalls, as its `fault` option says, for as long as its `switch` file exists."""

import ctypes
import itertools
import json
import subprocess
import sys
import time
from pathlib import Path

from loaderbench.toolkit.api import Feed
from loaderbench.toolkit.file_dataset import FileDataset
from loaderkit.dataset import loose_files

ABOUT = {"packages": ["torch"]}


def strike(options, place):
    """The switch says where: "convert", "audit", or "measure" and a repeat's number."""
    switch = Path(options["switch"])
    if not switch.exists() or options.get("place", switch.read_text()) != place:
        return
    # A child in a session of its own is the hardest kind to clean up.
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(900)"], start_new_session=True)
    switch.with_suffix(".reached").touch()
    if options["fault"] == "raise":
        raise ValueError("a deliberate fault")
    if options["fault"] == "segfault":
        ctypes.string_at(0)
    if options["fault"] == "pause":
        while switch.exists():
            time.sleep(0.1)
        return
    hoard = b"x" * 1_500_000_000 if options["fault"] == "hoard" else b""
    time.sleep(900 + len(hoard))


def write(dataset, store, options):
    loose_files.write(dataset, store, options)
    if options["fault"] == "fill_disk" and Path(options["switch"]).exists():
        (store / "ballast").write_bytes(bytes(200_000_000))
    strike(options, "convert")


def read(request):
    job = json.loads(Path(sys.argv[1], "job.json").read_text())
    feed = request.shuffled_feed(FileDataset(request))

    def epoch(number):
        batches = iter(feed.epoch(number))
        yield from itertools.islice(batches, 1)
        strike(request.options, f"{job['stage']} {job.get('repeat') or ''}".strip())
        yield from batches

    return Feed(epoch, feed.read_ahead)
