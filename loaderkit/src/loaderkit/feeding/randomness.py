"""The random numbers of loading, which are kept apart from the training script's.

A sample's random numbers depend only on the seed, the rank, the epoch and the sample's id. So they are the same
whichever worker or thread gets the sample, and the same in a run that was resumed.
"""

import hashlib
import random
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.data import get_worker_info

SeedOf = Callable[[int], int | None]  # from a sample's id to its seed; None leaves the sample to the global generators
Item = TypeVar("Item")

NO_EPOCH = -1
FLOAT32_STEP = 2**-24  # the distance between neighbouring float32 numbers just below 1
FOR_NUMPY = 0x9E3779B9  # an arbitrary constant, XORed into a seed to give NumPy a different one

# The functions of torch that draw from its global generator unless they are given another.
TAKE_A_GENERATOR = frozenset(
    [
        torch.rand,
        torch.randn,
        torch.randint,
        torch.randperm,
        torch.normal,
        torch.bernoulli,
        torch.binomial,
        torch.multinomial,
        torch.poisson,
        torch._sample_dirichlet,
        torch._standard_gamma,
        torch.Tensor.bernoulli,
        torch.Tensor.multinomial,
        torch.Tensor.bernoulli_,
        torch.Tensor.cauchy_,
        torch.Tensor.exponential_,
        torch.Tensor.geometric_,
        torch.Tensor.log_normal_,
        torch.Tensor.normal_,
        torch.Tensor.random_,
        torch.Tensor.uniform_,
    ]
)
# These take no generator in older versions of torch. Each fills an empty tensor with the method beside it.
FILL_A_NEW_TENSOR: dict[Any, Any] = {torch.rand_like: torch.Tensor.uniform_, torch.randn_like: torch.Tensor.normal_}


def derive_seed(*numbers: int) -> int:
    """Returns a seed of 32 bits that depends on all of these numbers, and on their order."""
    text = b",".join([b"%d" % number for number in numbers])
    return int.from_bytes(hashlib.blake2b(text, digest_size=4).digest(), "little")


@dataclass(frozen=True)
class GlobalState:
    """The states of torch's, Python's and NumPy's global generators."""

    of_torch: torch.Tensor
    of_python: Any
    of_numpy: Any

    @classmethod
    def current(cls) -> "GlobalState":
        return cls(torch.get_rng_state(), random.getstate(), np.random.get_state())

    def is_current(self) -> bool:
        """Returns whether nothing has been drawn since."""
        now = GlobalState.current()
        same_numpy = all(map(np.array_equal, self.of_numpy, now.of_numpy))
        return torch.equal(self.of_torch, now.of_torch) and self.of_python == now.of_python and same_numpy

    def restore(self) -> None:
        torch.set_rng_state(self.of_torch)
        random.setstate(self.of_python)
        np.random.set_state(self.of_numpy)


@contextmanager
def generators_kept() -> Iterator[None]:
    """Gives the global generators their states back afterwards."""
    before = GlobalState.current()
    try:
        yield
    finally:
        before.restore()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the global generators, and gives them their states back afterwards. No other thread may draw meanwhile."""
    with generators_kept():
        torch.default_generator.manual_seed(seed)  # torch.manual_seed is slow, and would also seed every GPU
        _seed_python_and_numpy(seed)
        yield


def _seed_python_and_numpy(seed: int) -> None:
    """Gives NumPy another seed than torch, as the two would draw the very same whole numbers from one seed."""
    random.seed(seed)
    np.random.seed(seed ^ FOR_NUMPY)


def is_beside_the_script() -> bool:
    """Returns whether this is a background thread, which may run while the script uses the global generators."""
    return threading.get_ident() != threading.main_thread().ident


def with_private_generators(items: Iterable[Item], seed: int) -> Iterator[Item]:
    """Yields the items of a library that shuffles with the global generators, without affecting the script's.

    The library gets a separate state, made from `seed`, which is swapped in while each item is fetched.
    """
    with seeded(seed):
        iterator = iter(items)
        state = GlobalState.current()
    while True:
        with generators_kept():
            state.restore()
            try:
                item = next(iterator)
            except StopIteration:
                return
            state = GlobalState.current()
        yield item


class _Scratch(threading.local):
    """Each thread's tensors to draw single numbers into. Making a tensor takes as long as the draw."""

    def __init__(self) -> None:
        with torch.inference_mode(False):  # or they could be drawn into only in that mode
            self.number = torch.empty(1, dtype=torch.float32, device="cpu")
            self.whole_number = torch.empty(1, dtype=torch.int64, device="cpu")
        self.read_number = self.number.numpy().item  # NumPy's `item` is several times as quick as torch's
        self.read_whole_number = self.whole_number.numpy().item


_scratch = _Scratch()


