"""`turns_player.py NAME BEHAVIOUR` works for as long as it may, and logs the wall's time and its own to the file NAME.

So does a helper that has left its session and lost its parent, to the file NAME.helper.
"""

import os
import sys
import time
from pathlib import Path

from loaderbench.timing import run_clock

NAME, BEHAVIOUR = sys.argv[1:]
# The workers that a behaviour starts, each as the seconds that it works and then sleeps.
WORKERS = {"polls": [(0.0005, 0.007)], "has sleepy workers": [(0.008, 0.1)] * 12}


def work(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


def step(log):
    work(0.002)
    print(time.monotonic(), run_clock.now(), file=log)
    if BEHAVIOUR == "sleeps":
        time.sleep(0.05)


def start_helper():
    if os.fork():
        return
    os.setsid()
    if os.fork():
        os._exit(0)
    began = run_clock.now()
    with Path(f"{NAME}.helper").open("w", buffering=1) as log:
        while True:
            step(log)
            crash_if_due(began)


def start_worker(work_s, sleep_s):
    if os.fork():
        return
    while True:
        work(work_s)
        time.sleep(sleep_s)


def crash_if_due(began):
    if BEHAVIOUR == "crashes" and run_clock.now() - began > 0.9:
        os._exit(1)


def nap():
    before = run_clock.now()
    time.sleep(1)
    Path("nap").write_text(str(run_clock.now() - before))


def main():
    run_clock.wait_for_start()
    start_helper()
    for work_s, sleep_s in WORKERS.get(BEHAVIOUR, []):
        start_worker(work_s, sleep_s)
    began = run_clock.now()
    will_nap = BEHAVIOUR == "naps"
    with Path(NAME).open("w", buffering=1) as log:
        while not run_clock.may_stop(True, run_clock.now() - began > 1):
            step(log)
            if will_nap and run_clock.now() - began > 0.8:
                will_nap = False
                nap()
            crash_if_due(began)


main()
