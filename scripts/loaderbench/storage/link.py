"""Measuring the latency and bandwidth of the link to a bucket, on a probe object that lies beside each store.

Bandwidth is measured in *rounds*. In a round, many connections each download the same piece of the probe.
"""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from loaderkit.files.s3 import explained_errors, split_url

PROBE_NAME = "probe"
PROBE_BYTES = 16_000_000
READ_BYTES = 1 << 20
ROUND_TRIPS = 3
CONNECTIONS = 32  # on AWS one connection gives about 85 MB/s
SMALLEST_PIECE = 8000  # bytes; on the slowest link that a study may name, such a round still ends before a timeout
SHORTEST_ROUND_S = 0.25
LONGEST_ROUND_S = 2
ROUND_OVER_REQUESTS = 8  # the least ratio of a round's time to that of its requests alone
GROWTH_MARGIN = 1.3  # the next round aims at so many times the length that is needed
MOST_GROWTH = 16  # the largest factor by which the pieces grow in one round, before GROWTH_MARGIN


def measure_link(connect: Callable[..., Any], root: str) -> tuple[float, float]:
    """Returns the ms to fetch one byte, and the MB/s of many downloads together. `connect` makes a client."""
    bucket, key = split_url(f"{root}/{PROBE_NAME}")
    client = connect(connections=CONNECTIONS)

    def fetch(size: int) -> None:
        body = client.get_object(Bucket=bucket, Key=key, Range=f"bytes=0-{size - 1}")["Body"]
        while body.read(READ_BYTES):
            pass

    def seconds_for(size: int, connections: int = CONNECTIONS) -> float:
        started = time.perf_counter()
        list(pool.map(fetch, [size] * connections))
        return time.perf_counter() - started

    with explained_errors(bucket), closing(client), ThreadPoolExecutor(CONNECTIONS) as pool:
        seconds_for(1, connections=1)  # the first request also pays for connecting
        round_trips = [seconds_for(1, connections=1) for _ in range(ROUND_TRIPS)]
        bytes_per_s = CONNECTIONS * rate_of_each(seconds_for, min(round_trips))
    return 1000 * statistics.median(round_trips), bytes_per_s / 1e6


def rate_of_each(seconds_for: Callable[[int], float], round_trip_s: float) -> float:
    """Returns the bytes/s of one connection, from rounds of growing pieces. `seconds_for` times a round of one size.

    A round begins before its first request and ends with its last byte, so no buffer can have been filled beforehand.
    Of two rounds that are long enough the better counts, as a hiccup may have slowed one.
    """
    seconds_for(1)  # opens the connections
    # On a busy machine the requests alone take long, and a round must be mostly bytes.
    requests_s = seconds_for(1) - round_trip_s
    needed_s = min(max(ROUND_OVER_REQUESTS * requests_s, SHORTEST_ROUND_S), LONGEST_ROUND_S)
    size = SMALLEST_PIECE
    rates: list[float] = []
    while len(rates) < 2:
        round_s = seconds_for(size)
        transfer_s = round_s - round_trip_s
        if transfer_s >= needed_s:
            rates.append(size / transfer_s)
        elif size == PROBE_BYTES:  # even the whole probe is so quick that the round trip's own noise would matter
            rates.append(size / round_s)
        growth = GROWTH_MARGIN * needed_s / max(transfer_s, needed_s / MOST_GROWTH)
        size = min(max(int(size * growth), SMALLEST_PIECE), PROBE_BYTES)
    return max(rates)
