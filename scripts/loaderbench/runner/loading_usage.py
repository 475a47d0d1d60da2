"""Adding what a loader's cluster has used to a record, whose own figures cover only the ranks' processes."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

from loaderbench.runner.loading_messages import Usage
from loaderbench.schema.records import Record


@dataclass(frozen=True)
class Reading:
    """A node's usage, and when it arrived on the ranks' node. The ranks have that node's clock too."""

    time: float
    usage: Usage


def add_usage(record: Record[Any], of_head: list[Reading], of_loading_nodes: dict[str, list[Reading]]) -> None:
    """Adds the cluster's memory to the record. For a timed run it also adds the CPU time and the disk's bytes."""
    assert record.watching and record.loading_nodes
    all_nodes = [of_head, *of_loading_nodes.values()]

    def memory_mb_at(time: float) -> float:
        return sum(_usage_at(time, readings).memory_mb for readings in all_nodes)

    watching_start = record.watching.clock_start
    record.memory_mb = [
        (seconds, round(megabytes + memory_mb_at(watching_start + seconds), 1))
        for seconds, megabytes in record.memory_mb
    ]
    result = record.result  # it is still JSON here
    if "window" not in result:
        return

    if result["last_memory_mb"]:
        time, megabytes = result["last_memory_mb"]
        result["last_memory_mb"] = (time, megabytes + memory_mb_at(time))
    window = result["window"]
    run_start = result["clock_start"]
    opens = run_start + window["start_s"]
    closes = opens + window["seconds"]
    for readings in all_nodes:
        in_window = _used_between(opens, closes, readings)
        window["cpu_s"] += in_window.cpu_s
        window["disk_bytes"] += in_window.disk_bytes
        result["disk_bytes"] += _used_between(run_start, run_start + result["total_s"], readings).disk_bytes
    for node in record.loading_nodes:
        node.window_cpu_s = _used_between(opens, closes, of_loading_nodes[node.name]).cpu_s


def _used_between(start: float, end: float, readings: list[Reading]) -> Usage:
    first = _usage_at(start, readings)
    last = _usage_at(end, readings)
    return Usage(
        cpu_s=max(last.cpu_s - first.cpu_s, 0),
        disk_bytes=max(last.disk_bytes - first.disk_bytes, 0),
        memory_mb=last.memory_mb,
    )


def _usage_at(time: float, readings: list[Reading]) -> Usage:
    """Returns the usage on the straight line between the readings around this time, or else the nearest reading's."""
    index = bisect_left(readings, time, key=lambda reading: reading.time)
    if index == 0:
        return readings[0].usage
    if index == len(readings):
        return readings[-1].usage
    before = readings[index - 1]
    after = readings[index]
    share = (time - before.time) / (after.time - before.time)

    def between(earlier: float, later: float) -> float:
        return earlier + share * (later - earlier)

    return Usage(
        cpu_s=between(before.usage.cpu_s, after.usage.cpu_s),
        disk_bytes=between(before.usage.disk_bytes, after.usage.disk_bytes),
        memory_mb=between(before.usage.memory_mb, after.usage.memory_mb),
    )
