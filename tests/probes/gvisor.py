"""As sitecustomize.py, this shows every Python the /proc of gVisor, in which some GPU clouds run containers."""

import builtins
import errno
import io
import re

real_open = io.open


def open_in_gvisor(file, mode="r", *arguments, **settings):
    path = str(file)
    if re.fullmatch(r"/proc/(vmstat|.*/(wchan|schedstat|smaps_rollup))", path):
        raise FileNotFoundError(errno.ENOENT, "No such file or directory", path)
    if not re.fullmatch(r"/proc/(stat|\d+/io)", path):
        return real_open(file, mode, *arguments, **settings)
    with real_open(path) as real:
        text = real.read().replace("rchar:", "char:")
    text = re.sub(r"(?m)^(cpu\d*) .*", r"\1" + " 0" * 10, text)
    return io.BytesIO(text.encode()) if "b" in mode else io.StringIO(text)


builtins.open = io.open = open_in_gvisor
