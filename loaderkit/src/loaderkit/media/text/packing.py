"""Documents joined end to end, and cut into windows whose labels are the next tokens."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from loaderkit.dataset.source import Options
from loaderkit.errors import UserError
from loaderkit.feeding.request import Feed, Request
from loaderkit.feeding.sequences import Regrouping, Sequences
from loaderkit.media.text import race
from loaderkit.media.traits import TASK_TOKENS

NO_TOKENS = np.empty(0, np.int32)
FEWEST_TASKS = 8  # per worker and epoch; with fewer, one worker would be left to finish the epoch alone


class Packing(Regrouping):
    def samples_at_once(self, request: Request) -> int:
        """Returns how many documents a worker is given in one task."""
        return _documents_per_task(request)

    def has_full_batches(self, request: Request, library_has_them: bool) -> bool:
        return request.ranks == 1

    def regrouped(self, feed: Feed, request: Request) -> Feed:
        dataset = request.dataset
        window = dataset.settings["window"]
        # The last token is only a label.
        tokens = (dataset.units - 1) // request.ranks if feed.units is None else max(feed.units - 1, 0)
        windows = tokens // window
        steps = math.ceil(windows / request.batch_size)
        if not steps and feed.units is not None and request.ranks > 1:  # an error would leave the others waiting
            warnings.warn(
                f"rank {request.rank} gets no batch of {dataset.origin}: its documents have {feed.units:,} "
                f"tokens, too few for a window of {window:,}. Add the ranks' sums up before you take a mean",
                stacklevel=1,
            )

        packer = Packer(feed, request)
        packed = replace(feed, epoch=packer.epoch, steps=steps, notes=feed.notes + _notes_on_tokenizer(request))
        packed.full_steps = windows // request.batch_size if request.ranks == 1 else None
        if feed.read_ahead:  # the packer holds a batch's documents too
            packed.read_ahead += math.ceil(request.batch_size * window / dataset.units_per_sample)
        if request.ranks > 1 and feed.units is None:  # a library may repeat or drop a few documents to even them out
            packed.steps = None
            packed.count_steps = lambda number: steps
        if feed.state_dict:
            packed.state_dict = packer.state_dict
            packed.load_state_dict = packer.load_state_dict
        return packed


def _documents_per_task(request: Request) -> int:
    """Returns about as many documents as fill a batch, or as have the option `task_tokens` if that is more."""
    dataset = request.dataset
    task_tokens = request.options.get("task_tokens")
    if task_tokens is None:
        task_tokens = TASK_TOKENS if dataset.encoding == "tokens" and request.tuned else 0
    if not isinstance(task_tokens, int) or task_tokens < 0:
        raise UserError(f"the option `task_tokens` is a number of tokens, and not {task_tokens!r}")
    tokens = max(request.batch_size * dataset.settings["window"], task_tokens)
    documents = math.ceil(tokens / dataset.units_per_sample)
    most = dataset.count // (FEWEST_TASKS * request.ranks * max(request.workers, 1))
    return max(min(documents, most), 1)


def _notes_on_tokenizer(request: Request) -> list[str]:
    dataset = request.dataset
    if dataset.encoding == "tokens" or not request.tuned:
        return []
    library = race.chosen_library(dataset.settings, request.tuned, request.options)
    return race.notes_on(library, dataset.settings)


class Packer:
    """Cuts a library's documents into batches of windows. In training, every rank gets the same number of batches."""

    def __init__(self, documents: Feed, request: Request) -> None:
        self.documents = documents
        self.request = request
        self.window = request.dataset.settings["window"]
        self.batch_tokens = request.batch_size * self.window
        self.keeps_ranks_in_step = request.ranks > 1 and request.augment
        self.documents_per_task = _documents_per_task(request)
        self.tokens = NO_TOKENS  # those that are in no window yet
        self.library_has_more = True
        self.loaded: Options | None = None

    def state_dict(self) -> Options:
        assert self.documents.state_dict
        library = self.documents.state_dict() if self.library_has_more else None
        return {
            "tokens": torch.tensor(self.tokens.astype(np.int32)),
            "library": library,
            "task_tokens": self.request.options.get("task_tokens"),
            "documents_per_task": self.documents_per_task,
        }

    def load_state_dict(self, state: Options) -> None:
        assert self.documents.load_state_dict
        if state["library"] is not None:
            self._require_same_tasks(state)
            self.documents.load_state_dict(state["library"])
        self.loaded = state

    def _require_same_tasks(self, state: Options) -> None:
        """Raises if the state is from tasks of another size. A library counts tasks, and would resume elsewhere."""
        saved = state.get("documents_per_task", self.documents_per_task)  # earlier releases didn't save it
        if saved != self.documents_per_task:
            raise UserError(
                f"this state is from an epoch whose workers took {saved:,} documents at a time, and these take "
                f"{self.documents_per_task:,}. Set `window` as it was then"
            )

    def epoch(self, number: int) -> Iterator[Sequences]:
        loaded = self.loaded
        self.loaded = None
        self.tokens = loaded["tokens"].cpu().numpy() if loaded else NO_TOKENS
        self.library_has_more = not loaded or loaded["library"] is not None
        documents = iter(self.documents.epoch(number) if self.library_has_more else ())
        is_first = not loaded
        while True:
            ids = self._refill(documents, is_first) if self.library_has_more else []
            rows = min((len(self.tokens) - 1) // self.window, self.request.batch_size)
            if rows < 1:
                return  # and what is left is dropped
            is_first = False
            yield self._cut_batch(rows, ids)

    def _refill(self, documents: Iterator[Any], is_first: bool) -> list[int]:
        """Reads the tokens for another batch, or all that are left. Returns the ids of their documents."""
        ids = self._read(documents, until=self.batch_tokens + 1)
        ran_out = len(self.tokens) <= self.batch_tokens
        if is_first:
            self._require_enough_tokens(ran_out)
        # Ranks don't synchronise for the first batch, as a script may fetch that batch on one rank alone.
        is_over = self._on_any_rank(ran_out) if self.keeps_ranks_in_step and not is_first else ran_out
        if is_over:
            if not ran_out:
                ids += self._read(documents, until=math.inf)
            if self.keeps_ranks_in_step:
                self.tokens = self._even_share()
            self.library_has_more = False
        return ids

    def _require_enough_tokens(self, ran_out: bool) -> None:
        if self.keeps_ranks_in_step:
            owner = "a rank"
            too_few = ran_out
        else:
            owner = "the dataset"
            too_few = len(self.tokens) <= self.window and self.request.ranks == 1
        if too_few:
            raise UserError(
                f"{owner} has only {len(self.tokens):,} tokens, too few for a batch of {self.request.batch_size} "
                f"windows of {self.window:,}; set a smaller `window`, or give it more documents"
            )

    def _cut_batch(self, rows: int, ids: list[int]) -> Sequences:
        count = rows * self.window
        inputs = torch.from_numpy(self.tokens[:count].astype(np.int64))
        labels = torch.from_numpy(self.tokens[1 : count + 1].astype(np.int64))
        self.tokens = self.tokens[count:]
        return Sequences(torch.tensor(ids, dtype=torch.int64), inputs.view(rows, -1), labels.view(rows, -1))

    def _read(self, documents: Iterator[Any], until: float) -> list[int]:
        """Reads documents until it has so many tokens. Returns their ids."""
        parts = [self.tokens]
        count = len(self.tokens)
        ids: list[int] = []
        while count < until:
            batch = next(documents, None)
            if batch is None:
                break
            parts.append(np.asarray(batch.values))
            count += len(parts[-1])
            ids += batch.ids
        if len(parts) > 1:
            self.tokens = np.concatenate(parts)
        return ids

    def _on_any_rank(self, condition: bool) -> bool:
        self.request.join_ranks()
        count = torch.tensor(int(condition))
        dist.all_reduce(count, group=_cpu_group(dist.group.WORLD))
        return bool(count)

    def _even_share(self) -> np.ndarray:
        """Returns this rank's share of the tokens that all ranks have left.

        Ranks get equal numbers of documents, but not of tokens. So when one runs out, they divide all that is left.
        """
        of_each_rank = [NO_TOKENS] * self.request.ranks
        dist.all_gather_object(of_each_rank, self.tokens, group=_cpu_group(dist.group.WORLD))
        left = np.concatenate(of_each_rank)
        windows_each = max(len(left) - 1, 0) // self.window // self.request.ranks
        share = windows_each * self.window
        start = self.request.rank * share
        return left[start : start + share + 1].copy()


@cache
def _cpu_group(world: Any) -> Any:
    """Returns a second group of the same ranks, which never waits for a GPU."""
    return dist.new_group(backend="gloo")
