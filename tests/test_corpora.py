"""Well-known corpora and hand-made folders, where a plausible misreading would go unnoticed."""

import json

import pytest

from loaderbench.errors import UserError
from loaderkit.dataset.index import Unclear
from loaderkit.dataset.source import Source
from loaderkit.files.trees import located, open_tree
from loaderkit.layouts.common import splits
from loaderkit.layouts.common.paths import stem_of
from loaderkit.layouts.documents.selection import TEXT_SUFFIXES
from loaderkit.layouts.packed.selection import find_packs
from test_media_sources import left_over, read, write

SENTENCES = [f"This is what was said in take {number}." for number in range(4)]


def empty(*names):
    return dict.fromkeys(names, "-")


def lines(rows):
    return "".join(f"{row}\n" for row in rows)


def texts(samples):
    return [each.target["text"] for each in samples]


def test_hmdbs_splits_are_no_labels(tmp_path):
    for name in ("run", "sit"):
        lists = {f"splits/{name}_test_split1.txt": f"{name}0.avi 1 \n{name}1.avi 2 \n"}
        write(tmp_path, lists | empty(f"videos/{name}/{name}0.avi", f"videos/{name}/{name}1.avi"))
    _, index, samples = read(tmp_path)
    assert (index.classes, len(samples)) == (["run", "sit"], 4)
    assert "run_test_split1.txt" in left_over(tmp_path)[0]


@pytest.mark.parametrize("names", [[f"LJ001-000{number}" for number in range(4)], ["ab", "cd", "ef", "gh"]])
def test_a_row_whose_file_is_missing_is_no_heading(tmp_path, names):
    table = lines(f"{name}|{said}" for name, said in zip(names, SENTENCES, strict=True))
    samples = read(write(tmp_path, {"metadata.csv": table} | empty(*(f"wavs/{name}.wav" for name in names[1:]))))[2]
    assert (texts(samples), samples[0].name) == (SENTENCES, f"wavs/{names[0]}.wav")


@pytest.mark.parametrize(("first", "count"), [("9,cat", 4), ("0,1", 3), ("id,what this picture is said to show", 3)])
def test_nor_is_it_for_images(tmp_path, first, count):
    write(tmp_path, {"labels.csv": f"{first}\n1,cat\n2,dog\n3,cat\n"} | empty("1.jpg", "2.jpg", "3.jpg"))
    assert len(read(tmp_path)[2]) == count


@pytest.mark.parametrize(("usual", "odd"), [("mp4", "MTS"), ("wav", "sph"), ("txt", "pdf"), ("jpg", "svg")])
def test_a_class_in_another_format_is_missed_aloud(tmp_path, usual, odd):
    write(tmp_path, empty(*(f"{name}/{n}.{usual}" for name in "ab" for n in range(5)), "a/Thumbs.db", "get.sh"))
    assert read(tmp_path)[1].warnings == []
    [warning] = read(write(tmp_path, empty(f"c/1.{odd}", f"c/2.{odd}")))[1].warnings
    assert f"2 file(s) that end in .{odd.lower()} are not read" in warning


@pytest.mark.parametrize("column", ["text", "label"])
def test_a_part_of_a_recording_is_not_passed_off_as_the_whole(tmp_path, column):
    def manifest(**last):
        rows = [{"audio_filepath": f"{n}.wav", column: "yes"} | dict.fromkeys(last, 0.0) for n in range(300)]
        table = lines(map(json.dumps, [*rows[:-1], rows[-1] | last]))
        return write(tmp_path, {"all.jsonl": table} | empty(*(row["audio_filepath"] for row in rows)))

    assert len(read(manifest(offset=0))[2]) == 300
    assert "`start` is not read" in read(manifest(start=2))[1].warnings[0]
    with pytest.raises(UserError, match="line 300: it has an `offset`"):
        read(manifest(offset=10.0))


@pytest.mark.parametrize("name", ["trainlist01.txt", "train.csv"])
def test_a_list_of_videos_is_no_document(tmp_path, name):
    write(tmp_path, {name: "a/1.avi 1\nb/2.avi 0\n"} | empty("videos/a/1.avi", "videos/b/2.avi"))
    kind, _, samples = read(tmp_path, file=name)
    assert (kind, [each.target["label"] for each in samples]) == ("video", [1, 0])


