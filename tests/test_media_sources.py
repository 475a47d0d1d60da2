"""Finding text, audio and video as people keep them, and planning for them. Nothing here needs a decoder."""

import bz2
import gzip
import json
import lzma
import tarfile
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from loaderbench.errors import UserError
from loaderbench.inspect.recognising import recognise
from loaderbench.inspect.survey import survey
from loaderbench.schema.jobs import DatasetJob, WeightsJob
from loaderbench.study.datasets import resolve_source
from loaderkit.dataset.index import Unclear
from loaderkit.layouts.accounting.leftovers import find_leftovers
from loaderkit.layouts.tabular.parsing import read_verbatim
from workspace import NOISE

TEXTS = ["One fish.\nSee fish.png", "Two fishes, café", "Red fish\u2028or not"]
LINES = "".join(json.dumps({"id": "a b", "text": text}, ensure_ascii=False) + "\n" for text in TEXTS).encode()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def read(path, **keys):
    located = resolve_source(recognise(str(path), keys)[0])
    return located.source.kind, located.index, list(located.index.images())


def left_over(path, **keys):
    located = resolve_source(recognise(str(path), keys)[0])
    return [leftover.text for leftover in find_leftovers(located.tree, located.source, located.index)]


def as_parquet():
    parquet.write_table(pa.table({"n": [1, 2, 3], "content": TEXTS}), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    "files",
    [
        {"a.jsonl": LINES, "README.md": "about it"},
        {"a.jsonl": b"\xef\xbb\xbf" + LINES.replace(b"\n", b"\r\n\r\n")},
        {"a.jsonl": LINES.decode().encode("utf-16")},
        {"c4-train.0.json.gz": gzip.compress(LINES), "c4-validation.0.json.gz": gzip.compress(LINES * 2)},
        {"train/a.jsonl.zst": pa.compress(LINES, "zstd", asbytes=True), "test/a.jsonl.bz2": bz2.compress(LINES)},
        {"a.ndjson.xz": lzma.compress(LINES), "config.json": "{\n}"},
        {"data/train-00000-of-00001.parquet": as_parquet()},
        {"a/1.txt": TEXTS[0].replace("\n", "\r\n"), "b/2.TXT": TEXTS[1].encode("utf-16"), "b/c/3.md": TEXTS[2]},
    ],
)
def test_text_is_the_same_however_it_was_saved(tmp_path, files):
    kind, index, samples = read(write(tmp_path, files))
    assert (kind, [each.data.decode() for each in samples], index.count) == ("text", TEXTS, 3)


def test_a_path_may_name_text_or_a_pattern_of_it(tmp_path):
    write(tmp_path, {"a.jsonl": LINES, "b.jsonl": LINES, "book.txt": "one\ntwo\n\n \nthree\n"})
    assert [len(read(tmp_path / name)[2]) for name in ("a.jsonl", "*.jsonl", "book.txt")] == [3, 6, 1]
    cut = {
        how: [each.data for each in read(tmp_path / "book.txt", documents=how)[2]] for how in ("paragraphs", "lines")
    }
    assert cut == {"paragraphs": [b"one\ntwo", b"three"], "lines": [b"one", b"two", b"three"]}


def test_empty_documents_are_counted_and_broken_ones_named(tmp_path):
    odd = b'{"text": ""}\n{"text": null}\n{"text": "caf\xe9 noir"}\n{"text": "cut o\n{"other": "a b"}\n'
    found = survey(str(write(tmp_path, {"a.jsonl": LINES * 9 + odd, "b.jsonl.gz": gzip.compress(LINES)[:-20]})))
    said = "\n".join(found.warnings)
    assert (found.samples, found.unreadable) == (29, 4)
    for words in (
        "2 left out: no text",
        "a.jsonl: 30 (it is not UTF-8",
        "a.jsonl: 31 (this line",
        "a.jsonl: 32 (it has no",
    ):
        assert words in said
    assert "b.jsonl.gz: 3 (the file is cut off" in said


@pytest.mark.parametrize(
    ("files", "path", "kind"),
    [
        ({"a/x/y/1.jpg": "-", "b/x/y/2.jpg": "-", "notes.txt": "a b", "demo.mp4": "-"}, "", "folder"),
        ({"train-000.tar": tarfile.TarInfo("1.jpg").tobuf() + bytes(1024), "demo.mp4": "-"}, "", "shards"),
        ({"IMG (1).jpg": "-", "m.jsonl": '{"file_name": "IMG (1).jpg", "text": "a cat"}'}, "m.jsonl", "table"),
        ({"i0.jpg": "-", "m.jsonl": '{"id": "i0", "text": "a cat"}'}, "m.jsonl", "table"),
        ({"ann.json": '{"text": "a b", "images": [], "annotations": []}'}, "ann.json", "coco"),
        ({"zh.jsonl": '{"text": "你好", "url": "https://example.org/1.jpg"}\n' * 2}, "", "text"),
    ],
)
def test_images_stay_images_whatever_lies_beside_them(tmp_path, files, path, kind):
    assert recognise(str(write(tmp_path, files) / path), {})[0]["kind"] == kind


