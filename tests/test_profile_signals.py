"""The signal with which `profile` ends a script that takes no more batches."""

import signal
import subprocess
import sys

import psutil
import pytest

from loaderbench.profile.supervision.stopping import send_sigterm
from workspace import wait_for

ASLEEP_WITH_THREADS = """
import signal, sys, threading, time
for _ in range(4):
    threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
print(flush=True)
time.sleep(60)
"""


@pytest.mark.parametrize(
    ("command", "status"),
    [([sys.executable, "-c", ASLEEP_WITH_THREADS], 7), (["sh", "-c", "echo; exec sleep 60"], -signal.SIGTERM)],
    ids=["a script's handler runs", "another program ends"],
)
def test_a_suspended_process_gets_it(command, status):
    with psutil.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            wait_for(lambda: process.status() == psutil.STATUS_SLEEPING)
            process.suspend()
            wait_for(lambda: process.status() == psutil.STATUS_STOPPED)
            send_sigterm(process)
            process.resume()
            assert process.wait(20) == status
        finally:
            if process.is_running():
                process.kill()
