"""The checks of text, and the page's decoded text."""

import html
import json
import re

import pytest

from profiles import by_case, cases_in, codes, expected_of, furnish, losses, profile, unwatched
from workspace import PROBES, Workspace

TEXT_CODES = {"mostly_padding", "mostly_truncated", "end_token_masked"}
PLAIN = "texts.py"
WITH_TOKENIZERS = "with_tokenizers.py"
WORD_ENDING = "zq"  # of every word in the scripts' texts


class Run:
    def __init__(self, folder, python, script):
        self.space = furnish(Workspace(folder))
        self.command = [python, script]
        self.result = profile(self.space, *self.command, options="--budget=10m --watch-only --page=page.html")
        self.loaders = by_case(self.result, script)
        self.page = (self.space.folder / "page.html").read_text()

    def text_codes(self, case):
        return [code for code in codes(self.loaders[case]) if code in TEXT_CODES]

    def code_at_the_fault(self, case):
        [line] = [finding["line"] for finding in self.loaders[case]["findings"] if finding["code"] in TEXT_CODES]
        file, number = line.split(":")
        return (self.space.folder / file).read_text().splitlines()[int(number) - 1]

    def first_row(self, case):
        """Returns the style and the text of each piece of the first row that the page shows."""
        heading = rf"The first batch of[^<]* {self.loaders[case]['line']}</h3>"
        row = re.search(rf'{heading}.*?<p class="tokens">(.*?)</p>', self.page, re.DOTALL)[1]
        return [(style, html.unescape(text)) for style, text in re.findall(r'<span class="(\w+)">([^<]*)</span>', row)]


@pytest.fixture(scope="module")
def plain(tmp_path_factory, torch_python):
    return Run(tmp_path_factory.mktemp("text"), torch_python, PLAIN)


@pytest.fixture(scope="module")
def with_tokenizers(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("envs"))
    space.study.write_text(f"extends: {PROBES / 'users.yaml'}")
    return Run(tmp_path_factory.mktemp("tokenizers"), space.pythons()["trainers"], WITH_TOKENIZERS)


def cases_of(script):
    return [case for case in cases_in(script) if case.startswith(("fine_", *TEXT_CODES))]


def check_case(run, case):
    assert run.result["notes"] == []
    assert run.text_codes(case) == expected_of(case)
    assert [note for note in run.loaders[case]["notes"] if any(code in note for code in TEXT_CODES)] == []


@pytest.mark.parametrize("case", cases_of(PLAIN))
def test_a_plain_loader_has_its_own_fault_and_no_other(plain, case):
    check_case(plain, case)


@pytest.mark.slow
@pytest.mark.parametrize("case", cases_of(WITH_TOKENIZERS))
def test_a_tokenizers_loader_has_its_own_fault_and_no_other(with_tokenizers, case):
    check_case(with_tokenizers, case)


@pytest.mark.parametrize(
    ("case", "code"),
    [
        ("fine_dynamic_padding", "mostly_padding"),
        ("fine_few_are_cut", "mostly_truncated"),
        ("fine_padding_of_its_own", "end_token_masked"),
        ("fine_masked_prompts", "end_token_masked"),
    ],
)
def test_a_corrected_loader_passes(plain, case, code):
    assert code in plain.loaders[case]["passed"]


@pytest.mark.parametrize(
    ("case", "code"),
    [
        ("mostly_padding__to_a_fixed_length", "[PAD] *"),
        ("mostly_padding__of_waveforms", "F.pad("),
        ("mostly_truncated__by_a_slice", "[: self.width]"),
        ("mostly_truncated__in_collating", "row[:48]"),
        ("end_token_masked__by_the_loss", "ignore_index=END"),
        ("end_token_masked__in_the_labels", "ids == END"),
    ],
)
def test_a_fault_names_its_line(plain, case, code):
    assert code in plain.code_at_the_fault(case)


@pytest.mark.parametrize(
    ("case", "share"),
    [
        ("mostly_padding__to_a_fixed_length", 1 - 17.5 / 256),
        ("mostly_padding__of_waveforms", 1 - 4575 / 32_000),
        ("mostly_padding__of_features", 1 - 34 / 300),
        ("fine_time_first", 0.44),
        ("fine_windows", 0),
        ("fine_sparse_counts", 0),
    ],
)
def test_the_share_of_padding(plain, case, share):
    assert plain.loaders[case]["fields"][0]["padding_share"] == pytest.approx(share, abs=0.07)


def test_only_the_page_has_the_text(plain):
    assert WORD_ENDING not in json.dumps(plain.result["loaders"])
    assert not re.search(rf"\b\w{{3}}{WORD_ENDING}\b", plain.result["said"])
    prompt, *others = plain.first_row("fine_masked_prompts")
    assert (prompt[0], len(prompt[1].split())) == ("ignored", 8)
    answer = "".join(text for style, text in others if style == "counts")
    assert answer.endswith(f"{WORD_ENDING}<eos>")


@pytest.mark.slow
def test_the_page_shows_both_ends_of_a_long_row(with_tokenizers):
    pieces = with_tokenizers.first_row("end_token_masked__by_the_collator")
    assert re.match(r"é <b> \w+zq .* more … .*zq<\|endoftext\|>", "".join(text for _, text in pieces))
    assert ("ignored", "<|endoftext|>") in pieces


@pytest.mark.slow
def test_watching_tokenizers_changes_nothing(with_tokenizers):
    assert "max_length=64" in with_tokenizers.code_at_the_fault("mostly_truncated__beforehand")
    assert losses(with_tokenizers.result["said"]) == losses(unwatched(with_tokenizers.space, *with_tokenizers.command))
