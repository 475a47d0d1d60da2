"""A file of many samples that is cut off or damaged never passes as whole, or as one unreadable sample."""

import bz2
import gzip
import io
import json
import lzma
import random
import tarfile

import pyarrow as pa
import pytest
from pyarrow import parquet

from loaderbench.errors import UserError
from loaderbench.inspect.survey import survey
from test_media_sources import read, write

COMPRESS = {
    ".gz": gzip.compress,
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
}


def documents(count, seed=0):
    words = random.Random(seed)
    texts = (" ".join(words.choices(["one", "two", "red", "blue", "fish"], k=12)) for _ in range(count))
    return "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()


def loss_is_known(path, **keys):
    """Whether reading it stops, or says that an unknown number of samples is lost."""
    try:
        return any(sample.fault and getattr(sample, "may_hide_more_rows", False) for sample in read(path, **keys)[2])
    except UserError:
        return True


@pytest.mark.parametrize("ending", COMPRESS)
def test_a_compressed_file_that_is_cut_off_anywhere(tmp_path, ending):
    whole = COMPRESS[ending](documents(200))
    write(tmp_path, {f"a.jsonl{ending}": COMPRESS[ending](documents(400)), f"b.jsonl{ending}": whole})
    assert not loss_is_known(tmp_path)
    for length in (0, 1, 12, len(whole) // 10, len(whole) // 2, len(whole) - 1):
        assert loss_is_known(write(tmp_path, {f"b.jsonl{ending}": whole[:length]})), length


@pytest.mark.parametrize("ending", COMPRESS)
def test_damage_at_the_start_of_a_later_stream(tmp_path, ending):
    stream = COMPRESS[ending](documents(100))
    assert len(read(write(tmp_path, {f"a.jsonl{ending}": stream * 3}))[2]) == 300
    assert loss_is_known(write(tmp_path, {f"a.jsonl{ending}": stream + b"????" + stream[4:] + stream}))


@pytest.mark.parametrize(
    "damaged",
    [
        documents(9)[:-20],
        documents(9)[:-20] + b"\n",
        documents(4) + bytes(4096) + documents(4)[30:],
        documents(4).replace(b"\n", b"") + b"\n" + documents(4),
        json.dumps([{"text": "one fish"}] * 9).encode(),
        b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 123456\n",
    ],
    ids=["cut", "cut and saved again", "a hole", "no line breaks", "an array", "a pointer"],
)
def test_plain_json_lines(tmp_path, damaged):
    assert loss_is_known(write(tmp_path, {"a.jsonl": documents(200), "b.jsonl": damaged}))


def test_one_broken_line_or_document_is_only_one(tmp_path):
    lines = write(tmp_path / "lines", {"a.jsonl": documents(60) + b'{"text": "cut\n' + documents(9).rstrip()})
    books = write(tmp_path / "books", {"a.txt.gz": gzip.compress(b"one"), "b.txt.gz": gzip.compress(b"two")[:-5]})
    for path in (lines, books):
        assert sum(bool(sample.fault) for sample in read(path)[2]) == 1
        assert not loss_is_known(path)
    assert loss_is_known(books, documents="lines")


def shard(count):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for number in range(count):
            for name, data in ((f"{number}.jpg", b"pixels"), (f"{number}.cls", b"%d" % (number % 2))):
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


SHARD = shard(100)
MIDDLE = 50 * 2048  # where a sample starts


@pytest.mark.parametrize(
    ("name", "damaged"),
    [
        ("a.tar", SHARD[:MIDDLE]),
        ("a.tar", SHARD[: MIDDLE + 100]),
        ("a.tar", SHARD[: MIDDLE + 515]),
        ("a.tar", SHARD[:MIDDLE] + b"?" * 512 + SHARD[MIDDLE + 512 :]),
        ("a.tar", SHARD[:MIDDLE] + bytes(4096) + SHARD[MIDDLE + 4096 :]),
        ("a.tar.gz", gzip.compress(SHARD, 0)[: MIDDLE + 30]),
        ("a.tar.gz", gzip.compress(SHARD, 0).replace(b"pixels", b"pixelz", 1)),
    ],
    ids=["between samples", "in a header", "in a member", "a bad header", "a hole", "gzip cut", "gzip's checksum"],
)
def test_a_tar_shard(tmp_path, name, damaged):
    whole = gzip.compress(SHARD) if name.endswith(".gz") else SHARD
    assert len(read(write(tmp_path, {name: whole}), kind="shards")[2]) == 100
    with pytest.raises(UserError, match=f"{name} is cut off"):
        read(write(tmp_path, {name: damaged}), kind="shards")


def test_a_parquet_file(tmp_path):
    table = pa.table({"text": [f"fish number {number}" for number in range(200)]})
    parquet.write_table(table, tmp_path / "a.parquet", compression="none", write_page_checksum=True)
    whole = (tmp_path / "a.parquet").read_bytes()
    for damaged in (whole[:-100], whole.replace(b"fish number 150", b"fish nombre 150")):
        with pytest.raises(UserError, match=r"b\.parquet is cut off"):
            read(write(tmp_path, {"b.parquet": damaged}))


@pytest.mark.parametrize("ending", COMPRESS)
def test_compressed_documents_are_counted_rightly(tmp_path, ending):
    files = {
        f"{number}.jsonl{ending}": COMPRESS[ending](documents(3000 + 1000 * number, number)) for number in range(3)
    }
    assert survey(str(write(tmp_path, files))).samples == 12_000


@pytest.mark.parametrize("ending", [".gz", ".zst"])
def test_and_estimated_well_from_the_start_of_a_large_file(tmp_path, ending):
    noise = random.Random(0)
    lines = "".join(json.dumps({"text": noise.randbytes(200).hex()}) + "\n" for _ in range(1000)).encode()
    write(tmp_path, {f"{number}.jsonl{ending}": COMPRESS[ending](lines) * 10 for number in range(6)})
    assert survey(str(tmp_path)).samples == pytest.approx(60_000, rel=0.05)


def test_a_series_that_lacks_a_file_is_warned_of(tmp_path):
    write(tmp_path, {f"train-0000{number}-of-00003.jsonl": documents(3) for number in (0, 2)})
    assert read(tmp_path)[1].warnings == ["only 2 of the 3 files train-*-of-00003 are there"]
    assert read(write(tmp_path, {"train-00001-of-00003.jsonl": documents(3)}))[1].warnings == []
