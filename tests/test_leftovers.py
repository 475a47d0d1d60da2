"""A reading is accepted without a question only if it accounts for the files and lists that are there."""

import io
import json
import random
from types import SimpleNamespace

import pytest
from PIL import Image

import layouts
from loaderbench.errors import UserError
from loaderbench.inspect.survey import survey
from loaderkit.dataset.index import Unclear
from loaderkit.training.opening import StoreOpener
from scanning import scan
from test_corpora import empty, lines
from test_media_sources import left_over, read, write

IMAGE = layouts.image(0)
DISHES = [f"{dish}/{dish[0]}{number}" for dish in ("pie", "soup") for number in range(6)]
HELD_OUT = DISHES[4:6] + DISHES[10:]
TRAINING = [name for name in DISHES if name not in HELD_OUT]


def photos(*names):
    return dict.fromkeys(names, IMAGE)


def noise(mode="RGB", size=(24, 16), levels=256):
    """A PNG that has the colours of a photo, or with a few levels those of a mask."""
    generator = random.Random(0)
    values = bytes(generator.randrange(levels) for _ in range(size[0] * size[1] * len(mode)))
    Image.frombytes(mode, size, values).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def numbered(*patterns, count=6):
    return [pattern.format(number) for pattern in patterns for number in range(count)]


def dishes(ending="jpg"):
    return photos(*(f"images/{name}.{ending}" for name in DISHES))


def choices(root):
    with pytest.raises(Unclear, match="left over") as asked:
        survey(str(root))
    return [keys for keys, _ in asked.value.readings]


def names(root, **keys):
    return [sample.name for sample in read(root, **keys)[2]]


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("{}.jpg", "{}_mask.png"),
        ("train/shot_{}.jpg", "train/shot_{}.png"),
        ("{}_sat.png", "{}_labelIds.png"),
        ("img_{}.jpg", "mask_{}.png"),
        ("case{}.png", "case{}-outline.png"),
        ("photos/a{}.png", "truth/a{}_gt.png"),
    ],
)
def test_masks_are_asked_about_and_can_be_left_out(tmp_path, photo, mask):
    root = write(tmp_path, photos(*numbered(photo, mask)))
    *ways_to_leave_out, anyway = choices(root)
    assert numbered(photo) in [names(root, **keys) for keys in ways_to_leave_out]
    assert {survey(str(root), keys).samples for keys in ways_to_leave_out} == {6}
    assert survey(str(root), anyway).samples == 12


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("photos/{}.png", "masks/{}.png"),
        ("photos/a{}.jpg", "truth/a{}.png"),
        ("train/x/{}.png", "train/y/{}.png"),
        ("scans/img_{}.png", "labels/seg_{}.png"),
        ("img_{}.png", "mask_{}.png"),
        ("case{}/scan.png", "case{}/outline.png"),
        ("case{0}/scan/{0}.png", "case{0}/outlines/first.png"),
        ("left/ulm_{}_left8bit.png", "fine/ulm_{}_fine_ids.png"),
    ],
)
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_masks_whose_names_say_nothing_are_told_by_their_looks(tmp_path, photo, mask, mode):
    files = dict.fromkeys(numbered(photo), noise(mode)) | dict.fromkeys(numbered(mask), noise(mode, levels=2))
    root = write(tmp_path, files)
    [right] = [keys for keys in choices(root) if names(root, **keys) == numbered(photo)]
    assert survey(str(root), right).samples == 6


def test_copies_are_told_by_their_sizes_unless_the_user_says_that_they_are_classes(tmp_path):
    for number in range(6):
        write(tmp_path, dict.fromkeys([f"blurred/{number}.png", f"sharp/{number}.png"], noise(size=(20 + number, 16))))
    assert {"without": "blurred/*"} in choices(tmp_path)
    assert survey(str(tmp_path), {"labels": "folders"}).samples == 12


def test_each_answer_adds_to_what_is_left_out(tmp_path):
    root = write(tmp_path, photos(*numbered("{}.jpg", "{}_mask.png", "{}_depth.png")))
    with pytest.raises(Unclear) as asked:
        survey(str(root), {"without": "*_mask.png"})
    keys, _ = asked.value.readings[0]
    assert keys == {"without": "*_mask.png,*_depth.png"}
    assert survey(str(root), keys).samples == 6


