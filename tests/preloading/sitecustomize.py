"""Makes a worker in an env with torch a client of `preloading.py`. Python runs this file at its start."""

import os
import sys

if "-m" in sys.orig_argv and "PRELOADING_SOCKET" in os.environ:
    from importlib.util import find_spec

    module, *arguments = sys.orig_argv[sys.orig_argv.index("-m") + 1 :]
    if module in ("loaderbench.runner.worker", "torch.distributed.run") and find_spec("torch"):
        import preloading

        preloading.act_as_client(module, arguments)