@pytest.mark.parametrize(
    "names",
    [
        ["The Great Train Robbery.txt", "Test Pilot.txt", "Emma.txt"],
        ["guide/1.md", "api/1.mdx", "training/1.md"],
        ["wiki.jsonl", "news.jsonl", "train_schedules.jsonl"],
    ],
)
def test_a_word_that_may_name_a_split_by_chance_is_asked_about(tmp_path, names):
    with pytest.raises(Unclear, match="may be of a split") as asked:
        read(write(tmp_path, dict.fromkeys(names, '{"text": "a b"}\n')))
    assert [len(read(tmp_path, **keys)[2]) for keys, _ in asked.value.readings] == [1, 3]


@pytest.mark.parametrize("wrapper", ["training_data", "train_test_split"])
@pytest.mark.parametrize("name", ["{}/1.txt", "{}.txt", "{}.jsonl", "{}/test_plan.txt", "wiki.{}.txt"])
def test_a_folder_named_for_training_may_hold_the_splits(tmp_path, wrapper, name):
    files = {f"{wrapper}/{name.format(split)}": '{"text": "a b"}\n' for split in ("train", "test")}
    _, index, samples = read(write(tmp_path, files))
    assert (index.split, sorted(index.splits), len(samples)) == ("train", ["test", "train"], 1)


@pytest.mark.parametrize(
    "names",
    [
        ["training_data/train-0.tar", "training_data/val-0.tar"],
        ["train_val/train-0.tar", "train_val/val-0.tar"],
        ["train/train-0.tar", "val/train-0.tar"],
    ],
)
def test_so_it_may_for_shards(tmp_path, names):
    found = find_packs(open_tree(str(write(tmp_path, empty(*names)))), Source("shards", "", 0, [], []), (".tar",))
    assert found == (names[:1], "train", ["train", "val"])


@pytest.mark.parametrize(
    ("names", "doubted"),
    [
        (["news/1.txt", "training/1.txt", "test/1.txt"], "train/test/1.txt"),
        (["alpaca.jsonl", "gsm8k_train.jsonl", "mmlu_dev.jsonl"], ""),
        (["gsm8k_train.jsonl", "unit_test_generation.jsonl", "dev_docs.jsonl"], ""),
        (["Strength Training.txt", "The Turing Test.txt"], ""),
        (["corpus.jsonl", "val.jsonl"], "train/val.jsonl"),
        (["c4-train.jsonl", "c4-valid.jsonl", "c4-extra.jsonl"], "train/c4-valid.jsonl"),
        (["wiki.train.txt", "wiki.valid.txt", "notes.txt"], "train/wiki.valid.txt"),
    ],
)
def test_a_mixture_within_training_is_read_whole(tmp_path, names, doubted):
    _, index, samples = read(write(tmp_path / "train", dict.fromkeys(names, '{"text": "a b"}\n')).parent)
    assert (index.splits, len(samples)) == (["train"], len(names))
    assert "".join(each.split()[0] for each in index.warnings if "another split" in each) == doubted


def test_a_split_that_lies_beside_training_is_not_also_looked_for_in_it():
    by_split = {"train": ["train/coco-train2014-0.tar", "train/coco-val2014-0.tar"], "val": ["val/coco-minival-0.tar"]}
    assert splits.unwrapped(by_split) == by_split


@pytest.mark.parametrize("place", [1, 2, 3, 2999])
def test_one_held_out_file_among_many_is_named(place):
    names = [f"train/shard-{number}.jsonl" for number in range(3000)]
    names[place] = "train/val.jsonl"
    assert [each.split()[0] for each in splits.held_out_warnings(names, "train")] == [names[place]]


def test_the_splits_in_such_a_folder_may_have_others_beside_them(tmp_path):
    names = ["training_data/train.jsonl", "training_data/val.jsonl", "test_data/test.jsonl"]
    _, index, samples = read(write(tmp_path, dict.fromkeys(names, '{"text": "a b"}\n')))
    assert (sorted(index.splits), len(samples)) == (["test_data", "train", "val"], 1)


@pytest.mark.parametrize(("names", "classes"), [(["a/1", "b/1"], ["a", "b"]), (["1"], ["unlabelled"])])
def test_for_folders_of_images_that_is_asked_and_the_answer_works(tmp_path, names, classes):
    folders = ("training_data/train", "training_data/val", "test_data")
    with pytest.raises(Unclear, match="may be a split") as asked:
        read(write(tmp_path, empty(*(f"{folder}/{name}.jpg" for folder in folders for name in names))))
    index = read(asked.value.readings[0][0]["path"])[1]
    assert (index.splits, index.classes) == (["train", "val"], classes)
    assert "training_data/val/ is named for another split" in read(tmp_path, labels="none")[1].warnings[0]


