"""The stage that runs a user's own code until it has downloaded what it needs, such as a model's weights."""

import socket
import threading
import time
import traceback
from contextlib import suppress
from http.client import IncompleteRead
from urllib.error import HTTPError, URLError

import psutil

from loaderbench.runner.heartbeat import beat
from loaderbench.runner.importing import import_file
from loaderbench.runner.user_errors import UserCode
from loaderbench.schema.jobs import WeightsJob
from loaderbench.schema.parts import Consumer
from loaderbench.schema.records import Result
from loaderkit.files.retrying import is_temporary_status, with_retries
from loaderkit.media.text.texts import tokenizer_file


def run(job: WeightsJob) -> Result:
    threading.Thread(target=_beat_while_writing, daemon=True).start()
    if job.tokenizer:
        tokenizer_file(job.tokenizer)
    elif job.own:
        return _build_model(job.own, job.classes)
    elif job.transform:
        file = job.transform.file
        with UserCode(file, str(job.transform.attribute)).explained_errors("can't be imported"):
            with_retries(lambda: import_file(file, "loaderbench_transform"), _is_temporary)
    return Result(headline="done")


def _build_model(model: Consumer, classes: int) -> Result:
    import torch  # not at the top, as a tokenizer's env lacks it

    from loaderbench.timing.training import own_model

    # The user's code may ask which rank it is, as it does in a training.
    torch.distributed.init_process_group("gloo", rank=0, world_size=1, store=torch.distributed.HashStore())
    with UserCode(str(model.file), str(model.function)).explained_errors("can't be built"):
        try:
            with_retries(lambda: own_model(model, classes), _is_temporary)
        except (AssertionError, RuntimeError) as error:
            frames = traceback.extract_tb(error.__traceback__)
            if not any("torch/cuda/" in frame.filename for frame in frames):
                raise
            return Result(headline="as far as where it asks for a GPU")
    return Result(headline="done")


def _beat_while_writing() -> None:
    """Reports progress for as long as this process writes, since another library's download reports none."""
    written = 0
    with suppress(AttributeError, psutil.Error):  # some kernels keep no such count
        while True:
            time.sleep(1)
            if psutil.Process().io_counters().write_chars > written:
                beat()
                written = psutil.Process().io_counters().write_chars


def _is_temporary(error: Exception) -> bool:
    """Returns whether this is a passing failure of urllib, with which torch.hub downloads."""
    if isinstance(error, HTTPError):
        return is_temporary_status(error.code)
    cause = error.reason if isinstance(error, URLError) else error
    return isinstance(cause, ConnectionError | TimeoutError | IncompleteRead | socket.gaierror)
