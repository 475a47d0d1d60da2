"""What the link to a bucket can do, measured on the probe that lies beside each store."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from loaderbench.storage.client import PROBE_BYTES, PROBE_NAME, explained_errors
from loaderkit.files.s3 import split_url

CONNECTIONS = 32  # on AWS one gives about 85 MB/s
SMALLEST_PIECE = 8000  # on the slowest link that a study may name, all of these still arrive before one times out
SHORTEST_ROUND_S = 0.25
LONGEST_ROUND_S = 2


def measure_link(connect: Callable[..., Any], root: str) -> tuple[float, float]:
    """Returns the ms to fetch one byte, and the MB/s of many downloads together. `connect` makes a client."""
    bucket, key = split_url(f"{root}/{PROBE_NAME}")
    client = connect(connections=CONNECTIONS)

    def fetch(size: int) -> None:
        body = client.get_object(Bucket=bucket, Key=key, Range=f"bytes=0-{size - 1}")["Body"]
        while body.read(1 << 20):
            pass

    def seconds_for(size: int, connections: int = CONNECTIONS) -> float:
        started = time.perf_counter()
        list(pool.map(fetch, [size] * connections))
        return time.perf_counter() - started

    with explained_errors(bucket), closing(client), ThreadPoolExecutor(CONNECTIONS) as pool:
        round_trips = [seconds_for(1, connections=1) for _ in range(4)][1:]  # the first also pays for connecting
        bytes_per_s = CONNECTIONS * rate_of_each(seconds_for, min(round_trips))
    return 1000 * statistics.median(round_trips), bytes_per_s / 1e6


def rate_of_each(seconds_for: Callable[[int], float], round_trip_s: float) -> float:
    """Bytes/s per connection, from rounds of growing pieces.

    A round begins before its first request and ends with its last byte, so no buffer can have been filled beforehand.
    Of two that are long enough the better counts, as a hiccup may have slowed one.
    """
    # On a busy machine the requests alone take long, and a round must be mostly bytes. The first opens the connections.
    empty_s = [seconds_for(1) for _ in range(2)][1] - round_trip_s
    enough_s = min(max(8 * empty_s, SHORTEST_ROUND_S), LONGEST_ROUND_S)
    size, rates = SMALLEST_PIECE, list[float]()
    while len(rates) < 2:
        whole = seconds_for(size)
        seconds = whole - round_trip_s
        if seconds >= enough_s:
            rates.append(size / seconds)
        elif size == PROBE_BYTES:  # so short that the round trip's own noise would matter
            rates.append(size / whole)
        growth = 1.3 * enough_s / max(seconds, enough_s / 16)
        size = min(max(int(size * growth), SMALLEST_PIECE), PROBE_BYTES)
    return max(rates)
