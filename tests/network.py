"""Running a command where there is only loopback, and recording which outside hosts it tries to reach.

The command gets network and mount namespaces of its own. In them a stand-in resolver notes each name that is looked up,
and every address is routed to loopback, where each packet for an address that isn't loopback's own is noted.
This file is also the script that runs in those namespaces: `network.py LOG COMMAND...`.
"""

import ctypes
import ipaddress
import os
import re
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

RESOLVER = "127.0.0.53"
OWN_SCHEDULER = "_slurmctld._tcp"  # Snakemake tries the SLURM commands that it finds, which look for their controller
SO_ATTACH_FILTER = 26
# The operations of classic BPF.
LOAD_BYTE = 0x30
LOAD_WORD = 0x20
JUMP_IF_EQUAL = 0x15
RETURN = 0x06
# Ethernet's number for the protocol, where its header has the destination, and how loopback's addresses begin.
IPV4 = (0x0800, slice(16, 20), LOAD_BYTE, 127)
IPV6 = (0x86DD, slice(24, 40), LOAD_WORD, 0)


class Recorder:
    def __init__(self, folder):
        self.log = Path(folder) / "outside-hosts.txt"
        as_root = ["--map-root-user"] if os.geteuid() else []
        self.wrapper = [shutil.which("unshare"), *as_root, "--net", "--mount", sys.executable, __file__, str(self.log)]

    def hosts(self):
        """The names and addresses that the commands behind `wrapper` have tried. It fails if none has run."""
        return {host for host in self.log.read_text().split() if host != OWN_SCHEDULER and not _is_this_machine(host)}


def _is_this_machine(host):
    """torch.distributed looks up the machine's name, and the names of loopback's addresses."""
    if host.endswith(".in-addr.arpa"):
        return host.endswith(".127.in-addr.arpa")
    if host.endswith(".ip6.arpa"):
        address = ipaddress.IPv6Address(int("".join(reversed(host.split(".")[:32])), 16))
        return (address.ipv4_mapped or address).is_loopback
    return host in ("localhost", socket.gethostname().lower())


def _route_everything_to_loopback():
    """Returns the protocols that this kernel has."""
    _run("ip", "link", "set", "lo", "up")
    _run("ip", "route", "add", "local", "0.0.0.0/0", "dev", "lo")
    if not Path("/proc/net/if_inet6").exists() or not Path("/proc/net/if_inet6").read_text():
        return [IPV4]
    _run("ip", "-6", "route", "add", "local", "::/0", "dev", "lo")
    return [IPV4, IPV6]


def _use_only_our_resolver(folder):
    """A caching daemon would be asked through its socket file, and would look names up outside the namespace."""
    switches = re.sub(r"(?m)^hosts:.*", "hosts: files dns", Path("/etc/nsswitch.conf").read_text())
    for name, text in {"resolv.conf": f"nameserver {RESOLVER}\nsearch .\n", "nsswitch.conf": switches}.items():
        (folder / name).write_text(text)
        _run("mount", "--bind", folder / name, f"/etc/{name}")
    if Path("/run/nscd").is_dir():
        _run("mount", "-t", "tmpfs", "none", "/run/nscd")


def _run(*command):
    subprocess.run(command, check=True, env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"})


def _answer_lookups(resolver, log):
    """Notes each name, and answers that there is no such host."""
    while True:
        query, sender = resolver.recvfrom(4096)
        labels = []
        position = 12  # past the header
        while length := query[position]:
            labels.append(query[position + 1 : position + 1 + length])
            position += 1 + length
        log.write(b".".join(labels).lower() + b"\n")
        no_such_name = struct.pack("!5H", 0x8183, 1, 0, 0, 0)
        resolver.sendto(query[:2] + no_such_name + query[12 : position + 5], sender)


def _tap(number, destination, load, loopback):
    """A socket that gets the packets for outside addresses. The kernel drops the rest, so that none is lost in them."""
    program = [(load, 0, 0, destination.start), (JUMP_IF_EQUAL, 0, 1, loopback), (RETURN, 0, 0, 0), (RETURN, 0, 0, 64)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
    tap.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, struct.pack("HP", len(program), ctypes.addressof(code)))
    tap.bind(("lo", number))
    tap.setblocking(False)
    return tap


def _note_packets(tap, destination, log):
    with suppress(BlockingIOError):
        while True:
            log.write(f"{ipaddress.ip_address(tap.recv(64)[destination])}\n".encode())


def main(log_path, *command):
    protocols = _route_everything_to_loopback()
    with tempfile.TemporaryDirectory() as folder:
        _use_only_our_resolver(Path(folder))
        resolver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        resolver.bind((RESOLVER, 53))
        taps = [(_tap(*protocol), protocol[1]) for protocol in protocols]
        log = Path(log_path).open("ab", buffering=0)  # noqa: SIM115  (the resolver's thread has it to the end)
        threading.Thread(target=_answer_lookups, args=(resolver, log), daemon=True).start()
        # A proxy on loopback would hide where a request is going.
        variables = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        status = subprocess.call(command, env=variables)
        for tap, destination in taps:
            _note_packets(tap, destination, log)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
