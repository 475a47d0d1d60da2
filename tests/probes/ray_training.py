"""A training script on Ray's export. For each line of input it reads an epoch, and prints what it saw as JSON."""

import json
import os
import sys

import psutil
import ray
import torch
from load_data import make_loader


def listening_addresses():
    addresses = set()
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        sockets = process.net_connections("tcp")
        addresses |= {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN}
    return sorted(addresses)


def with_pid(image):
    """A transform whose pixels say which process ran it."""
    return torch.full((3, 4, 4), float(os.getpid()))


if __name__ == "__main__":
    if torch.distributed.is_torchelastic_launched():
        torch.distributed.init_process_group()
    loader = make_loader(transform=with_pid)
    next(iter(loader))  # leaves an epoch early
    for _ in sys.argv[1:] or sys.stdin:
        batches = list(loader.batches())
        seen = {
            "pid": os.getpid(),
            "ids": sorted(sample_id for batch in batches for sample_id in batch.ids.tolist()),
            "workers": sorted({int(pid) for batch in batches for pid in batch.images.unique()}),
            "cluster": ray.get_runtime_context().gcs_address,
            "listening": listening_addresses(),
            "has_token": "RAY_AUTH_TOKEN" in os.environ,
        }
        sys.stdout.write(json.dumps(seen) + "\n")
        sys.stdout.flush()