def test_the_end_of_a_large_folder_is_seen_and_the_limit_is_told(tmp_path, monkeypatch):
    monkeypatch.setattr("loaderkit.layouts.accounting.leftovers.MOST_OF_A_KIND", 4)
    root = write(tmp_path, photos(*numbered("img_{}.jpg", "mask_{}.png")) | {"test.txt": "img_1.jpg\n"})
    masks, lists = left_over(root)
    assert "mask_0.png" in masks
    assert "test.txt" in lists
    assert any("only among the first files" in note for note in survey(str(root), {"leftovers": "ignore"}).notes)


@pytest.mark.parametrize(("classes", "is_told"), [(3, False), (15, True)])
def test_it_is_told_if_folders_were_not_looked_into(tmp_path, classes, is_told):
    notes = survey(str(write(tmp_path, photos(*numbered("c{}/1.jpg", count=classes))))).notes
    assert any("looked for only in 3 folders" in note for note in notes) == is_told


def test_an_export_with_lists_validates_on_another_folder_but_trains_on_none_without_them(tmp_path):
    root = write(tmp_path / "data", dishes() | {"val.txt": lines(HELD_OUT)})
    other = str(write(tmp_path / "other", dishes()))
    opener = StoreOpener(survey(str(root), {"split_lists": "val.txt"}).source, tmp_path / "stores")
    call = SimpleNamespace(root=other, split=None, max_unreadable=None)
    assert opener.for_validation(call, levels={}).source.own == {}
    with pytest.raises(UserError, match=r"val\.txt"):
        opener.for_training(other, split=None, max_unreadable=None)


@pytest.mark.parametrize("row", ["{}", "{}.jpg 3", "/home/me/images/{}.jpg", "images\\{}.jpg,1", "{} 0"])
def test_lists_of_splits_are_asked_about_and_can_be_used(tmp_path, row):
    lists = {"meta/train.txt": lines(map(row.format, TRAINING)), "meta/test.txt": lines(map(row.format, HELD_OUT))}
    root = write(tmp_path, dishes() | lists)
    keys, _ = choices(root)
    surveyed = survey(str(root), keys)
    assert (surveyed.splits, surveyed.warnings) == ({"train": "8", "test": "4"}, [])
    assert names(root, **keys) == [f"images/{name}.jpg" for name in TRAINING]
    assert names(root, **keys, split="test") == [f"images/{name}.jpg" for name in HELD_OUT]


@pytest.mark.parametrize("ending", ["wav", "mp4"])
def test_with_no_list_for_training_the_rest_is_trained_on(tmp_path, ending):
    root = write(tmp_path, dishes(ending) | {"validation_list.txt": lines(f"{name}.{ending}" for name in HELD_OUT)})
    assert "validation_list.txt" in left_over(root)[0]
    assert names(root, split_lists="validation_list.txt") == [f"images/{name}.{ending}" for name in TRAINING]
    assert len(names(root, split_lists="validation_list.txt", split="val")) == 4


def test_a_list_may_take_validation_out_of_the_training_folder(tmp_path):
    files = photos(*(f"train/{name}.jpg" for name in DISHES), "test/pie/9.jpg") | {"val.txt": lines(HELD_OUT)}
    keys, _ = choices(write(tmp_path, files))
    assert survey(str(tmp_path), keys).splits == {"train": "8", "val": "4", "test": "1"}


