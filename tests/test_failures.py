"""Things really break and really get killed, and running again finishes the study."""

import os
import signal
import subprocess
import time
from collections import Counter
from functools import partial
from ipaddress import ip_address

import psutil
import pytest

from workspace import FAULTY, NOISE, REPORTING, require, wait_for

pytestmark = pytest.mark.slow

STALLING = {"dataset": "noise", "loader": "stalls", "batch_size": 8, "workers": 0}


def faulty(space, fault, **options):
    return {"adapter": FAULTY, "options": {"fault": fault, "switch": str(space.folder / "switch"), **options}}


def finished_runs(space):
    return {path: path.read_bytes() for path in (space.folder / "results/records/runs").rglob("r?.json")}


def mount_small(space, folder, size):
    """Have the pipeline run with a small file system over `folder`, which only it sees."""
    require(subprocess.run(["unshare", "-rm", "true"], check=False).returncode == 0, "mount namespaces")
    space.wrapper = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o "size=$1" none "$0" && shift && exec "$@"']
    space.wrapper += [str(folder), size]


def test_failures_become_cells_and_only_they_are_retried(space):
    (space.folder / "switch").touch()
    (space.folder / "no-such.yaml").write_text("dependencies: ['python=>>3']\n")
    loaders = {
        "raises": faulty(space, "raise", place="audit"),
        "segfaults": faulty(space, "segfault", place="measure 1"),
        "hangs": faulty(space, "hang", place="measure 1"),
        "hoards": faulty(space, "hoard", place="measure 1"),
        "cannot_convert": faulty(space, "raise", place="convert"),
        "no_env": {"adapter": "pytorch", "env": "no-such.yaml"},
    }
    grid = {"dataset": "noise", "loader": ["pytorch", *loaders], "batch_size": 8}
    limits = {"timeout_seconds": 20, "memory_limit_mb": 1400}
    output = space.write({"e": grid}, loaders=loaders, **limits).run(succeeds=False)

    summary = space.table().set_index("loader")
    assert summary.status["pytorch"] == "ok"
    for loader, cause in {
        "raises": "crashed with ValueError: a deliberate fault",
        "segfaults": "crashed with SIGSEGV",
        "hangs": "hung: no progress for 20 s",
        "hoards": "out of memory",
        "cannot_convert": "convert noise to faulty: crashed with ValueError",
        "no_env": "its conda env could not be created",
    }.items():
        assert summary.status[loader] == "failed"
        assert cause in summary.reason[loader]
        assert (space.folder / summary.log[loader]).stat().st_size
        assert f"FAILED: {loader} on noise" in output
    assert summary.samples_per_s.notna().sum() == 1
    assert (space.results / "figures" / "speed.png").exists()
    assert space.processes() == []

    retried = Counter(rule for rule, *_ in space.planned())
    assert retried == {"convert_dataset": 1, "audit_cell": 3, "measure_run": 6, **REPORTING}
    (space.folder / "switch").unlink()
    before = finished_runs(space)
    space.write({"e": grid | {"loader": ["pytorch", "segfaults", "cannot_convert"]}}, loaders=loaders).run()
    assert dict(space.table().set_index("loader").status) == {
        "pytorch": "ok",
        "segfaults": "ok",
        "cannot_convert": "ok",
    }
    assert before.items() <= finished_runs(space).items()


@pytest.mark.release
def test_a_reference_that_fails_costs_no_other_cell_and_is_caught_up_with(space):
    (space.folder / "switch").touch()
    grid = {"dataset": "noise", "loader": ["first", "pytorch"], "batch_size": 8, "workers": 0}
    space.write({"e": grid}, loaders={"first": faulty(space, "raise", place="convert")}).run(succeeds=False)
    first, second = space.table().itertuples()
    assert (first.status, second.status, second.timing, "no_reference" in second.codes) == (
        "failed",
        "ok",
        "apart",
        True,
    )
    assert [rule for rule, *_ in space.planned()].count("measure_run") == 1
    (space.folder / "switch").unlink()
    space.run("audits")
    space.run()
    assert list(space.table().timing) == ["in turns"] * 2


