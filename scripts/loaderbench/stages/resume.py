"""The stage that runs one *leg* of the audit of resuming: one start of the loader, in a fresh process.

A leg may load the state that another leg saved. It notes the ids that arrive, and saves the loader's state at the given
stops. audits/resuming/ plans the legs and judges them.
"""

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
from loaderbench.schema.resuming import Delivered, Leg, LegResult, Saved, Stop
from loaderbench.toolkit.api import Feed, Request


def run(job: ResumeJob) -> LegResult:
    assert job.leg
    delivered = Delivered(epochs=[[] for _ in job.leg.epochs])
    with join_ranks(job.device, job.cell.ranks, job.nodes) as ranks:
        adapter = import_file(job.adapter)
        request = make_request(job, ranks)
        ranks.wait_for_all()
        try:
            _read(adapter.read, request, job.leg, delivered)
        except Exception as error:
            if isinstance(error, OSError | MemoryError) and not isinstance(error, FileNotFoundError):
                raise  # this may well be the machine's fault, and not the loader's
            traceback.print_exc()
            delivered.error = describe(error)
        return LegResult(ranks=ranks.gather(delivered))


def _read(read: Callable[[Request], Feed], request: Request, leg: Leg, delivered: Delivered) -> None:
    """Reads the leg's epochs into `delivered`, which keeps what has arrived if the loader raises."""
    started = time.perf_counter()
    feed = request.feed_from(read)
    if leg.states:
        if not feed.load_state_dict:
            raise TypeError("its feed has state_dict, but no load_state_dict")
        feed.load_state_dict(_decode_state(leg.states[request.rank]))
    # An epoch that is three times too long, even with short batches from each worker, is never going to end.
    most_steps = 3 * request.dataset.most_rows // request.batch_size + 2 * request.workers + 3
    for epoch, batches in zip(leg.epochs, delivered.epochs, strict=True):
        epoch_began = None
        for step, batch in enumerate(islice(feed.epoch(epoch), most_steps), start=1):
            beat()
            if step <= leg.skip:
                continue
            now = time.perf_counter()
            if epoch_began is None:
                epoch_began = now
            if delivered.first_batch_s is None:
                delivered.first_batch_s = now - started
            batches.append(batch.ids.reshape(-1).tolist())
            for stop in leg.stops:
                if _is_at(stop, epoch, step):
                    state = _encode_state(feed.state_dict()) if feed.state_dict else ""
                    delivered.saved[stop.name] = Saved(step, state, reached_s=now - epoch_began)


def _is_at(stop: Stop, epoch: int, step: int) -> bool:
    if stop.epoch != epoch:
        return False
    if stop.last:  # which batch is the last isn't known in advance, so the state is saved again at each one
        return step >= stop.step
    return step == stop.step


def _encode_state(state: Any) -> str:
    file = io.BytesIO()
    torch.save(state, file)
    return base64.b64encode(file.getvalue()).decode()


def _decode_state(text: str) -> Any:
    return torch.load(io.BytesIO(base64.b64decode(text)), weights_only=False)