@pytest.mark.parametrize(("text", "message"), [("1\n", "may be a/1.jpg or b/1.jpg"), ("c/9\n", "names no file")])
def test_a_list_that_does_not_fit_is_an_error(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(write(tmp_path, photos("a/1.jpg", "b/1.jpg") | {"test.txt": text}), split_lists="test.txt")


def table_of(files):
    return lines(["file,label", *(f"{file},{'ab'[place % 2]}" for place, file in enumerate(files))])


SIX = numbered("x{}.jpg")
WORDS = ["ash", "elm", "fir", "oak", "yew"]


def tagged(*cells):
    rows = [f'{file},"{cells[place % len(cells)]}"' for place, file in enumerate(SIX)]
    return photos(*SIX) | {"labels.csv": lines(["file,label", *rows])}


LEFT_OVER = {
    "a split as a class": (photos(*numbered("cat/{}.jpg", "dog/{}.jpg", "test/{}.jpg")), "test/ may be held out"),
    "a holdout": (photos(*numbered("cat/{}.jpg", "dog/{}.jpg", "holdout/{}.jpg")), "holdout/ may be held out"),
    "splits in names": (photos(*numbered("a/train_{}.jpg", "a/test_1{}.jpg", "b/train_2{}.jpg")), "a/test_10.jpg"),
    "one name twice": (photos(*(f"{side}/{word}.jpg" for side in "ab" for word in WORDS)), "a/ash.jpg and b/ash.jpg"),
    "tags": (tagged("No Finding", "Mass|Pleural Thickening", "Edema|Mass"), "several labels in one"),
    "tags in brackets": (tagged(["a"], ["b", "c"], ["c", "d"]), "several labels in one"),
    "tags as numbers": (tagged("16 0", "7 1 0", "5"), "several labels in one"),
    "loose images": (photos(*numbered("{}.jpg", "cat/c{}.jpg", "dog/d{}.jpg")), "6 or more .jpg"),
    "boxes": (photos(*SIX) | empty(*numbered("Annotations/x{}.xml")), "6 or more .xml"),
    "rows are missing": (photos(*SIX, *numbered("y{}.jpg")) | {"labels.csv": table_of(SIX)}, "y0.jpg"),
    "a subset": (photos(*SIX) | {"labels.csv": table_of(SIX), "test.csv": table_of(SIX[:2])}, "test.csv"),
    "ids of its own": (dishes() | {"train_test_split.txt": "1 0\n2 1\n"}, "train_test_split.txt"),
    "one line of JSON": (dishes() | {"folds.json": json.dumps({"train": TRAINING, "val": HELD_OUT})}, "folds.json"),
    "labels in MATLAB's format": (photos(*SIX) | empty("imagelabels.mat"), "imagelabels.mat"),
}


@pytest.mark.parametrize("case", LEFT_OVER)
def test_inspect_asks_a_study_warns_and_each_answer_settles_it(tmp_path, case):
    files, named = LEFT_OVER[case]
    root = write(tmp_path / "data", files)
    assert named in left_over(root)[0]
    entries = [survey(str(root), keys).entry for keys in choices(root)]
    accepting = entries[-1]
    assert not any(named in warning for warning in scan(root, **accepting)[1].warnings)
    assert any(named in warning for warning in scan(root, kind=accepting["kind"])[1].warnings)


def coco_with_captions():
    files = {}
    for split, indices in (("train2017", range(6)), ("val2017", range(6, 12))):
        document = json.dumps(layouts.coco_document(indices))
        files |= {f"annotations/{kind}_{split}.json": document for kind in ("instances", "captions", "keypoints")}
        files |= photos(*(f"{split}/{index}.jpg" for index in indices))
    return files | photos(*numbered("test2017/9{}.jpg"))


def common_voice():
    def table(clips):
        return lines(["path\tsentence", *(f"{clip}\tIt says {clip}" for clip in clips)])

    clips = {split: numbered(split + "{}.mp3") for split in ("train", "dev", "test", "other")}
    validated = clips["train"] + clips["dev"] + clips["test"]
    tables = {f"{split}.tsv": table(of_split) for split, of_split in clips.items()}
    return tables | {"validated.tsv": table(validated)} | empty(*(f"clips/{c}" for c in validated + clips["other"]))


ORDINARY = {
    "ImageNet": photos(*numbered("train/n01/n01_{}.JPEG", "train/n02/n02_{}.JPEG", "val/ILSVRC_{}.JPEG"))
    | {"LOC_synset_mapping.txt": "n01 tench\nn02 goldfish\n", "val.txt": lines(numbered("ILSVRC_{}.JPEG 1"))},
    "Kaggle": photos(*numbered("train/{}.jpg", "test/{}.jpg"))
    | {"train.csv": table_of(range(6)), "test.csv": "id\n0\n1\n", "sample_submission.csv": table_of(range(6))},
    "classes in the names": photos(*numbered("train/cat.{}.jpg", "train/dog.{}.jpg", "test1/{}.jpg")),
    "numbered in each class": photos(*numbered("a/{}.jpg", "b/{}.jpg")) | {"classes.txt": "0 a\n1 b\n2 c\n3 d\n"},
    "a format for each class": photos(*numbered("real/{}.jpg")) | dict.fromkeys(numbered("fake/{}.png"), noise()),
    "the same fonts in each class": photos(*(f"{letter}/{word}.jpg" for letter in "ABCD" for word in WORDS)),
    "names with commas": tagged("tench, Tinca tinca", "goldfish, Carassius auratus", "hen"),
    "logs": photos(*numbered("a/{}.jpg", "b/{}.jpg")) | {"train_log.csv": "0,1\n1,2\n", "test_results.csv": "1,2\n"},
    "credits": dishes() | {"LICENSE.txt": lines(DISHES[:5]), "all.txt": lines(DISHES), ".cache/1.jpg": IMAGE},
    "COCO": coco_with_captions(),
    "Common Voice": common_voice(),
    "cameras": photos(*numbered("train/{}_c1.jpg", "train/{}_c2.jpg")),
    "emotions": empty(*numbered("sad/w{}_sad.wav", "glad/w{}_glad.wav")),
    "LibriSpeech": empty(*numbered("train-clean/1/2/1-2-{}.flac", "dev-clean/3/4/3-4-{}.flac"), "SPEAKERS.TXT")
    | {
        "train-clean/1/2/1-2.trans.txt": lines(numbered("1-2-{} A B")),
        "dev-clean/3/4/3-4.trans.txt": lines(numbered("3-4-{} A B")),
    },
    "a text repository": dict.fromkeys(["data/train.jsonl", "data/test.jsonl"], '{"text": "a b"}\n')
    | empty("README.md", "dataset_infos.json", ".gitattributes", "load.py"),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_datasets_leave_nothing_over(tmp_path, name):
    assert left_over(write(tmp_path, ORDINARY[name])) == []


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", [name for name in layouts.BY_NAME if name not in ("shards", "parquet_files")])
def test_a_stray_list_or_a_second_set_of_files_never_passes_silently(tmp_path, name, seed):
    generator = random.Random(f"{name} {seed}")
    root = layouts.BY_NAME[name](tmp_path)
    samples = names(root)
    assert left_over(root) == []
    folder = generator.choice(["", "meta/", "splits/v1/"])
    if seed == 0:
        endings = ["_mask.png", "-depth.jpg"]
        if name != "kaggle":  # whose table has no suffixes, so that 1.png is the same sample as 1.jpg
            endings.append(".png")
        ending = generator.choice(endings)
        added = photos(*(sample.removesuffix(".jpg") + ending for sample in samples))
    elif seed == 1:
        added = photos(*numbered(folder + "extra/new{}.jpg", count=generator.randint(5, 20)))
    else:
        list_name = generator.choice(["test.txt", "testing_list.txt", "test_ids.lst"])
        if name == "kaggle":  # which has a test split of its own
            list_name = "eval.txt"
        added = {folder + list_name: lines(generator.sample(samples, generator.randint(1, 20)))}
    write(root, added)
    try:
        index = read(root)[1]
    except UserError:
        return  # it was refused or asked about for another reason
    is_shown_as_a_split = any(file.split("/")[0] in index.splits for file in added) and seed == 1
    assert left_over(root) or is_shown_as_a_split


def test_a_table_may_divide_a_folder_that_is_named_for_development(tmp_path):
    rows = [f"{number},{'ab'[number % 2]},{'val' if number > 3 else 'train'}" for number in range(6)]
    write(tmp_path, {"truth/dev.csv": lines(["fname,labels,split", *rows])} | empty(*numbered("dev_audio/{}.wav")))
    assert (len(names(tmp_path)), len(names(tmp_path, split="val")), left_over(tmp_path)) == (4, 2, [])


def test_a_recording_in_two_formats_is_read_once(tmp_path):
    table = lines(numbered("a{}|It is said."))
    write(tmp_path, {"metadata.csv": table} | empty(*numbered("wavs/a{}.aiff", "wavs/a{}.wav")))
    assert names(tmp_path) == numbered("wavs/a{}.wav")


def test_a_class_may_be_given_as_a_number_and_as_a_name(tmp_path):
    def table(*classes):
        rows = [f"{number}.wav,{number % 2},{classes[number % len(classes)]}" for number in range(6)]
        return write(tmp_path, {"a.csv": lines(["file,target,category", *rows])} | empty(*numbered("{}.wav")))

    assert read(table("rain", "bell"))[1].classes == ["bell", "rain"]
    with pytest.raises(Unclear, match="which column"):
        read(table("rain", "bell", "owl"))


@pytest.mark.parametrize("others", [{}, {"system": "Answer in plain words, and always keep it very short."}])
def test_chats_are_said_to_be_unread(tmp_path, others):
    chat = others | {"messages": [{"role": "user", "content": "Hello"}]}
    with pytest.raises(UserError, match="a chat's messages aren't read"):
        read(write(tmp_path, {"train.jsonl": lines([json.dumps(chat)] * 3)}))


def test_audio_inside_parquet_is_said_to_be_unread(tmp_path):
    data = layouts.parquet_bytes({"audio": [{"bytes": b"-"}], "text": ["a b"]}, {"audio": {"_type": "Audio"}})
    with pytest.raises(UserError, match="has audio inside"):
        read(write(tmp_path, {"train.parquet": data}))


def test_a_table_of_all_splits_does_not_warn_of_itself(tmp_path):
    assert read(write(tmp_path, common_voice()), split="validated")[1].warnings == []
