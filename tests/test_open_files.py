"""How `profile` tells a log from a checkpoint."""

import os

import pytest

from loaderbench.profile.agent.stopping.open_files import Kind, open_for_writing


def seen_as(file):
    [seen] = (each for each in open_for_writing(os.getpid()) if each.descriptor == file.fileno())
    return seen


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("model.pt", b"", Kind.DATA),
        ("log_regression.pt", b"", Kind.DATA),
        ("model.out", b"\x1f\x8b\x08\x00", Kind.DATA),
        ("catalog", b"no end of line", Kind.DATA),
        ("train.log", b"\x1b[32mstep 1\r", Kind.LOG),
        ("events.out.tfevents.1.host", b"\x18\x00", Kind.LOG),
        ("lock.mdb", b"\x00", Kind.LOG),
        ("metrics.csv", b"", Kind.RECORDS),
        ("log_probs.csv", b"1,2\n", Kind.RECORDS),
        ("log_mel.txt", b"1 2\n", Kind.RECORDS),
        ("train_log.json", b"{", Kind.DATA),
        ("history", b"step 1\n", Kind.RECORDS),
        ("mlflow.db", b"SQLite format 3\x00", Kind.RECORDS),
    ],
)
def test_a_file_is_known_by_its_name_and_its_start(tmp_path, name, content, kind):
    with (tmp_path / name).open("wb", buffering=0) as file:
        file.write(content)
        assert seen_as(file).kind() is kind


def test_a_file_that_has_become_a_pipe_is_not_read(tmp_path):
    """A shell's descriptor changes so at the end of `date > heartbeat`."""
    reading, writing = os.pipe()
    os.write(writing, b"x" * 5000)
    with (tmp_path / "heartbeat").open("w") as file:
        seen = seen_as(file)
        os.dup2(writing, file.fileno())
        seen.kind()
    assert len(os.read(reading, 9999)) == 5000
    os.close(reading)
    os.close(writing)
