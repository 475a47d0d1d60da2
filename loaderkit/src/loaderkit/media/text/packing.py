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

from loaderkit.dataset.manifest import Options, UserError
from loaderkit.feeding.request import Feed, Request
from loaderkit.feeding.sequences import Regrouping, Sequences

NOTHING = np.empty(0, np.int32)
FEWEST_TASKS = 8  # of each worker in an epoch, or one would be left to finish it alone
TOKENS_AT_ONCE = 1 << 17  # if they are only read; handing over a task costs as much as reading so many


class Packing(Regrouping):
    def samples_at_once(self, request: Request) -> int:
        """As many documents as fill a batch."""
        dataset = request.dataset
        tokens = request.batch_size * dataset.settings["window"]
        tokens = max(tokens, TOKENS_AT_ONCE * (dataset.encoding == "tokens" and request.tuned))
        most = dataset.count // (FEWEST_TASKS * request.ranks * max(request.workers, 1))
        return max(min(math.ceil(tokens / dataset.units_per_sample), most), 1)

    def regrouped(self, feed: Feed, request: Request) -> Feed:
        packer, window = Packer(feed, request), request.dataset.settings["window"]
        tokens = (request.dataset.units - 1) // request.ranks if feed.units is None else max(feed.units - 1, 0)
        steps = math.ceil(tokens // window / request.batch_size)
        if not steps and feed.units is not None and request.ranks > 1:  # an error would leave the others waiting
            warnings.warn(
                f"rank {request.rank} gets no batch of {request.dataset.origin}: its documents have {feed.units:,} "
                f"tokens, too few for a window of {window:,}. Add the ranks' sums up before you take a mean",
                stacklevel=1,
            )
        held = math.ceil(request.batch_size * window / request.dataset.units_per_sample)
        packed = replace(feed, epoch=packer.epoch, read_ahead=feed.read_ahead + held * bool(feed.read_ahead))
        if request.ranks > 1 and feed.units is None:  # a library may repeat or drop a few documents to even them out
            packed.steps, packed.count_steps = None, lambda number: steps
        else:
            packed.steps = steps
        if feed.state_dict:
            packed.state_dict, packed.load_state_dict = packer.state_dict, packer.load_state_dict
        return packed


class Packer:
    def __init__(self, documents: Feed, request: Request) -> None:
        self.documents, self.request, self.window = documents, request, request.dataset.settings["window"]
        self.tokens, self.has_more = NOTHING, True  # those that are in no window yet; and whether the library has
        self.loaded: Options | None = None
        self.in_step = request.ranks > 1 and request.augment

    def state_dict(self) -> Options:
        assert self.documents.state_dict
        library = self.documents.state_dict() if self.has_more else None
        return {"tokens": torch.tensor(self.tokens.astype(np.int32)), "library": library}

    def load_state_dict(self, state: Options) -> None:
        assert self.documents.load_state_dict
        self.loaded = state
        if state["library"] is not None:
            self.documents.load_state_dict(state["library"])

    def epoch(self, number: int) -> Iterator[Sequences]:
        loaded, self.loaded, size = self.loaded, None, self.request.batch_size
        self.tokens = loaded["tokens"].cpu().numpy() if loaded else NOTHING
        self.has_more = not loaded or loaded["library"] is not None
        documents, first = iter(self.documents.epoch(number) if self.has_more else ()), not loaded
        while True:
            ids = self._take(documents, size * self.window + 1) if self.has_more else []
            is_short = len(self.tokens) <= size * self.window
            if first and (is_short if self.in_step else len(self.tokens) <= self.window and self.request.ranks == 1):
                raise UserError(
                    f"{'a rank' if self.in_step else 'the dataset'} has only {len(self.tokens):,} tokens, too few for "
                    f"a batch of {size} windows of {self.window:,}; set a smaller `window`, or give it more documents"
                )
            # Ranks don't meet for the first batch, which a script may look at on one of them alone.
            if self.has_more and (self._on_any_rank(is_short) if self.in_step and not first else is_short):
                ids += self._take(documents, math.inf) if not is_short else []
                self.tokens, self.has_more = self._even_share() if self.in_step else self.tokens, False
            if (rows := min((len(self.tokens) - 1) // self.window, size)) < 1:
                return  # and what is left is dropped
            tokens, self.tokens, first = self.tokens[: rows * self.window + 1], self.tokens[rows * self.window :], False
            inputs, labels = (torch.from_numpy(each.astype(np.int64)) for each in (tokens[:-1], tokens[1:]))
            yield Sequences(torch.tensor(ids, dtype=torch.int64), inputs.view(rows, -1), labels.view(rows, -1))

    def _take(self, documents: Iterator[Any], wanted: float) -> list[int]:
        """Until there are so many tokens. Returns the documents that it took."""
        parts, count, ids = [self.tokens], len(self.tokens), list[int]()
        while count < wanted and (some := next(documents, None)) is not None:
            parts.append(np.asarray(some.values))
            count += len(parts[-1])
            ids += some.ids
        self.tokens = np.concatenate(parts) if len(parts) > 1 else self.tokens
        return ids

    def _on_any_rank(self, is_so: bool) -> bool:
        self.request.join_ranks()
        dist.all_reduce(count := torch.tensor(int(is_so)), group=_beside(dist.group.WORLD))
        return bool(count)

    def _even_share(self) -> np.ndarray:
        """Ranks have as many documents, but not as many tokens. So when one runs out, they share all that is left."""
        dist.all_gather_object(left := [NOTHING] * self.request.ranks, self.tokens, group=_beside(dist.group.WORLD))
        share = max(sum(map(len, left)) - 1, 0) // self.window // self.request.ranks * self.window
        return np.concatenate(left)[self.request.rank * share :][: share + 1].copy()


@cache
def _beside(world: Any) -> Any:
    """A group of its own, which never waits for a GPU."""
    return dist.new_group(backend="gloo")
