"""What a command shows while Snakemake runs: a bar on a terminal, and plain lines elsewhere."""

import sys
from typing import Any

from tqdm import tqdm

from loaderbench.workflow.telling import Message


class Display:
    """Shows the workflow's messages. With a bar, it leaves out the lines of jobs that went well."""

    def __init__(self, plain: bool) -> None:
        self.plain = plain or not sys.stderr.isatty()
        self._bar: Any = None

    def show(self, message: Message) -> None:
        if self.plain:
            if message.text or not message.progress:
                print(message.plain(), file=sys.stderr, flush=True)
            return
        progress = message.progress
        if progress:
            if self._bar is None:
                tqdm.monitor_interval = 0  # its thread would wake up during timed runs
                self._bar = tqdm(total=1, bar_format="{bar:20} {desc}", leave=False, dynamic_ncols=True)
            self._bar.n = progress.share_done
            self._bar.set_description_str(str(progress))
        if not message.routine and (message.text or not progress):
            tqdm.write(message.text, file=sys.stderr)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