def test_a_title_is_no_split_and_a_chats_source_no_document(tmp_path):
    assert len(read(write(tmp_path / "books", dict.fromkeys(["the_last_train.txt", "state.txt"], "a")))[2]) == 2
    write(tmp_path, {"chat.jsonl": '{"source": "some where", "messages": [{"content": "a"}]}'})
    with pytest.raises(Unclear, match="lists aren't read"):
        read(tmp_path / "chat.jsonl", kind="text")
    with pytest.raises(Unclear, match="several folders"):
        read(write(tmp_path / "c4", {"en/train.jsonl": LINES, "en.clean/train.jsonl": LINES}))


REVIEWS = [{"review": f"Film {number} was long, and then it ended, which I liked.", "stars": 3} for number in range(4)]
AS_CSV = "review,stars\n" + "".join(f'"{row["review"]}",3\n' for row in REVIEWS)


@pytest.mark.parametrize(
    ("files", "form"),
    [
        ({"a.csv": AS_CSV}, "a CSV"),
        ({"a.csv": AS_CSV.encode("utf-16"), "classes.txt": "good\nbad"}, "a CSV"),
        ({"a.tsv": AS_CSV.replace('",', '"\t').replace("review,", "review\t")}, "a TSV"),
        ({"a.csv": AS_CSV + "The poster is at a.jpg and so on,1\n"}, "a CSV"),
        ({"a.json": json.dumps([{"review": "Good."}, *REVIEWS * 9])}, "one JSON array"),
        ({"a.json": json.dumps(REVIEWS, indent=0)}, "one JSON array"),
        ({"a.json": json.dumps([row["review"] for row in REVIEWS], indent=2)}, "one JSON array"),
    ],
)
def test_text_in_a_form_that_is_not_read_is_called_that(tmp_path, files, form):
    write(tmp_path, files)
    for path, keys in ((tmp_path, {}), (tmp_path, {"kind": "text"}), (tmp_path / min(files), {})):
        with pytest.raises(UserError, match=f"{min(files)} has text in {form}"):
            read(path, **keys)
    assert len(read(write(tmp_path, {"a.parquet": as_parquet()}))[2]) == 3, "once it is converted"


def test_captions_are_not_taken_for_such_text(tmp_path):
    write(tmp_path, {"a.csv": "id,text\n1,a cat\n2,a dog\n", "images/1.jpg": "-", "images/2.jpg": "-"})
    assert read(tmp_path / "a.csv")[0] == "table"
    write(tmp_path / "links", {"a.csv": "id,url,label\n" + f"p1,https://example.org/{'a' * 40},cat\n"})
    assert recognise(str(tmp_path / "links" / "a.csv"), {})[0]["kind"] == "table"
    assert len(read(write(tmp_path / "books", {"a.txt": "One.", "b.txt": "Two.", "metadata.csv": AS_CSV}))[2]) == 2


def test_imdbs_lists_are_no_documents(tmp_path):
    reviews = {f"{split}/{kind}/{n}_7.txt": "Fine." for split in ("train", "test") for kind in "ab" for n in range(5)}
    lists = dict.fromkeys(["train/urls_pos.txt", "test/urls_neg.txt", "imdbEr.txt"], "http://example.org/1\n")
    _, index, samples = read(write(tmp_path, reviews | lists))
    assert [each.data for each in samples] == [b"Fine."] * 10
    assert all(name in index.warnings[0] for name in lists)


def test_two_columns_of_text_are_asked_about(tmp_path):
    write(tmp_path, {"a.jsonl": (json.dumps({"question": "why " * 20, "answer": "so " * 20}) + "\n") * 3})
    with pytest.raises(Unclear, match="text_column: answer"):
        read(tmp_path)
    assert read(tmp_path, text_column="answer")[2][0].data == b"so " * 20