@pytest.mark.parametrize(("ending", "column"), [("jpg", "label"), ("wav", "label"), ("wav", "text")])
def test_a_table_with_a_column_of_splits_may_have_another_beside_it(tmp_path, ending, column):
    rows = [f"{number}.{ending},{'ab'[number % 2]},{'val' if number > 2 else 'train'}" for number in range(5)]
    tables = {"train.csv": lines([f"file,{column},split", *rows]), "test.csv": f"file,{column}\n5.{ending},a\n"}
    write(tmp_path, tables | empty(*(f"{number}.{ending}" for number in range(6))))
    assert read(tmp_path)[1].splits == ["test", "train", "val"]
    assert [len(read(tmp_path, split=split)[2]) for split in ("train", "val", "test")] == [3, 2, 1]


@pytest.mark.parametrize("ending", TEXT_SUFFIXES)
def test_every_ending_of_text_is_known_wherever_names_are_read(ending):
    source = located(Source("text", "", 0, [], []), f"/corpus/val{ending}")
    assert source.own == {"file": f"val{ending}"}
    assert stem_of(source.own["file"]) == "val"
    assert splits.held_out_warnings([f"train/corpus{ending}", f"train/val{ending}"], "train")[0].startswith(
        f"train/val{ending} "
    )


@pytest.mark.parametrize("wrapper", ["training_data", "coco"])
@pytest.mark.parametrize("images", [["images/1.jpg"], ["images/1.jpg", "val_images/1.jpg"]])
def test_coco_keeps_both_splits_where_the_training_images_name_none(tmp_path, wrapper, images):
    content = {"images": [{"id": 1, "file_name": "1.jpg"}], "annotations": [], "categories": [{"id": 1, "name": "a"}]}
    files = {f"annotations/instances_{split}.json": json.dumps(content) for split in ("train", "val")}
    assert read(write(tmp_path / wrapper, files | empty(*images)).parent)[1].splits == ["train", "val"]


def test_an_index_beside_documents_is_not_the_corpus(tmp_path):
    write(
        tmp_path,
        {f"{n}.txt": SENTENCES[0] for n in range(12)} | {"index.jsonl": json.dumps({"title": "Take one " * 9})},
    )
    assert len(read(tmp_path)[2]) == 12


def test_a_column_of_splits_in_text_is_said_to_be_unread(tmp_path):
    write(tmp_path, {"a.jsonl": lines(json.dumps({"text": "a b", "split": name}) for name in ("train", "test"))})
    assert "`split` is not read" in read(tmp_path)[1].warnings[0]


def test_each_clip_of_one_video_has_its_own_label(tmp_path):
    rows = [("a", "xyz", 0), ("b", "xyz", 10), ("b", "uvw", 5), ("a", "rst", 5)]
    clips = [f"train/{name}_{start:06}_{start + 10:06}.mp4" for _, name, start in rows]
    table = lines(["label,youtube_id,time_start", *(",".join(map(str, row)) for row in rows)])
    _, index, samples = read(write(tmp_path, {"train.csv": table} | empty(*clips)))
    assert [(each.name, index.classes[each.target["label"]]) for each in samples] == [*zip(clips, "abba", strict=True)]


def test_sentences_need_no_spaces(tmp_path):
    said = [f"水をマレーシアから買う{number}。" for number in range(4)]
    table = lines(f"B{number}\t{text}" for number, text in enumerate(said))
    assert texts(read(write(tmp_path, {"all.txt": table} | empty(*(f"wav/B{n}.wav" for n in range(4)))))[2]) == said


def test_fleurs(tmp_path):
    def row(number, said):
        return f"{number}\t{number}.wav\t{said}\t{said.lower()}\t{' '.join(said.replace(' ', '|'))} |\t4000\tMALE"

    write(tmp_path, {"train.tsv": lines(row(*each) for each in enumerate(SENTENCES))})
    write(tmp_path, empty(*(f"audio/train/{number}.wav" for number in range(4))))
    assert texts(read(tmp_path)[2]) == [said.lower() for said in SENTENCES]


