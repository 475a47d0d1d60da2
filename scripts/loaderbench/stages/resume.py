"""One leg of the audit of resuming, in a fresh process: go on from where another stopped, and note the ids."""

import base64
import io
import time
import traceback
from collections.abc import Callable
from itertools import islice
from typing import Any

import torch

from loaderbench.runner.heartbeat import beat
from loaderbench.runner.importing import import_file
from loaderbench.runner.ranks import join_ranks
from loaderbench.runner.request import make_request
from loaderbench.runner.worker import describe
from loaderbench.schema.jobs import ResumeJob
from loaderbench.schema.resuming import Delivered, Leg, LegResult, Saved
from loaderbench.toolkit.api import Feed, Request


def run(job: ResumeJob) -> LegResult:
    assert job.leg
    delivered = Delivered([[] for _ in job.leg.epochs])
    with join_ranks(job.device, job.cell.ranks, job.nodes) as ranks:
        adapter, request = import_file(job.adapter), make_request(job, ranks)
        ranks.add_up(0)
        try:
            _read(adapter.read, request, job.leg, delivered)
        except Exception as error:
            if isinstance(error, OSError | MemoryError) and not isinstance(error, FileNotFoundError):
                raise  # the machine's fault, as likely as not
            traceback.print_exc()
            delivered.error = describe(error)
        return LegResult(ranks=ranks.gather(delivered))


def _read(read: Callable[[Request], Feed], request: Request, leg: Leg, delivered: Delivered) -> None:
    started = time.perf_counter()
    feed = request.feed_from(read)
    if leg.states:
        if not feed.load_state_dict:
            raise TypeError("its feed has state_dict, but no load_state_dict")
        feed.load_state_dict(torch.load(io.BytesIO(base64.b64decode(leg.states[request.rank])), weights_only=False))
    endless = 3 * request.dataset.most_rows // request.batch_size + 2 * request.workers + 3
    for number, batches in zip(leg.epochs, delivered.epochs, strict=True):
        began = 0.0
        for step, batch in enumerate(islice(feed.epoch(number), endless), start=1):
            beat()
            if step <= leg.skip:
                continue
            now = time.perf_counter()
            began, delivered.first_batch_s = began or now, delivered.first_batch_s or now - started
            batches.append(batch.ids.reshape(-1).tolist())
            for stop in leg.stops:
                if stop.epoch == number and (step >= stop.step if stop.last else step == stop.step):
                    state = _as_text(feed.state_dict()) if feed.state_dict else ""
                    delivered.saved[stop.name] = Saved(step, state, now - began)


def _as_text(state: Any) -> str:
    torch.save(state, file := io.BytesIO())
    return base64.b64encode(file.getvalue()).decode()