def test_a_store_that_is_damaged_after_its_audit_is_not_timed(space):
    space.write({"e": {"dataset": "noise", "loader": "pytorch", "workers": 0}}).run("audits")
    image = min(space.folder.glob("resources/stores/noise/*/data/*/*"))
    status, content = image.stat(), image.read_bytes()
    image.write_bytes(content[:-40] + bytes(38) + content[-2:])  # it still decodes, and has its size and its time
    os.utime(image, ns=(status.st_atime_ns, status.st_mtime_ns))
    space.tabulate(succeeds=False)
    [row] = space.table().itertuples()
    assert (row.status, row.codes, f"{image.name} has changed" in row.reason) == ("failed", "damaged_store", True)
    assert "audit pytorch" in space.tabulate()
    assert (list(space.table().status), image.read_bytes()) == (["ok"], content)


def test_stopped_at_every_stage_it_loses_nothing_and_still_finishes(space):
    switch = space.folder / "switch"
    study = {"experiments": {"e": {"dataset": "noise", "loader": "stalls", "batch_size": 8, "workers": 0}}}
    study["loaders"] = {"stalls": faulty(space, "hang")}
    space.write(**study).run()

    def shown():
        return {path: path.read_bytes() for path in space.results.rglob("[!.]*") if path.is_file()}

    last, kept = shown(), finished_runs(space)
    space.write(**study, repeats=2, datasets={"noise": NOISE | {"seed": 1}})
    for place, start, kill, signal_number in (
        ("convert", space.start, os.killpg, signal.SIGKILL),
        ("convert", partial(space.start_command, "run", "mine.yaml"), os.kill, signal.SIGINT),
        ("audit", space.start, os.killpg, signal.SIGINT),  # Ctrl-C
        ("audit", partial(space.start_command, "run", "mine.yaml"), os.kill, signal.SIGKILL),
        ("measure 2", space.start, os.kill, signal.SIGKILL),  # Snakemake alone
        ("measure 2", partial(space.start_command, "run", "mine.yaml"), os.killpg, signal.SIGINT),
    ):
        switch.write_text(place)
        process = start()
        wait_for(switch.with_suffix(".reached").exists)
        if (place, signal_number) == ("audit", signal.SIGINT):
            assert "another study is running" in space.run(succeeds=False)
        if (place, signal_number) == ("measure 2", signal.SIGKILL):  # Snakemake sleeps through a timed run
            wake_ups = psutil.Process(process.pid).num_ctx_switches()
            time.sleep(2.5)
            assert psutil.Process(process.pid).num_ctx_switches() == wake_ups
        kill(process.pid, signal_number)
        output = process.communicate(timeout=120)[0]
        assert process.returncode
        assert output.count("Run the same command to go on.") == (signal_number == signal.SIGINT), output
        assert "FAILED" not in output
        wait_for(lambda: not space.processes(), 30)
        switch.with_suffix(".reached").unlink()
        assert shown() == last

    assert len(kept := kept | finished_runs(space)) == 2
    switch.unlink()
    process = space.start()
    wait_for((space.results / ".figures.partial").exists)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate(timeout=120)
    wait_for(lambda: not space.processes(), 30)
    assert all(shown()[path] == last[path] for path in last if path.suffix in (".html", ".png"))

    space.run()
    [row] = space.table().itertuples()
    assert (row.status, row.repeats, row.delivered) == ("ok", 2, 96)
    assert kept.items() <= finished_runs(space).items()
    assert (space.results / "report.html").read_bytes() != last[space.results / "report.html"]


@pytest.mark.release
def test_the_s3_server_dies_in_mid_epoch(space):
    switch = space.folder / "switch"
    switch.write_text("measure 1")
    grid = {"dataset": "noise", "loader": "stalls", "batch_size": 8, "storage": "s3"}
    process = space.write({"e": grid}, loaders={"stalls": faulty(space, "hang")}).start()
    wait_for(switch.with_suffix(".reached").exists)
    [server] = [child for child in psutil.Process(process.pid).children(recursive=True) if child.name() == "minio"]
    password = server.environ()["MINIO_ROOT_PASSWORD"].encode()
    assert {ip_address(connection.laddr.ip).is_loopback for connection in server.net_connections()} == {True}
    server.kill()
    process.communicate(timeout=120)
    assert process.returncode
    assert list(space.table().reason) == ["the S3 server died"]
    assert space.processes() == []
    assert not any(password in path.read_bytes() for path in (space.folder / "results").rglob("*") if path.is_file())

    switch.unlink()
    space.run()
    assert list(space.table().status) == ["ok"]