SAID = {"a": '"Yes, he said', "b": 'so "they" say', "c": "no; never"}
SPEECH = {
    "LJSpeech": ("metadata.csv", "".join(f"{name}|1 2|{text}\n" for name, text in SAID.items())),
    "from Windows": ("metadata.csv", "\ufeff" + "".join(f"{name}|{text}|\r\n" for name, text in SAID.items())),
    "with speakers": (
        "metadata.csv",
        "Exported today||\nby a script\n" + "".join(f"{name}|{text}|7\n" for name, text in SAID.items()),
    ),
    "from R": ("a.tsv", '"path"\t"text"\n"a"\t"""Yes, he said"\n"b"\t"so ""they"" say"\n"c"\t"no; never"\n'),
    "Common Voice": ("train.tsv", "id\tpath\tsentence\n" + "".join(f"7\t{n}.wav\t{t}\n" for n, t in SAID.items())),
    "Hugging Face": (
        "metadata.csv",
        'file_name,transcription\nwavs/a.wav,"""Yes, he said"\nwavs/b.wav,"so ""they"" say"\nwavs/c.wav,no; never\n',
    ),
    "NeMo": (
        "manifest.json",
        "".join(json.dumps({"audio_filepath": f"/other/wavs/{n}.wav", "text": t}) + "\n" for n, t in SAID.items()),
    ),
}


@pytest.mark.parametrize("style", SPEECH)
def test_transcripts_keep_what_was_said(tmp_path, style):
    write(tmp_path, dict([SPEECH[style]]) | {f"wavs/{name}.wav": "-" for name in SAID} | {"README.txt": "a.wav is one"})
    for path in (tmp_path, tmp_path / SPEECH[style][0]):
        kind, _, samples = read(path)
        assert (kind, {Path(each.name).stem: each.target["text"] for each in samples}) == ("audio", SAID)


def test_librispeech(tmp_path):
    for split in ("train-clean-100", "dev-clean"):
        write(tmp_path / "LibriSpeech" / split / "19" / "198", {"19-198.trans.txt": "19-0 HE SAID\n", "19-0.flac": "-"})
    [sample] = read(tmp_path)[2]
    assert (sample.name, sample.target["text"]) == ("LibriSpeech/train-clean-100/19/198/19-0.flac", "HE SAID")


@given(
    st.lists(st.text("ab \",;'é", min_size=1).map(str.strip).filter(lambda text: text and '""' not in text), min_size=1)
)
def test_no_transcript_between_pipes_is_changed(said):
    table = read_verbatim("".join(f"{number}|{text}\n" for number, text in enumerate(said)), "metadata.csv")
    assert [row[1] for _, row in (table.heading, *table.rows)] == said


@pytest.mark.parametrize(
    ("files", "kind", "classes", "count"),
    [
        (["no/1.wav", "yes/2.FLAC", "yes/3.mp3", "cover.jpg"], "audio", ["no", "yes"], 3),
        (["1.ogg", "2.ogg", "1.txt", "2.txt"], "audio", ["unlabelled"], 2),
        (["wavs/1.wav", "wavs/2.wav"], "audio", ["unlabelled"], 2),
        (["train/run/1.mp4", "train/sit/2.webm", "val/sit/3.mkv"], "video", ["run", "sit"], 2),
        (["1.mp4", "2.mp4", "3.mp4", "1.jpg"], "video", ["unlabelled"], 3),
        (["1.jpg", "2.jpg", "3.mp4", "notes.txt"], "folder", ["unlabelled"], 2),
    ],
)
def test_folders(tmp_path, files, kind, classes, count):
    found, index, samples = read(write(tmp_path, dict.fromkeys(files, "some words")))
    assert (found, index.classes, len(samples)) == (kind, classes, count)


@pytest.mark.parametrize(
    "table", [{"train.csv": "video,label\n1,run\n2,sit\n"}, {"list.txt": "1.mp4 run\n2.mp4 sit\n"}]
)
def test_a_table_of_videos(tmp_path, table):
    kind, index, samples = read(write(tmp_path, table | {"videos/1.mp4": "-", "videos/2.mp4": "-"}))
    assert (kind, index.classes, samples[1][:2]) == ("video", ["run", "sit"], ("videos/2.mp4", {"label": 1}))


@pytest.mark.parametrize("folder", ["train/", "train/{}/"])
def test_kinetics_names_its_clips_by_their_videos(tmp_path, folder):
    rows = [("abseiling", "-3B32lodo2M", 59), ("zumba", "_0wTbbQy1_A", 7), ("zumba", "12345678901", 10)]
    table = "".join(f"{label},{name},{start},{start + 10},train\n" for label, name, start in rows)
    clips = [f"{folder.format(label)}{name}_{start:06}_{start + 10:06}.mp4" for label, name, start in rows]
    write(tmp_path, {"train.csv": f"label,youtube_id,time_start,time_end,split\n{table}"} | dict.fromkeys(clips, "-"))
    for path in (tmp_path, tmp_path / "train.csv"):
        kind, _, samples = read(path)
        assert (kind, {each.name: each.target["label"] for each in samples}) == (
            "video",
            dict(zip(clips, [0, 1, 1], strict=True)),
        )


