"""Lists each line of loaderbench and of the GPU tests when it first runs. Jobs and workers exit with no clean-up."""

import os
import re
import sys
import threading

WATCHED = re.compile(r"/(scripts/loaderbench|tests/gpu|loaderkit|_loaderbench_agent)/.*\.py$")


def record_into(path):
    log = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    seen = set()
    is_watched = {}

    def on_line(frame, event, _):
        place = (frame.f_code.co_filename, frame.f_lineno)
        if event == "line" and place not in seen:
            seen.add(place)
            os.write(log, f"{place[0]}:{place[1]}\n".encode())
        return on_line

    def on_call(frame, event, _):
        file = frame.f_code.co_filename
        if file not in is_watched:
            is_watched[file] = bool(WATCHED.search(file))
        return on_line if is_watched[file] else None

    threading.settrace(on_call)
    sys.settrace(on_call)
