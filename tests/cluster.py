"""A real SLURM on this machine: a login node and two others, which share a disk and a private link, and nothing else.

Each has its own network, host name, processes, shared memory and scratch folder. To run a command on the login node:

    ./run python tests/cluster.py loaderbench run nodes --profile profiles/slurm
"""

import os
import secrets
import shutil
import stat
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

ADDRESSES = {"login": "10.77.0.1", "node1": "10.77.0.11", "node2": "10.77.0.12"}
NODES = ("node1", "node2")
CONFIGURATION = """\
ClusterName=test
SlurmctldHost=login(10.77.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}
SlurmdSpoolDir={home}/scratch
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/scratch/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
MinJobAge=3600
JobRequeue=0
ReturnToService=2
GresTypes=gpu
NodeName=DEFAULT CPUs=16 RealMemory=64000 Features=fast Gres=gpu:a100-80gb:2
NodeName=node1 NodeAddr=10.77.0.11
NodeName=node2 NodeAddr=10.77.0.12
PartitionName=small Nodes=ALL Default=YES State=UP
PartitionName=big Nodes=ALL State=UP
"""
# As on Debian, a machine's own name stands for loopback.
BOOT = """
hostname {name} && mount --bind {home}/{name} {home}/scratch && mount -t tmpfs shm /dev/shm
printf '127.0.0.1 localhost\\n127.0.1.1 {name}\\n' > {home}/{name}/hosts && mount --bind {home}/{name}/hosts /etc/hosts
ip link set lo up && touch {home}/{name}/up
until ip link show uplink; do sleep 0.05; done
ip address add {address}/24 dev uplink && ip link set uplink up
{daemon} &
wait
"""
# Whenever no job has ended, Snakemake waits ten seconds longer before it asks again. So its question waits for one.
PATIENT = """
case "$*" in *--name*) for _ in $(seq 60); do
  ended=$({squeue} --noheader --states=CD,F,CA,NF,TO | wc -l)
  [ "$ended" = "$(cat {home}/ended 2>/dev/null)" ] && [ -n "$({squeue} --noheader)" ] || break
  sleep 0.5
done; echo "$ended" > {home}/ended; esac
"""


class Cluster:
    def __init__(self, home, stack, pinned):
        self.home = home
        self._stack = stack
        self._pinned = pinned
        self._machines = {}
        self.variables = {"SLURM_CONF": str(home / "slurm.conf"), "TMPDIR": str(home / "scratch")}

    def on(self, name="login"):
        """What goes before a command to run it there."""
        [first] = psutil.Process(self._machines[name].pid).children()
        return ["nsenter", f"--target={first.pid}", "--net", "--uts"]

    def ask(self, *command):
        return subprocess.run([*self.on(), *command], env=self._all(), capture_output=True, text=True).stdout

    def start(self, *command):
        log = self._stack.enter_context((self.home / "daemons.log").open("a"))
        process = subprocess.Popen(command, env=self._all(), stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def boot(self, name):
        shutil.rmtree(self.home / name, ignore_errors=True)
        (self.home / name).mkdir()
        daemon = "slurmctld -D" if name == "login" else f"slurmd -D -N {name}"
        if self._pinned and name in NODES:
            cores = sorted(os.sched_getaffinity(0))[NODES.index(name) :: len(NODES)]
            daemon = f"taskset -c {','.join(map(str, cores))} {daemon}"
        script = BOOT.format(name=name, home=self.home, address=ADDRESSES[name], daemon=daemon)
        apart = ["--net", "--uts", "--ipc", "--mount", "--pid", "--mount-proc", "--fork", "--kill-child"]
        self._machines[name] = machine = self.start("unshare", *apart, "bash", "-c", script)
        _wait_for((self.home / name / "up").exists)
        links = ["add name uplink type bridge"]
        if name in NODES:
            links = [f"add name {name} type veth peer name uplink netns {machine.pid}", f"set {name} master uplink up"]
        for link in links:
            subprocess.run([*self.on(), "ip", "link", *link.split()], check=True)

    def pull_the_plug(self, name):
        """Its link goes first, so that no other node is told."""
        subprocess.run([*self.on(), "ip", "link", "delete", name], check=True)
        self._machines[name].kill()
        self._machines[name].wait()

    def wait_until_idle(self):
        _wait_for(lambda: self.ask("sinfo", "--noheader", "--Node", "--format=%T").split() == ["idle"] * 4)

    def jobs_processes(self, name):
        """Return all that runs on a node, but for its first shell and its slurmd. That shell adopts every orphan."""
        [shell] = psutil.Process(self._machines[name].pid).children()
        running = []
        for process in shell.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if process.name() != "slurmd" and process.status() != psutil.STATUS_ZOMBIE:
                    running.append(process)
        return running

    def left_in_scratch(self):
        return [path for name in NODES for path in (self.home / name).glob("l[bo]*")]

    def _all(self):
        return os.environ | self.variables


def _wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, "the cluster did not come up"
        time.sleep(0.1)


@contextmanager
def two_nodes(pinned=False):
    """Each claims 16 cores and two GPUs. If `pinned`, it runs on its own half of the real cores."""
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        (home / "slurm.conf").write_text(CONFIGURATION.format(home=home))
        (home / "gres.conf").write_text(f"Name=gpu Type=a100-80gb File={home}/gpu[0-1] Flags=nvidia_gpu_env\n")
        for number in range(2):
            os.mknod(home / f"gpu{number}", stat.S_IFCHR | 0o600, os.makedev(1, 3))
        (home / "munge.key").write_bytes(secrets.token_bytes(64))
        for folder in ("scratch", "bin"):
            (home / folder).mkdir()
        # The job-step plugin drops SLURM_CONF, and without accounting there is nobody to vouch for an account.
        scripts = {
            name: f'SLURM_CONF={home}/slurm.conf exec {shutil.which(name)} "$@"'
            for name in ("srun", "squeue", "scontrol")
        }
        scripts["squeue"] = PATIENT.format(home=home, squeue=shutil.which("squeue")) + scripts["squeue"]
        for name, script in (scripts | {"sacctmgr": "echo lab"}).items():
            (home / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
            (home / "bin" / name).chmod(0o755)
        cluster = Cluster(home, stack, pinned)
        cluster.variables["PATH"] = f"{home}/bin:{os.environ['PATH']}"
        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed")]
        cluster.start("munged", "--foreground", "--force", f"--socket={home}/munge.socket", *files)
        _wait_for((home / "munge.socket").exists)
        for name in ADDRESSES:
            cluster.boot(name)
        cluster.wait_until_idle()
        yield cluster


if __name__ == "__main__":
    with two_nodes(pinned=True) as running:
        run = [Path(__file__).resolve().parents[1] / "run", *sys.argv[1:]]
        sys.exit(subprocess.call([*running.on(), *run], env=os.environ | running.variables))
