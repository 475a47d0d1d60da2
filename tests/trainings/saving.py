"""A training that never ends, and writes files in the ways that the command names. A whole file has 60,000 bytes."""

import logging
import multiprocessing
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path


def is_watch_over():
    """The folder of `profile` comes first in PYTHONPATH, and has a file that says so."""
    return Path(os.environ["PYTHONPATH"].split(os.pathsep)[0], "over").exists()


def wait_until(condition):
    while not condition():
        time.sleep(0.05)


def write_slowly(name, seconds, piece=bytes(1000)):
    """The seconds count from the end of the watch, so that the file is still open then, however late that is."""
    with Path(name).open("wb", buffering=0) as file:
        while not is_watch_over():
            os.utime(name)
            time.sleep(0.05)
        for _ in range(60):
            file.write(piece)
            time.sleep(float(seconds) / 60)


def write_with_a_stall(name, seconds):
    """As `torch.save` does while it waits for a tensor or a disk."""
    with Path(name).open("wb", buffering=0) as file:
        time.sleep(seconds)
        file.write(bytes(60_000))


def write_many(folder, seconds):
    Path(folder).mkdir()
    for number in range(60):
        Path(folder, f"{number}.bin").write_bytes(bytes(1000))
        time.sleep(float(seconds) / 60)


def write_lines(name, seconds):
    write_slowly(name, seconds, piece=b"1," * 499 + b"1\n")


def write_for_ever(name, line):
    with Path(name).open("w", buffering=1) as file:
        while True:
            print(line.replace("NUL", "\0"), file=file)
            time.sleep(0.2)


def helper(*words):
    """The command that calls one of the functions above."""
    return [sys.executable, __file__, "call", *words]


def in_a_thread(function, *arguments, daemon=True):
    threading.Thread(target=function, args=arguments, daemon=daemon).start()


def run_in_turn(*commands):
    for command in commands:
        subprocess.run(command, check=True)


def start_writers():
    in_a_thread(write_slowly, "daemon thread.pt", 8)
    in_a_thread(run_in_turn, helper("write_slowly", "turn1.pt", "17"), ["cp", "turn1.pt", "turn2.pt"])
    multiprocessing.Process(target=write_slowly, args=("daemon process.pt", 10), daemon=True).start()
    subprocess.Popen(helper("write_slowly", "child.pt", "25"), start_new_session=True)
    subprocess.run(["sh", "-c", '"$@" &', "-", *helper("write_lines", "orphan.csv", "25")], check=True)
    subprocess.Popen(helper("write_many", "shards", "32"))
    chain = '"$@" && sleep 7 && "$0" -c "import torch" && cp link1.pt link2.tmp && mv link2.tmp link2.pt'
    subprocess.Popen(["sh", "-c", chain, sys.executable, *helper("write_slowly", "link1.pt", "20")])


def start_logs():
    logging.basicConfig(filename="history", level=logging.INFO)
    subprocess.Popen(helper("write_for_ever", "events.out.tfevents.1.host", "NUL"))
    subprocess.Popen(helper("write_for_ever", "gpu.log", "busy"))
    subprocess.Popen(helper("write_for_ever", "gpu.csv", "1,2"))
    subprocess.Popen(["sh", "-c", "while true; do date > heartbeat; sleep 1; done"])
    subprocess.Popen(["sleep", "9999"])
    in_a_thread(write_for_ever, "memory.txt", "1 GB")
    return Path("features.bin").open("wb", buffering=0)


def read_in_a_thread(loader):
    ready = queue.Queue()

    def read():
        while True:
            for batch in loader:
                ready.put(batch)
                time.sleep(0.05)

    in_a_thread(read)
    return iter(ready.get, None)


def start_idle_threads():
    """Any of these may take a signal that is meant for the main thread."""
    for _ in range(4):
        threading.Thread(target=time.sleep, args=(9999,), daemon=True).start()


def save_and_exit(*_):
    write_slowly("on sigterm.pt", 8)
    sys.exit(0)


class Caching:
    """A Dataset whose workers write to a cache, slowly, for one sample."""

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        if index == 12:
            write_slowly("cache.pt", 12)
        return index


def train(way):
    import torch

    rank = os.environ.get("RANK", "0")
    features = start_logs() if way == "logs" else None
    if way == "worker":
        loader = torch.utils.data.DataLoader(Caching(), num_workers=1, prefetch_factor=16)
    else:
        workers = {"num_workers": 1, "persistent_workers": True} if way == "logs" else {}
        loader = torch.utils.data.DataLoader(range(10**6), **workers)
    try:
        for step, _ in enumerate(read_in_a_thread(loader) if way == "reader thread" else loader):
            time.sleep(0.02)
            if features:
                features.write(bytes(10))
                logging.info("step %d", step)
            if way == "logs" and step == 3:
                subprocess.Popen(helper("write_for_ever", "late.log", "busy"))
            if way == "in the loop" and rank != "0":  # or this rank might use up the budget before the first has begun
                wait_until(Path("in the loop.pt").exists)
            if step != 7:  # `profile` stops no script before this, its eighth batch
                continue
            if way == "background":
                start_writers()
            elif way == "worker":  # the loop must be stopped before it needs the sample that is being cached
                wait_until(lambda: is_watch_over() and Path("cache.pt").exists())
                time.sleep(0.2)  # the agent looks for the end of the watch ten times a second
            elif way == "endless":
                subprocess.Popen(helper("write_for_ever", "endless.pt", "NUL" * 200), start_new_session=True)
            elif way == "child":
                subprocess.Popen(helper("write_slowly", "child.pt", "8"), start_new_session=True)
            elif way == "reader thread":
                write_slowly("main thread.pt", 8)
            elif way == "in the loop" and rank == "0":
                write_with_a_stall("in the loop.pt", 42)
            elif way == "on sigterm":
                signal.signal(signal.SIGTERM, save_and_exit)
                start_idle_threads()
                time.sleep(9999)
    finally:
        if way == "finally":
            write_with_a_stall("finally.pt", 38)


if __name__ == "__main__":
    if sys.argv[1] == "call":
        globals()[sys.argv[2]](*sys.argv[3:])
    else:
        train(sys.argv[1])