def test_out_of_shared_memory(space):
    mount_small(space, "/dev/shm", "1m")
    grid = {"dataset": "noise", "loader": "pytorch", "batch_size": 32}
    space.write({"e": grid}, datasets={"noise": NOISE | {"size": 128}}).run(succeeds=False)
    assert space.table().reason[0].startswith("out of shared memory")
    assert space.processes() == []


@pytest.mark.release
def test_a_full_disk(space):
    (space.folder / "switch").touch()
    (space.folder / "resources").mkdir()
    mount_small(space, space.folder / "resources", "40m")
    datasets = {"noise": NOISE, "huge": {"kind": "random", "samples": 45_000}}
    experiments = {name: {"dataset": name, "loader": "fills", "workers": 0} for name in datasets}
    space.write(experiments, datasets=datasets, loaders={"fills": faulty(space, "fill_disk")}).run(succeeds=False)
    reasons = space.table().set_index("dataset").reason
    assert "the disk is full" in reasons["noise"]
    assert "not enough disk space for the dataset" in reasons["huge"]


@pytest.mark.release
@pytest.mark.parametrize("folder", ["resources", "results"])
def test_a_disk_that_fills_is_survived_once_it_has_room(space, folder):
    """The disk fills up while the job waits in its middle, and its files stay for the next try."""
    switch, disk = space.folder / "switch", space.folder / folder
    disk.mkdir()
    switch.write_text("convert" if folder == "resources" else "measure 2")
    grid = {"dataset": "noise", "loader": "pauses", "workers": 0}
    space.write({"e": grid}, loaders={"pauses": faulty(space, "pause")}, repeats=2)
    mount_small(space, disk, "40m")
    script = """
        "$@" & first=$!
        until [ -e switch.reached ]; do sleep 0.1; done
        cat /dev/zero > "$0/ballast"; rm switch
        wait $first && exit 9
        rm "$0/ballast"; echo SECOND TRY
        "$@" && cp results/mine/summary.csv kept.csv"""
    space.wrapper += ["sh", "-c", script, str(disk)]
    first, second = space.run().split("SECOND TRY")
    assert "disk" in first or "No space left" in first
    assert ("run 1 of" in second) == (folder == "resources")
    assert ",ok,,2," in (space.folder / "kept.csv").read_text()


@pytest.mark.release
def test_a_rerun_replaces_only_its_own_figures_and_traces(space):
    study = {"experiments": {"e": STALLING}, "loaders": {"stalls": faulty(space, "hang")}}
    space.write(**study).run()
    outdated = [*space.results.glob("traces/*.json.gz"), space.results / "figures" / "scaling_2.png"]
    outdated[-1].touch()
    (space.results / "figures" / "paper").mkdir()
    mine = [space.results / name for name in ("figures/speed_final.png", "figures/paper/speed.png", "traces/a.json.gz")]
    for path in mine:
        path.write_text("mine")
    space.write(**study, datasets={"noise": NOISE | {"seed": 1}}).run()
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert [path.exists() for path in outdated] == [False, False]
    assert len(list(space.results.glob("traces/stalls-*.json.gz"))) == 1


@pytest.mark.parametrize("send", [os.kill, pytest.param(os.killpg, marks=pytest.mark.release)])
def test_sighup_stops_a_study_as_ctrl_c_does(space, send):
    switch = space.folder / "switch"
    switch.write_text("convert")
    space.write({"e": STALLING}, loaders={"stalls": faulty(space, "hang")})
    process = space.start_command("run", "mine.yaml")
    wait_for(switch.with_suffix(".reached").exists)
    send(process.pid, signal.SIGHUP)
    said = process.communicate(timeout=120)[0]
    wait_for(lambda: not space.processes(), 30)
    assert "Run the same command to go on." in said
    [log] = space.folder.glob(".snakemake/log/*.loaderbench.log")
    assert "Terminating processes on user request" in log.read_text()  # Snakemake then cancels its cluster jobs
