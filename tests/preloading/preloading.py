"""Runs a command whose workers are forked from a process that has already imported torch.

    python preloading.py snakemake audits ...

A small audit spends about half of its time importing torch and torchvision, once in each rank. Here they are imported
once for each conda env. Four kinds of process take part:

- The broker is this script. It runs the command, and starts a server for each env that a job asks for.
- A server has imported torch. It forks a monitor for each request.
- A monitor forks the real worker, reports how it ended, and kills it if the client has gone.
- A client is the process that the pipeline started as a worker. It hands over its arguments, environment and output,
  and ends as the real worker ends. `sitecustomize.py` makes it so.

The real worker is no descendant of its job. So this is no good for timing, for memory limits, or for tests of killing.
"""

import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress

ADDRESS_VARIABLE = "PRELOADING_SOCKET"
STANDARD_STREAMS = [0, 1, 2]
MESSAGE_BYTES = 2**17
POLL_S = 0.02


def act_as_client(module, arguments):
    """Have a server run `python -m module arguments`, and exit with its status."""
    request = {
        "python": sys.executable,
        "module": module,
        "arguments": arguments,
        "folder": os.getcwd(),  # noqa: PTH109  (pathlib would slow down every client)
        "variables": dict(os.environ),
    }
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(os.environ[ADDRESS_VARIABLE])
        socket.send_fds(connection, [json.dumps(request).encode()], STANDARD_STREAMS)
        status = int(connection.recv(MESSAGE_BYTES) or 1)
    if status < 0:
        os.kill(os.getpid(), -status)
    os._exit(status)


def act_as_broker(command):
    """Run the command, and return its status. If this process is killed, its servers end as their channels close."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        address = f"{folder}/socket"
        listener.bind(address)
        listener.listen()
        servers = []
        threading.Thread(target=_pass_requests_on, args=(listener, servers), daemon=True).start()
        status = subprocess.call(command, env=os.environ | {ADDRESS_VARIABLE: address})
    for server in servers:
        server.kill()
        server.wait()
    return status


def _pass_requests_on(listener, servers):
    channels = {}
    while True:
        client, _ = listener.accept()
        message, streams, _, _ = socket.recv_fds(client, MESSAGE_BYTES, len(STANDARD_STREAMS))
        request = json.loads(message)
        python = request["python"]
        if python not in channels:
            channels[python], servers_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            with servers_end:
                command = [python, "-c", "import preloading; preloading.act_as_server()"]
                server = subprocess.Popen(command, stdin=servers_end, env=request["variables"], cwd=request["folder"])
            servers.append(server)
        with client, suppress(OSError):  # if the server has died, the client finds its connection closed, and fails
            socket.send_fds(channels[python], [message], [client.fileno(), *streams])
        for stream in streams:
            os.close(stream)


def act_as_server():
    """Import torch, and fork a monitor for each request that comes in on standard input."""
    gc.disable()
    import torch.distributed.run  # noqa: F401
    import torchvision  # noqa: F401

    gc.freeze()
    gc.enable()
    channel = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, _collect_monitors)
    while True:
        message, descriptors, _, _ = socket.recv_fds(channel, MESSAGE_BYTES, 1 + len(STANDARD_STREAMS))
        if not message:
            return
        if os.fork() == 0:
            channel.close()
            _act_as_monitor(json.loads(message), client=descriptors[0], streams=descriptors[1:])
        for descriptor in descriptors:
            os.close(descriptor)


def _collect_monitors(*_):
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _act_as_monitor(request, client, streams):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    worker = os.fork()
    if worker == 0:
        os.close(client)
        _act_as_worker(request, streams)
    while not os.waitid(os.P_PID, worker, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        closed, _, _ = select.select([client], [], [], POLL_S)
        if closed:
            break
    with suppress(ProcessLookupError):
        os.killpg(worker, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
    with suppress(OSError):
        os.write(client, str(status).encode())
    os._exit(0)


def _act_as_worker(request, streams):
    import numpy
    import torch

    os.setpgid(0, 0)
    for number, stream in zip(STANDARD_STREAMS, streams, strict=True):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["variables"])
    tempfile.tempdir = None  # it remembers the server's TMPDIR

    # Ranks that shared their random numbers would hide a shuffle without a seed. Python's own are reseeded by the fork.
    numpy.random.seed()
    torch.seed()

    sys.argv[1:] = request["arguments"]
    sys.modules.pop(request["module"], None)  # or runpy warns that it was imported before
    runpy.run_module(request["module"], run_name="__main__", alter_sys=True)
    sys.exit(0)


if __name__ == "__main__":
    sys.exit(act_as_broker(sys.argv[1:]))