def test_libritts(tmp_path):
    for speaker in range(14):
        chapter = {f"{speaker}_1.trans.tsv": f"{speaker}_1_0\tMr. A\tMister A\n", f"{speaker}_1_0.wav": "-"}
        write(tmp_path / "train-clean-100" / str(speaker) / "1", chapter)
    assert texts(read(tmp_path)[2]) == ["Mister A"] * 14


def test_a_table_for_each_speaker_is_asked_about(tmp_path):
    for speaker in range(14):
        write(tmp_path / f"s{speaker}", {"metadata.csv": "file_name,text\n1.wav,hello there\n", "1.wav": "-"})
    with pytest.raises(Unclear, match="tables in several folders") as asked:
        read(tmp_path)
    assert [len(read(tmp_path, **keys)[2]) for keys, _ in asked.value.readings] == [1, 14, 14]


@pytest.mark.parametrize(
    ("table", "ending"),
    [
        (",0,1\n0,100,cat\n1,101,dog\n", "jpg"),
        ("0,kind\n100,cat\n101,dog\n", "jpg"),
        ("take,What is heard in the take\n100,cat\n101,dog\n", "wav"),
        ("Take 1,What is heard in the take\n100.wav,cat\n101.wav,dog\n", "wav"),
        ("file,onset,offset,label\n100.wav,1,2,cat\n101.wav,1,3,dog\n", "wav"),
    ],
)
def test_an_odd_heading_stays_one(tmp_path, table, ending):
    _, index, samples = read(write(tmp_path, {"labels.csv": table} | empty(f"100.{ending}", f"101.{ending}")))
    assert (index.classes, len(samples)) == (["cat", "dog"], 2)


def test_splits_of_text_are_not_lost_among_other_files(tmp_path):
    raw = {f"raw/{number}.txt": SENTENCES[0] * 9 for number in range(10)}
    write(tmp_path / "a", raw | dict.fromkeys(["train.jsonl", "valid.jsonl"], '{"text": "a b"}'))
    assert [each.data for each in read(tmp_path / "a")[2]] == [b"a b"]
    with pytest.raises(Unclear, match="split: train"):
        read(write(tmp_path / "b", raw | empty("train.txt", "val.txt")))


def test_long_texts_that_recur_are_asked_about(tmp_path):
    def table(texts):
        rows = {f"{number}.wav": text for number, text in enumerate(texts)}
        return write(tmp_path, {"all.csv": lines(map(",".join, rows.items()))} | empty(*rows))

    with pytest.raises(Unclear, match="transcripts or classes") as asked:
        read(table(SENTENCES[:2] * 2))
    assert [read(tmp_path, **keys)[1].classes for keys, _ in asked.value.readings] == [["unlabelled"], SENTENCES[:2]]
    assert read(table(["Staubsaugergeräusch", "Türklingel"]))[1].classes == ["Staubsaugergeräusch", "Türklingel"]


def test_tables_that_are_passed_over_leave_the_folders_their_say(tmp_path):
    for name in ("cat", "dog"):
        write(tmp_path / "a" / name, {"info.csv": "file\n1.wav\n", "1.wav": "-"})
        for split in ("train", "val"):
            write(tmp_path / "b" / split / name, {"metadata.csv": "file,text\n1.wav,a b\n", "1.wav": "-"})
    assert read(tmp_path / "a")[1].classes == ["cat", "dog"]
    assert [each.name for each in read(tmp_path / "b", labels="none", split="val")[2]] == [
        "val/cat/1.wav",
        "val/dog/1.wav",
    ]


@pytest.mark.parametrize(
    "table", [{"all.trans.tsv": "path\ttext\nwavs/a0.wav\ta b\n"}, {"all.csv": "a0|\ta b\t\n" * 2}]
)
def test_a_table_that_is_only_like_a_known_one(tmp_path, table):
    assert texts(read(write(tmp_path, table | empty("wavs/a0.wav")))[2]) == ["a b"]


def test_a_start_that_is_not_in_the_clips_names(tmp_path):
    clips = [f"x{number}y_0000{number}0_000099.mp4" for number in range(4)]
    table = lines(["youtube_id,start,label", *(f"x{number}y,{number * 10_000},a" for number in range(4))])
    assert [each.name for each in read(write(tmp_path, {"train.csv": table} | empty(*clips)))[2]] == clips
