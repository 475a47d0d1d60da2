"""The flags that say how a path is read, which `inspect`, `advise` and `init` share. Each is a key of a dataset."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from loaderbench.cli.quantities import count
from loaderbench.errors import UserError
from loaderbench.host.writable import write_error
from loaderbench.schema.serial import Json
from loaderbench.study.datasets import kinds_of_files
from loaderbench.study.paths import expanded

PATH_HELP = "a folder, a table, annotations, or shards such as 'train-{000..099}.tar'; on a disk or at s3://"
KEYS = (
    "kind",
    "split",
    "file",
    "images",
    "image_column",
    "label_column",
    "labels",
    "na",
    "split_lists",
    "without",
    "leftovers",
    "exif",
    "levels",
    "missing_labels",
    "text_column",
    "documents",
    "tokenizer",
    "end_token",
    "window",
    "frames",
    "stride",
)


def add_flags(parser: ArgumentParser) -> None:
    flags = parser.add_argument_group("how the path is read, where that isn't clear")
    flags.add_argument("--kind", choices=kinds_of_files())
    flags.add_argument("--split", help="default: the training split")
    flags.add_argument("--file", help="the table, annotations, data.yaml or pattern of shards, under the path")
    flags.add_argument("--images", metavar="FOLDER", help="where the files that it names lie, under the path")
    flags.add_argument("--image-column", "--file-column", metavar="NAME", help="that names the files")
    flags.add_argument("--label-column", metavar="NAME")
    flags.add_argument("--labels", choices=["folders", "none"], help="that the folders are classes, or that none are")
    flags.add_argument("--split-lists", metavar="FILES", help="that divide class folders, such as train.txt,test.txt")
    flags.add_argument("--without", metavar="PATTERNS", help="files in folders to leave out, such as '*_mask.png'")
    flags.add_argument("--leftovers", choices=["ignore"], help="read it so, though some files or lists are left over")
    flags.add_argument("--na", choices=["class", "missing"], help="what a label such as NA, nan or null means")
    flags.add_argument("--exif", choices=["obey", "ignore"], help="for boxes on images that have a rotation tag")
    flags.add_argument("--missing-labels", choices=["background"], help="for many YOLO images with no label file")
    flags.add_argument("--levels", type=float, nargs=2, metavar=("BLACK", "WHITE"), help="of pixels over 8 bits")
    flags.add_argument("--text-column", metavar="NAME", help="of documents or transcripts")

    flags = parser.add_argument_group("text and video")
    flags.add_argument("--documents", choices=["files", "paragraphs", "lines"], help="of text files; default: files")
    flags.add_argument("--tokenizer", help="a name on the Hugging Face Hub, or a tokenizer.json; default: GPT-2's")
    flags.add_argument("--end-token", metavar="TOKEN", help="that follows each document; default: the tokenizer's")
    flags.add_argument("--window", type=count, metavar="TOKENS", help="default: 2048")
    flags.add_argument("--frames", type=count, help="of a clip; default: 16")
    flags.add_argument("--stride", type=count, help="from one frame of a clip to the next; default: 4")


def given_keys(arguments: Namespace) -> Json:
    """Returns the dataset's keys that the user set by these flags."""
    return {key: getattr(arguments, key) for key in KEYS if getattr(arguments, key)}


def require_outside(written: Path, path: str) -> None:
    """Refuses to write inside the dataset at `path`."""
    source = os.path.realpath(expanded(path))  # pathlib raises on a link that leads to itself
    if "://" not in path and Path(os.path.realpath(written)).is_relative_to(source):
        raise UserError(f"{written} would be written inside {source}, which is only read; run from another folder")


def require_writable(file: Path) -> None:
    """Refuses a file of --json that could not be written, before any long work."""
    if not file.absolute().parent.is_dir():
        raise UserError(f"--json {file}: not a file in a folder that exists")
    require_makeable(file, "--json")


def require_makeable(file: Path, flag: str) -> None:
    """Refuses a file that could not be made, with the folders that lead to it. It makes none of them."""
    if file.is_dir():
        raise UserError(f"{flag} {file}: not a file in a folder that exists")
    reason = write_error(file.parent)
    if reason:
        raise UserError(f"{flag} {file}: cannot write there ({reason}); give {flag} a file in another folder")