def test_a_partial_download_of_kinetics_keeps_its_splits(tmp_path):
    def table(split, rows):
        return "label,youtube_id,time_start,split\n" + "".join(f"{label},{name},0,{split}\n" for label, name in rows)

    training = [("ab"[number % 2], f"t{number}") for number in range(30)]
    tables = {"train.csv": table("train", training), "validate.csv": table("validate", [("b", "v0"), ("b", "v1")])}
    names = [*(f"train/{name}" for _, name in training[22:]), "val/v0", "val/v1"]
    clips = [*(f"{name}_000000_000010.mp4" for name in names), "val/v1_000020_000030.mp4"]
    write(tmp_path, tables | dict.fromkeys(clips, "-"))
    _, index, samples = read(tmp_path)
    assert (index.split, sorted(index.splits), len(samples)) == ("train", ["train", "validate"], 30)
    _, index, samples = read(tmp_path, split="val")
    assert (index.classes, [each[:2] for each in samples]) == (
        ["a", "b"],
        [(name, {"label": 1}) for name in clips[8:10]],
    )


@pytest.mark.parametrize("ending", [".jpg", ".mp4"])
def test_a_whole_name_goes_before_a_part_that_was_cut_from_it(tmp_path, ending):
    files = [f"{name}{ending}" for n in "01" for name in (f"train/p{n}", f"cuts/p{n}_000000_000512")]
    write(tmp_path, {"labels.csv": "id,label\np0,a\np1,b\n"} | dict.fromkeys(files, "-"))
    assert [each.name for each in read(tmp_path / "labels.csv")[2]] == files[::2]


GENERATED = {medium: {"kind": "random", "medium": medium} for medium in ("text", "audio", "video")} | {"image": NOISE}


def test_defaults_go_by_the_medium_and_images_get_nothing_more(space):
    plan = space.write({"e": {"dataset": list(GENERATED), "loader": ["pytorch", "lhotse"]}}, datasets=GENERATED).plan()
    able = {(row.medium, row.cell.loader): row for row in plan.rows if not row.unsupported}
    assert {key: (row.cell.transform, row.cell.batch_size) for key, row in able.items()} == {
        ("text", "pytorch"): ("tokenise", 8),
        ("audio", "pytorch"): ("waveform", 16),
        ("audio", "lhotse"): ("waveform", 16),
        ("video", "pytorch"): ("clip", 8),
        ("image", "pytorch"): ("paper", 64),
    }
    of_images = plan.jobs[able["image", "pytorch"].audit]
    for job in (of_images, *(plan.jobs[name] for name in of_images.needs)):
        assert not any(name in Path(job.env).read_text() for name in ("tokenizers", "av==", "ffmpeg", "soundfile"))


@pytest.mark.parametrize(
    ("grid", "keys", "words"),
    [
        ({"dataset": "audio", "shrink": "jpeg:256"}, {}, "is not for audio, which takes none"),
        ({"dataset": "image", "shrink": "tokens"}, {}, "'tokens' is neither"),
        ({"dataset": "video", "transform": "imagenet"}, {}, "the one transform for video is `clip`"),
        ({"dataset": "image", "transform": "clip"}, {}, "is for video"),
        ({"dataset": "text", "consumer": "resnet18"}, {}, "resnet18 is not for text; tiny-gpt"),
        ({"dataset": "audio"}, {"window": 8}, "`window` is not for audio"),
        ({"dataset": "text"}, {"tokenizer": "absent.json"}, "absent.json"),
    ],
)
def test_what_is_for_another_medium_is_refused(space, grid, keys, words):
    space.write({"e": grid | {"loader": "pytorch"}}, datasets={name: each | keys for name, each in GENERATED.items()})
    with pytest.raises(UserError, match=words):
        space.plan()


def test_a_tokenizer_counts_by_its_content_or_is_fetched(space):
    def plan(**keys):
        datasets = {"mine": {"kind": "text", "path": "corpus"} | keys}
        return space.write({"e": {"dataset": "mine", "loader": "pytorch"}}, datasets=datasets).plan()

    write(space.folder, {"corpus/a.jsonl": LINES, "own/tokenizer.json": "{}"})
    assert [job.tokenizer for job in plan().jobs_of(WeightsJob)] == ["openai-community/gpt2"]
    before = plan(tokenizer="own")
    write(space.folder, {"own/tokenizer.json": "{ }"})
    assert before.jobs_of(DatasetJob)[0].id != plan(tokenizer="own").jobs_of(DatasetJob)[0].id
    assert before.jobs_of(WeightsJob) == []