class Draws:
    """The random numbers of one sample: those that the global generators would give if they had this seed.

    Without a seed, they come from the global generators themselves.
    """

    def __init__(self, seed: int | None) -> None:
        self.seed = seed
        self._torch_generator: torch.Generator | None = None
        self._python_generator: random.Random | None = None

    @property
    def torch_generator(self) -> torch.Generator | None:
        """The `generator` argument for torch's functions."""
        if self._torch_generator is None and self.seed is not None:
            self._torch_generator = torch.Generator().manual_seed(self.seed)
        return self._torch_generator

    @property
    def python_generator(self) -> Any:
        """An object with the functions of the module `random`."""
        if self.seed is None:
            return random
        if self._python_generator is None:
            self._python_generator = random.Random(self.seed)
        return self._python_generator

    def chance(self, probability: float, or_equal: bool = False) -> bool:
        """Returns `torch.rand(1) < probability`, or the same with `<=`."""
        _scratch.number.uniform_(generator=self.torch_generator)
        number = _scratch.read_number()
        if abs(number - probability) < FLOAT32_STEP:  # torch compares in float32, which matters only here
            probability = float(np.float32(probability))
        return number <= probability if or_equal else number < probability

    def uniform(self, low: float, high: float) -> float:
        """Returns what `torch.empty(1).uniform_(low, high)` would hold. From 0 to 1, that is `torch.rand(1)`."""
        _scratch.number.uniform_(low, high, generator=self.torch_generator)
        return _scratch.read_number()

    def log_uniform(self, log_low: float, log_high: float) -> float:
        """Returns the exponential of a uniform number, computed in float32."""
        _scratch.number.uniform_(log_low, log_high, generator=self.torch_generator).exp_()
        return _scratch.read_number()

    def below(self, count: int) -> int:
        """Returns what `torch.randint(count, (1,))` would hold."""
        _scratch.whole_number.random_(0, count, generator=self.torch_generator)
        return _scratch.read_whole_number()

    def permutation(self, count: int) -> list[int]:
        """Returns what `torch.randperm(count)` would hold."""
        return torch.randperm(count, generator=self.torch_generator).tolist()

    def normal(self, shape: tuple[int, ...]) -> np.ndarray:
        """Returns what `torch.empty(shape).normal_()` would hold."""
        return torch.empty(shape, dtype=torch.float32).normal_(generator=self.torch_generator).numpy()

    def as_global(self, only_torch: bool = False) -> AbstractContextManager[Any]:
        """Returns a context that gives the rest of these numbers to code that draws from the global generators.

        Use it once for a sample on the main thread. It costs less for code that is known to draw only from torch.

        A loader's threads run beside the script, which is drawing its own numbers, so they must not seed the global
        generators. There, torch's calls are redirected, and Python's and NumPy's draws stay unseeded.
        """
        generator = self.torch_generator
        if generator is None:
            return nullcontext()
        if is_beside_the_script():
            return RedirectedDraws(generator)
        return _torch_state_of(generator) if only_torch else self._in_all_generators(generator)

    def all_as_global(self, only_torch: bool = False) -> AbstractContextManager[Any]:
        """Returns `as_global` for code that makes all of the sample's draws. In a DataLoader's worker it costs less."""
        if self.seed is None or not get_worker_info() or is_beside_the_script():
            return self.as_global(only_torch)
        # The script doesn't run in a worker, so no state needs restoring.
        torch.default_generator.manual_seed(self.seed)
        if not only_torch:
            _seed_python_and_numpy(self.seed)
        return nullcontext()

    @contextmanager
    def _in_all_generators(self, generator: torch.Generator) -> Iterator[None]:
        assert self.seed is not None
        with nullcontext() if get_worker_info() else generators_kept():
            _seed_python_and_numpy(self.seed)
            with _torch_state_of(generator):
                yield


@contextmanager
def _torch_state_of(generator: torch.Generator) -> Iterator[None]:
    """Lends this generator's state to torch's global one. Afterwards the generator goes on from where that stopped."""
    before = torch.default_generator.get_state()
    torch.default_generator.set_state(generator.get_state())
    try:
        yield
    finally:
        generator.set_state(torch.default_generator.get_state())
        torch.default_generator.set_state(before)


UNSEEDED = Draws(None)


class RedirectedDraws(TorchFunctionMode):
    """Makes torch's random functions use another generator than the global one, on this thread only."""

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self.generator = generator

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in TAKE_A_GENERATOR and _uses_global_cpu_generator(args, kwargs):
            return function(*args, **kwargs | {"generator": self.generator})
        if function in FILL_A_NEW_TENSOR and _uses_global_cpu_generator(args, kwargs):
            return FILL_A_NEW_TENSOR[function](torch.empty_like(*args, **kwargs), generator=self.generator)
        return function(*args, **kwargs)


def _uses_global_cpu_generator(args: Any, kwargs: dict[str, Any]) -> bool:
    if kwargs.get("generator") is not None:
        return False
    if kwargs.get("device") is not None:
        return torch.device(kwargs["device"]).type == "cpu"
    return not args or getattr(args[0], "is_cpu", True)


class SampleSeeds:
    """Gives each sample its seed for the present epoch.

    It gives none until it is told an epoch. A loader that never says which epoch it is would otherwise augment a sample
    in the same way for ever.
    """

    def __init__(self, seed: int, rank: int) -> None:
        self.seed = seed
        self.rank = rank  # so that a sample that is repeated to even out the ranks is augmented anew
        self._epoch = torch.tensor(NO_EPOCH).share_memory_()  # where persistent workers see it change

    @property
    def epoch(self) -> int:
        return int(self._epoch.item())

    def set_epoch(self, number: int) -> None:
        self._epoch.fill_(number)

    def in_epoch(self, number: int) -> Callable[..., int]:
        """Returns the seeds of that epoch, for a library that reads ahead into the next one."""
        return partial(derive_seed, self.seed, self.rank, number)

    def __call__(self, sample_id: int) -> int | None:
        epoch = self.epoch
        return None if epoch == NO_EPOCH else derive_seed(self.seed, self.rank, epoch, sample_id)
