"""`turns_referee.py OWN REFERENCE` has two players with these behaviours take turns, and prints how it went.

It is a process of its own because it adopts orphans, as a job's process does.
"""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

from loaderbench.runner.processes import become_guardian, kill_descendants
from loaderbench.timing.run_clock import SHARED_STATE_VARIABLE, SharedState
from loaderbench.timing.turns import Pair, Side

PLAYER = Path(__file__).with_name("turns_player.py")


def start_side(name, behaviour):
    state = SharedState(Path(f"{name}.state"))
    heartbeat = Path(f"{name}.beat")
    heartbeat.touch()
    variables = os.environ | {SHARED_STATE_VARIABLE: f"{name}.state"}
    process = subprocess.Popen([sys.executable, PLAYER, name, behaviour], env=variables, process_group=0)
    threading.Thread(target=process.wait, daemon=True).start()
    return Side(process, state, heartbeat)


become_guardian()
pair = Pair(start_side("own", sys.argv[1]), start_side("reference", sys.argv[2]), seconds=1, timeout_seconds=100)
pair.interleave()
kill_descendants()
print(json.dumps([pair.why_alone and pair.why_alone.code, pair.own.process.returncode, pair.own.turns]))
