"""Run a user's own code as far as it takes for it to download what it needs, such as a model's weights."""

import socket
import threading
import time
import traceback
from contextlib import suppress
from http.client import IncompleteRead
from urllib.error import HTTPError, URLError

import psutil

from loaderbench.runner.blame import OwnCode
from loaderbench.runner.heartbeat import beat
from loaderbench.runner.importing import import_file
from loaderbench.schema.jobs import WeightsJob
from loaderbench.schema.records import Result
from loaderkit.files.retrying import is_temporary_status, with_retries
from loaderkit.media.text.texts import tokenizer_file


def run(job: WeightsJob) -> Result:
    threading.Thread(target=_beat_while_writing, daemon=True).start()
    if job.tokenizer:
        tokenizer_file(job.tokenizer)
    elif model := job.own:
        import torch  # which a tokenizer's env lacks

        from loaderbench.timing.training import own_model

        # It may ask which rank it is, as in a training.
        torch.distributed.init_process_group("gloo", rank=0, world_size=1, store=torch.distributed.HashStore())
        with OwnCode(str(model.file), str(model.function)).blamed("can't be built"):
            try:
                with_retries(lambda: own_model(model, job.classes), _is_temporary)
            except (AssertionError, RuntimeError) as error:
                if not any("torch/cuda/" in frame.filename for frame in traceback.extract_tb(error.__traceback__)):
                    raise
                return Result(headline="as far as where it asks for a GPU")
    elif transform := job.transform:
        with OwnCode(transform.file, str(transform.attribute)).blamed("can't be imported"):
            with_retries(lambda: import_file(transform.file, "loaderbench_transform"), _is_temporary)
    return Result(headline="done")


def _beat_while_writing() -> None:
    """Another library's download reports no progress, so what this process writes counts as that."""
    written = 0
    with suppress(AttributeError, psutil.Error):  # some kernels keep no such count
        while True:
            time.sleep(1)
            if psutil.Process().io_counters().write_chars > written:
                beat()
                written = psutil.Process().io_counters().write_chars


def _is_temporary(error: Exception) -> bool:
    """Whether this is a passing failure of urllib, with which torch.hub downloads."""
    if isinstance(error, HTTPError):
        return is_temporary_status(error.code)
    cause = error.reason if isinstance(error, URLError) else error
    return isinstance(cause, ConnectionError | TimeoutError | IncompleteRead | socket.gaierror)
