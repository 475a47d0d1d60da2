"""Layouts whose likeliest reading would train on the wrong samples or labels."""

import pytest

from loaderbench.errors import UserError
from loaderbench.inspect.survey import survey
from standins import encoded, picture, write_files

IMAGE = encoded(picture(0))


def look(root, names, given=None, **texts):
    files = dict.fromkeys(names, IMAGE) | {name: text.encode() for name, text in texts.items()}
    return survey(str(write_files(root, files)), given)


def warns(found, text):
    return any(text in warning for warning in found.warnings)


def test_folders_that_differ_only_in_their_split_are_not_taken_for_classes(tmp_path):
    names = [f"{folder}/{index}.jpg" for folder in ("box_train", "box_test", "query") for index in range(4)]
    with pytest.raises(UserError, match="split: box_train"):
        look(tmp_path, names)
    assert look(tmp_path, names, {"split": "box_train"}).samples == 4
    assert look(tmp_path, names, {"labels": "folders"}).samples == 12


@pytest.mark.parametrize(
    ("classes", "are_tags"),
    [
        (["dark", "sunny field", "sunny field river", "sunny field road"], True),
        (["poodle", "toy poodle", "red panda", "giant panda"], False),
    ],
)
def test_tags_that_never_stand_alone_are_noticed(tmp_path, classes, are_tags):
    rows = "".join(f"{index}.jpg,{classes[index % 4]}\n" for index in range(8))
    table = {"labels.csv": f"image,label\n{rows}"}
    found = look(tmp_path, [f"{index}.jpg" for index in range(8)], {"leftovers": "ignore"}, **table)
    assert any("several labels in one" in note for note in found.notes) == are_tags


def test_stray_quotes_lose_no_rows_of_a_tsv_whose_ids_have_no_ending(tmp_path):
    captions = ['"big one', 'a 5"']
    rows = "".join(f"{index}\t{'ab'[index % 2]}\t{captions[index % 2]}\n" for index in range(20))
    found = look(tmp_path, [f"{index}.jpg" for index in range(20)], **{"labels.tsv": f"id\tlabel\tcaption\n{rows}"})
    assert (found.samples, found.source.classes) == (20, ["a", "b"])


def test_darknet_labels_lie_beside_their_images(tmp_path):
    texts = {f"train/{index}.txt": "1 0.5 0.5 0.2 0.2\n" for index in range(4)} | {
        "train/_darknet.labels": "cat\ndog\n"
    }
    found = look(tmp_path, [f"train/{index}.jpg" for index in range(4)], **texts)
    assert (found.boxes, found.source.classes) == (4, ["cat", "dog"])
